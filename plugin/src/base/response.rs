//! Replaces each `@FILE` with the arguments in the file.

use super::error::{Error, ErrorKind, Result};
use super::{text, words};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::PathBuf;

const MAX_NESTING: usize = 16;

#[derive(Default)]
pub struct Expanded {
    pub arguments: Vec<OsString>,
    /// The response files that were read.
    pub files: Vec<PathBuf>,
}

impl Expanded {
    pub fn new(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut expanded = Self::default();
        arguments.into_iter().try_for_each(|argument| expanded.add(argument, 0))?;
        Ok(expanded)
    }

    fn add(&mut self, argument: OsString, depth: usize) -> Result {
        let Some(path) =
            argument.as_bytes().strip_prefix(b"@").map(|path| PathBuf::from(OsStr::from_bytes(path)))
        else {
            self.arguments.push(argument);
            return Ok(());
        };
        if depth == MAX_NESTING {
            return Err(usage(format!(
                "{}: response files nest deeper than the limit of {MAX_NESTING}; does it include itself?",
                path.display()
            )));
        }
        let contents = std::fs::read(&path).map_err(|cause| Error::io("read response file", &path, cause))?;
        text::check_encoding(&contents).map_err(|problem| usage(format!("{}: {problem}", path.display())))?;
        let words = words::split(&contents)
            .ok_or_else(|| usage(format!("{}: a quote is never closed", path.display())))?;
        self.files.push(path);
        words.into_iter().try_for_each(|word| self.add(OsString::from_vec(word), depth + 1))
    }
}

fn usage(message: String) -> Error {
    Error::new(ErrorKind::Usage, message)
}
