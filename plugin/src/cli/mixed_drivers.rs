//! Names the objects whose device code never reached the link, because clang's other HIP driver compiled them.
//!
//! Each driver embeds device code in a host object in its own way, and passes over the other's in silence. The link
//! then sees only undefined symbols, so it has to look at the command line of the driver that called it.

use super::callers::Caller;
use crate::base::error::{Error, ErrorKind};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

/// How the name of the section with `-fgpu-rdc`'s device code starts.
const OLD_DRIVERS_SECTION: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__hip";
const NEW_DRIVERS_SECTION: &[u8] = b".llvm.offloading\0";

/// Adds a message to an error about undefined symbols for each such object or archive.
pub fn explain(mut error: Error, is_from_old_driver: bool) -> Error {
    if error.kind() != ErrorKind::UndefinedSymbol {
        return error;
    }
    let (caller, section, theirs, ours, option) = if is_from_old_driver {
        (Caller::all().next(), NEW_DRIVERS_SECTION, "new", "old", "--no-offload-new-driver")
    } else {
        (Caller::linker_wrapper(), OLD_DRIVERS_SECTION, "old", "new", "--offload-new-driver")
    };
    let Some(command_line) = caller.and_then(Caller::command_line) else { return error };
    for input in objects_and_archives(&command_line.arguments) {
        if contains(&input, section) {
            let message = format!(
                "{} has device code from clang's {theirs} driver, which a link by the {ours} driver leaves out; \
                 compile it again with {option}",
                input.display()
            );
            error = error.followed_by(Error::new(ErrorKind::UndefinedSymbol, message));
        }
    }
    error
}

/// Those that the arguments name, by a path or with `-l`.
fn objects_and_archives(arguments: &[OsString]) -> Vec<PathBuf> {
    let values_of = |option: &str| {
        let mut values = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            match argument.as_bytes().strip_prefix(option.as_bytes()) {
                Some([]) => values.extend(arguments.get(position + 1).map(PathBuf::from)),
                Some(attached) => values.push(std::ffi::OsStr::from_bytes(attached).into()),
                None => {}
            }
        }
        values
    };
    let mut inputs: Vec<_> = arguments.iter().map(PathBuf::from).collect();
    inputs.retain(|path| path.extension().is_some_and(|extension| extension == "o" || extension == "a"));
    let folders = values_of("-L");
    for library in values_of("-l") {
        let name = format!("lib{}.a", library.display());
        inputs.extend(folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file()));
    }
    let mut seen = hashbrown::HashSet::new();
    inputs.retain(|path| path.is_file() && seen.insert(path.clone()));
    inputs
}

fn contains(path: &Path, text: &[u8]) -> bool {
    // SAFETY: the program has a handler for a mapped file that shrinks.
    let mapped = File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    mapped.is_ok_and(|contents| memchr::memmem::find(&contents, text).is_some())
}
