//! Runs wild on inputs that the caller has opened, on the current rayon pool. Wild's `Linker` is generic
//! over its file system; using it with just one type, here, keeps the whole linker from being compiled
//! again in each user.

use crate::archive::{EntryMeta, Identifier};
use crate::args::elf::ElfArgs;
use crate::args::{Experiment, Modifiers};
use crate::elf::Elf64;
use crate::elf_amdgpu::ElfAmdgpu;
use crate::error::{Error, Result};
use crate::file_kind::FileKind;
use crate::hook::{Edits, Hook, InputId, Installed, Link};
use crate::ids::IdVec;
use crate::input_data::{FileLoader, InputBytes, InputFileRef, InputLinkerScript, InputRef, LoadedInputs};
use crate::linker_script::LinkerScript;
use crate::parsing::ParsedInputObject;
use crate::settings::{self, Settings};
use crate::{FileSystem, FileType, InputFileData, Linker, OutputFileData, OutputOptions};
use rayon::prelude::*;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Wild shares out the inputs in groups. Its own minimum, 150, costs a link of 200 files a tenth of its time.
const FEWEST_GROUPS: u64 = 32;

/// An ELF object, a shared library, or the text of a linker script that names no inputs.
#[derive(Clone, Copy)]
pub struct Input<'input> {
    pub path: &'input Path,
    /// The path before any search, such as `libfoo.so` for `-lfoo`.
    pub given_path: &'input Path,
    /// Its name in the archive at `path`.
    pub member: Option<&'input [u8]>,
    pub data: &'input [u8],
    pub mode: InputMode,
}

/// The options that apply to the inputs after them.
#[derive(Debug, Clone, Copy, Default)]
pub struct InputMode {
    pub whole_archive: bool,
    /// It is treated as a member of an archive.
    pub lazy: bool,
    pub static_only: bool,
    pub as_needed: bool,
}

pub struct Job<'job, 'input> {
    pub settings: &'job Settings,
    pub inputs: IdVec<InputId, Input<'input>>,
    pub scripts: Vec<Input<'input>>,
    pub output: &'job Path,
    /// Names the linker in the output's `.comment`.
    pub version: &'static str,
    pub on_warning: Box<dyn Fn(&str) + Send + Sync>,
    /// Skips freeing memory, for a process that is about to exit.
    pub leak: bool,
}

pub trait Destination: Send + Sync {
    /// The error is a message for the user.
    fn create(self: Arc<Self>, size: u64) -> Result<Box<dyn Output>, String>;
}

pub trait Output: Send {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
    /// Called only if all of the output was written.
    fn finish(self: Box<Self>);
}

/// One reason why wild could not link.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Output,
    DuplicateSymbol,
    UndefinedSymbol,
    Other,
}

static TIMINGS: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());

pub(crate) fn note_timing(line: String) {
    TIMINGS.lock().unwrap_or_else(std::sync::PoisonError::into_inner).push_str(&line);
}

/// The tree of the phases that have ended since the last call.
pub fn take_timings() -> String {
    std::mem::take(&mut TIMINGS.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
}

/// Has every link of the process time its phases.
pub fn start_timing() {
    // The only failure is having been called already.
    let _ = crate::timing::init_tracing(&[]);
}

/// Resolves symbols, and returns what `read` makes of the result. Nothing is laid out or written.
pub fn resolve<T>(job: Job, read: impl FnOnce(&Link) -> T) -> Result<T, Vec<Problem>> {
    struct Reader<F, T>(Option<F>, Option<T>);

    impl<'input, F: FnOnce(&Link) -> T, T> Hook<'input> for Reader<F, T> {
        fn edit<'data>(&mut self, link: &Link<'_, 'data>) -> Option<Edits<'data>>
        where
            'input: 'data,
        {
            self.1 = self.0.take().map(|read| read(link));
            None
        }
    }

    let mut reader = Reader(Some(read), None);
    run(job, &mut reader, None).map_err(sorted_problems)?;
    Ok(reader.1.expect("a link that does not fail calls its hook"))
}

/// Links, and writes the output unless the hook ends the link.
pub fn link<'input>(
    job: Job<'_, 'input>,
    hook: &mut dyn Hook<'input>,
    destination: Arc<dyn Destination>,
) -> Result<(), Vec<Problem>> {
    run(job, hook, Some(destination)).map_err(sorted_problems)
}

/// Threads find problems in any order.
fn sorted_problems(error: Error) -> Vec<Problem> {
    let mut problems = error.into_problems();
    problems.sort();
    problems.dedup();
    problems
}

