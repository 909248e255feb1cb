//! What clang would have done to a file's code, and how that gets from the compile to the link.
//!
//! The drivers copy and rename the bitcode on its way, so the settings travel in the file: as JSON, in one more
//! block at its end. LLVM's readers skip a block whose id they don't know.

use crate::base::codegen::{LlvmWarnings, Split, Tuning};
use crate::base::diagnostics::Diagnostics;
use crate::base::options::{InputName, Options};
use crate::cli::parse;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

/// The bits that open a block: the code for that, an id that LLVM doesn't use, and the width of the codes inside.
const BLOCK_START: u32 = 1 | 119 << 2 | 2 << 10;
/// The file ends with the JSON, its length in four bytes, and this.
const MAGIC: &[u8; 20] = b"wild-amdgpu pipeline";
const TRAILER_BYTES: usize = 4 + MAGIC.len();
/// An archive with no members is just its signature.
const EMPTY_ARCHIVE_BYTES: u64 = 8;

#[derive(Serialize, Deserialize)]
pub struct Pipeline {
    /// What follows `-O`.
    pub name: char,
    pub level: u8,
    pub tuning: Tuning,
    pub warnings: LlvmWarnings,
    pub features: Vec<String>,
    pub llvm_options: Vec<String>,
}

impl Pipeline {
    pub fn append_to(&self, bitcode: &Path) -> io::Result<()> {
        // A block is a whole number of 32-bit words.
        let mut json = serde_json::to_vec(self)?;
        json.resize(json.len().next_multiple_of(4), b' ');
        let words = (json.len() + TRAILER_BYTES) as u32 / 4;
        let length = json.len() as u32;
        let block =
            [&BLOCK_START.to_le_bytes()[..], &words.to_le_bytes(), &json, &length.to_le_bytes(), MAGIC];
        File::options().append(true).open(bitcode)?.write_all(&block.concat())
    }

    fn read_from(path: &Path) -> Option<Self> {
        // Opening a pipe would disturb it.
        let size = path.metadata().ok().filter(|file| file.is_file())?.len();
        let file = File::open(path).ok()?;
        let trailer_start = size.checked_sub(TRAILER_BYTES as u64)?;
        let mut trailer = [0; TRAILER_BYTES];
        file.read_exact_at(&mut trailer, trailer_start).ok()?;
        let length = u32::from_le_bytes(trailer.strip_suffix(MAGIC)?.try_into().ok()?);
        let json_start = trailer_start.checked_sub(length.into())?;
        let mut json = vec![0; length as usize];
        file.read_exact_at(&mut json, json_start).ok()?;
        serde_json::from_slice(&json).ok().filter(|pipeline: &Self| pipeline.level <= 3)
    }
}

fn path_of(input: &InputName) -> Option<&PathBuf> {
    match input {
        InputName::Path(path) => Some(path),
        InputName::Library(_) => None,
    }
}

/// If the link's input was handed over by `--cache-kernels`, sets the options that make clang's kernels of it.
pub fn adopt_from_input(options: &mut Options, diagnostics: &Diagnostics) {
    // The drivers put the inputs from `-Xoffload-linker` on one side of it. A command that also links adds an archive
    // for each of the host's static libraries, with the device code that it has.
    let paths = options.inputs.iter().filter_map(|(input, _)| path_of(input));
    let mut files = paths.clone().filter(|path| path.extension() != Some("a".as_ref()));
    let ends = [files.next(), files.next_back()];
    let Some(pipeline) = ends.into_iter().flatten().find_map(|path| Pipeline::read_from(path)) else {
        return;
    };
    let empty_archives =
        paths.filter(|path| path.metadata().is_ok_and(|file| file.len() <= EMPTY_ARCHIVE_BYTES));
    if options.inputs.len() - empty_archives.count() > 1 {
        diagnostics.warn(
            "this file's device link has other device code too, so under --cache-kernels its kernels can differ from \
             clang's; compile the file with -c, and link in a command of its own",
        );
    }

    let codegen = &mut options.codegen;
    codegen.stands_in_for_clang = true;
    codegen.passes = Some(format!("default<O{}>", pipeline.name));
    codegen.opt_level = Some(pipeline.level);
    codegen.backend_level = Some(pipeline.level);
    codegen.tuning = Some(pipeline.tuning);
    codegen.llvm_warnings = pipeline.warnings;
    // Clang generates code from the module that it has just optimised, and with each kernel's callees at hand.
    codegen.has_partitions = false;
    if codegen.split == Split::Auto {
        codegen.split = Split::Kernels;
    }

    // The driver has passed on some of these already.
    codegen.features.retain(|feature| !pipeline.features.contains(feature));
    codegen.features.extend(pipeline.features);
    // The link's own options for LLVM would have met only a finished object.
    codegen.arguments.clear();
    for option in &pipeline.llvm_options {
        parse::backend_option(option, codegen);
    }

    // A named pipeline overrides the tuning's choice of vectorisers, but not these options.
    let Tuning { vectorises_loops, vectorises_straight_code, .. } = pipeline.tuning;
    for (is_on, option) in
        [(vectorises_loops, "-vectorize-loops=false"), (vectorises_straight_code, "-vectorize-slp=false")]
    {
        if !is_on {
            codegen.arguments.push(option.into());
        }
    }
}
