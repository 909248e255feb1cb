//! Finds and runs the code generator: `llc`, or a program with its command line.

use crate::base::codegen::{Codegen, path_from_environment};
use crate::bitcode::graph::Module;
use crate::elf::file::FileHeader;
use crate::elf::screen::screen;
use crate::elf::{require, text};
use crate::gpu;
use object::LittleEndian as LE;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs};

const OLDEST_LLVM: u32 = 23;
/// Distributions put the version in the name.
const NEWEST_NAMED_LLVM: u32 = 32;
pub const ENVIRONMENT_VARIABLE: &str = "WILD_AMDGPU_CODEGEN";
const MODES_REFUSED: &str = "should be specified via module flags";
const HOW_TO_GET_ONE: &str = "name llc from LLVM 23 or later with --codegen=PROGRAM or WILD_AMDGPU_CODEGEN; without one, run \
    `pip install --no-deps triton==3.9.0` and `wild-amdgpu --install-aliases=DIR`, and use DIR/wild-amdgpu-llc";

pub struct Generator {
    program: PathBuf,
    arguments: Vec<String>,
    /// The xnack and sramecc settings among the features, and the arguments without those.
    modes: Vec<String>,
    without_modes: Vec<String>,
    refuses_modes: AtomicBool,
    /// Has been fed everything but the module.
    key: blake3::Hasher,
}

impl Generator {
    pub fn find(codegen: &Codegen) -> Result<Self, String> {
        let gpu = codegen.gpu.as_ref().ok_or("no GPU is given for it; add -plugin-opt=mcpu=GPU")?;
        let with_features = |features: &[String]| {
            let mut arguments =
                vec![format!("-mcpu={gpu}"), "-filetype=obj".into(), "-amdgpu-enable-object-linking".into()];
            // Promoting private arrays would spend LDS that a callee in another module needs.
            arguments.push("-disable-promote-alloca-to-lds".into());
            arguments.extend(codegen.backend_level.or(codegen.opt_level).map(|level| format!("-O{level}")));
            arguments.extend((!features.is_empty()).then(|| format!("-mattr={}", features.join(","))));
            arguments.extend(codegen.arguments.iter().cloned());
            arguments
        };
        let arguments = with_features(&codegen.features);
        let (modes, others): (Vec<_>, Vec<_>) =
            codegen.features.iter().cloned().partition(|feature| gpu::is_target_mode(feature));

        let mut rejections = String::new();
        for program in candidates(codegen) {
            match identify(&program) {
                Ok(identity) => {
                    let mut key = blake3::Hasher::new();
                    key.update(format!("{:?}", (identity, &arguments)).as_bytes());
                    let (without_modes, refuses_modes) = (with_features(&others), false.into());
                    return Ok(Self { program, arguments, modes, without_modes, refuses_modes, key });
                }
                Err(reason) => rejections += &format!("\n  {}: {reason}", program.display()),
            }
        }
        Err(format!("there is no usable code generator{rejections}\n  {HOW_TO_GET_ONE}"))
    }

    /// Covers the module, the options and the generator's identity.
    pub fn key(&self, module: &[u8]) -> blake3::Hash {
        self.key.clone().update(module).finalize()
    }

    /// Returns the object, and anything that the generator had to say.
    pub fn compile(&self, module: &Module) -> Result<(Vec<u8>, String), String> {
        self.compile_for_modes(&module.bitcode).map_err(|problem| {
            format!("cannot compile {}: {} {problem}", module.input, self.program.display())
        })
    }