fn run<'input>(
    job: Job<'_, 'input>,
    mut hook: &mut dyn Hook<'input>,
    destination: Option<Arc<dyn Destination>>,
) -> Result {
    let mut args = job.settings.to_args();
    let common = &mut args.common;
    common.warning_callback = Box::new(move |warning| (job.on_warning)(warning.warning()));
    common.output = job.output.into();
    common.version = job.version.into();
    common.numeric_experiments = vec![None; Experiment::MinGroups as usize];
    common.numeric_experiments.push(Some(FEWEST_GROUPS));
    common.hook = Some(Installed::default());
    common.available_threads = NonZeroUsize::new(rayon::current_num_threads()).unwrap_or(NonZeroUsize::MIN);

    let Settings { version_script, export_list, .. } = job.settings.clone();
    let mut linker = Linker::with_file_system(Files { version_script, export_list, destination });
    let mut loader = FileLoader::new(&linker.inputs_arena, linker.file_system.clone());
    let loaded = parse(&job.inputs.raw, &job.scripts, &args)?;
    loader.has_dynamic = loaded.objects.iter().flatten().any(|it| it.is_dynamic());
    let layout = linker.link_loaded::<Elf64, ElfAmdgpu>(&mut loader, &args, None, loaded, &mut hook)?;
    if job.leak {
        std::mem::forget((layout, loader));
        // These end wild's last timed phases.
        linker.shutdown_scope.take();
        linker._link_scope.clear();
        std::mem::forget(linker);
        std::mem::forget(args);
    }
    Ok(())
}

fn parse<'data>(
    inputs: &[Input<'data>],
    scripts: &[Input<'data>],
    args: &ElfArgs,
) -> Result<LoadedInputs<'data, Elf64>> {
    crate::timing_phase!("Parse inputs");
    let object = |input: &Input<'data>| {
        let input = input.to_wild();
        let (data, modifiers) = (input.data, input.file.modifiers);
        let kind = FileKind::identify_bytes(data)?;
        ParsedInputObject::new(&InputBytes { input, kind, data, modifiers }, args)
    };
    let script = |input: &Input<'data>| {
        let script = LinkerScript::parse(input.data, input.path)?;
        Ok(InputLinkerScript { script, input_file: input.to_wild().file, script_bytes: input.data })
    };
    Ok(LoadedInputs {
        objects: inputs.par_iter().with_min_len(32).map(object).collect(),
        linker_scripts: scripts.iter().map(script).collect::<Result<_>>()?,
        stub_libraries: Vec::new(),
        lto_objects: Vec::new(),
    })
}

impl<'input> Input<'input> {
    /// Whether it is linked only if something needs it.
    pub fn is_optional(&self) -> bool {
        (self.member.is_some() || self.mode.lazy) && !self.mode.whole_archive
    }

    fn to_wild(self) -> InputRef<'input> {
        let modifiers = Modifiers {
            as_needed: self.mode.as_needed,
            allow_shared: !self.mode.static_only,
            whole_archive: self.mode.whole_archive,
            archive_semantics: self.mode.lazy,
            temporary: false,
        };
        let entry =
            |name| EntryMeta { identifier: Identifier { data: name }, start_offset: 0, end_offset: 0 };
        InputRef {
            file: InputFileRef { filename: self.path, original_filename: self.given_path, modifiers },
            data: self.data,
            entry: self.member.map(entry),
        }
    }
}

impl std::fmt::Display for Input<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_wild().fmt(f)
    }
}

/// All that wild still opens or creates by itself.
struct Files {
    version_script: Option<Vec<u8>>,
    export_list: Option<Vec<u8>>,
    destination: Option<Arc<dyn Destination>>,
}

#[derive(Debug)]
struct Text(Vec<u8>);

impl FileSystem for Files {
    type Input = Text;
    type Output = Box<dyn Output>;

    fn open_input(&self, path: &Path, _: bool) -> Result<(Text, Option<Arc<std::fs::File>>)> {
        let is_version_script = path == Path::new(settings::VERSION_SCRIPT);
        let text = if is_version_script { &self.version_script } else { &self.export_list };
        Ok((Text(text.clone().unwrap_or_default()), None))
    }

    fn file_type(&self, _: &Path) -> Result<FileType> {
        Ok(FileType::File)
    }

    fn canonicalize(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.to_owned())
    }

    // Wild calls these two to clear away the previous output. The caller replaces it in one step.
    fn remove_file(&self, _: &Path) -> Result {
        Ok(())
    }

    fn rename_file(&self, _: &Path, _: &Path) -> Result {
        Ok(())
    }

    fn create_output(&self, _: Arc<Path>, options: OutputOptions) -> Result<Self::Output> {
        let destination = self.destination.clone().expect("`resolve` ends before layout");
        destination.create(options.size).map_err(|it| Error::with_message(it).caused_by(Cause::Output))
    }

    fn write_auxiliary(&self, path: &Path, _: &[u8]) -> Result {
        crate::bail!("no setting asks for {}", path.display())
    }
}

impl InputFileData for Text {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn verify_unchanged(&self) -> std::io::Result<bool> {
        Ok(true)
    }
}

impl OutputFileData for Box<dyn Output> {
    fn bytes(&self) -> &[u8] {
        Output::bytes(self.as_ref())
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        Output::bytes_mut(self.as_mut())
    }

    fn finish(self) -> Result {
        Output::finish(self);
        Ok(())
    }
}