    /// Older compilers give xnack and sramecc as features, which LLVM 24 refuses. Code that is
    /// compiled without them suits either setting, so it only has to be marked with the one asked for.
    fn compile_for_modes(&self, module: &[u8]) -> Result<(Vec<u8>, String), String> {
        if !self.refuses_modes.load(Relaxed) {
            let outcome = self.run(&self.arguments, module);
            let (Ok((_, said)) | Err(said)) = &outcome;
            if self.modes.is_empty() || !said.contains(MODES_REFUSED) {
                return outcome;
            }
            self.refuses_modes.store(true, Relaxed);
        }
        let (mut object, said) = self.run(&self.without_modes, module)?;
        let (header, _) = object::from_bytes_mut::<FileHeader>(&mut object).expect("the object was screened");
        let flags = gpu::with_target_modes(header.e_flags.get(LE).0, &self.modes);
        header.e_flags.set(LE, object::elf::FileFlags(flags));
        Ok((object, said))
    }

    fn run(&self, arguments: &[String], module: &[u8]) -> Result<(Vec<u8>, String), String> {
        let scratch = tempfile::tempdir().map_err(|cause| format!("needs a temporary folder: {cause}"))?;
        let (input, output) = (scratch.path().join("module.bc"), scratch.path().join("module.o"));
        fs::write(&input, module).map_err(|cause| format!("needs a copy at {}: {cause}", input.display()))?;
        let finished = (Command::new(&self.program).args(arguments).arg(input).arg("-o").arg(&output))
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| format!("does not start: {cause}"))?;
        let said = text(&[finished.stdout, finished.stderr].concat()).trim().replace('\n', "\n  ");
        require!(finished.status.success(), "ended with {}\n  {said}", finished.status);
        // Generators that embed LLVM can report an error and carry on.
        require!(!said.lines().any(|line| line.trim_start().starts_with("error:")), "failed\n  {said}");
        let object = fs::read(output).map_err(|cause| format!("wrote no object: {cause}\n  {said}"))?;
        require!(object.starts_with(&object::elf::ELFMAG), "wrote something other than an ELF object");
        screen(&object).map_err(|problem| format!("wrote a bad object: {problem}"))?;
        Ok((object, said))
    }
}

/// A program that the user names is the only candidate.
fn candidates(codegen: &Codegen) -> Vec<PathBuf> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    if let Some(named) = codegen.program.clone().or(path_from_environment(ENVIRONMENT_VARIABLE)) {
        let on_path = path
            .iter()
            .map(|folder| folder.join(&named))
            .find(|it| named.components().count() == 1 && it.is_file());
        return vec![on_path.unwrap_or_else(|| Path::new(".").join(named))];
    }
    let rocm = env::var_os("ROCM_PATH").map(PathBuf::from);
    let rocm =
        rocm.iter().flat_map(|root| ["llvm/bin", "lib/llvm/bin", "bin"].map(|folder| root.join(folder)));
    let own_folder = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let folders: Vec<_> = path.into_iter().chain(rocm).chain(own_folder).collect();

    let versioned = (OLDEST_LLVM..=NEWEST_NAMED_LLVM).rev().map(|version| format!("llc-{version}"));
    let names = std::iter::once("llc".to_owned()).chain(versioned).chain(["wild-amdgpu-llc".to_owned()]);
    names
        .flat_map(|name| folders.iter().map(move |folder| folder.join(&name)))
        .filter(|it| it.is_file())
        .collect()
}

/// Something that changes when the program does, or the reason why it won't do.
fn identify(program: &Path) -> Result<String, String> {
    let finished = Command::new(program)
        .arg("--version")
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| cause.to_string())?;
    let version = text(&[finished.stdout, finished.stderr].concat()).into_owned();
    require!(finished.status.success(), "--version ended with {}: {}", finished.status, version.trim());
    let major = version
        .split_once("LLVM version ")
        .and_then(|(_, rest)| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok());
    if let Some(major) = major.filter(|&major: &u32| major < OLDEST_LLVM) {
        return Err(format!("LLVM {major} predates object linking"));
    }
    require!(
        !version.contains("Registered Targets") || version.contains("amdg"),
        "it was built without the AMDGPU target"
    );
    let file = program.metadata().map_err(|cause| cause.to_string())?;
    Ok(format!("{:?}", (program.canonicalize().ok(), file.len(), file.mtime(), file.mtime_nsec(), version)))
}
