//! What a link has to say when it fails, or succeeds with doubts.

use std::fmt;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The kind of problem that stopped a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option is unknown, unsupported or has a bad value.
    Usage,
    /// A file could not be read or written.
    Io,
    /// An input is damaged, or is not AMDGPU code.
    InvalidInput,
    /// The inputs disagree about the GPU, its features, the wave size or the ABI.
    IncompatibleInputs,
    /// Something that the code refers to is defined nowhere.
    UndefinedSymbol,
    /// A name is defined more than once.
    DuplicateSymbol,
    /// A kernel can call a function that was not compiled for object linking.
    MissingRecords,
    /// A kernel needs more LDS, registers, stack or barriers than the GPU has.
    ResourceLimit,
    /// Bitcode could not be compiled.
    Codegen,
    /// There was a warning, and warnings are fatal.
    FatalWarning,
    /// Any other reason why the inputs cannot be linked, such as an impossible relocation.
    Link,
    /// A bug in the linker.
    Internal,
}

#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    messages: Vec<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::several(kind, vec![message.into()])
    }

    pub fn several(kind: ErrorKind, messages: Vec<String>) -> Self {
        Self { kind, messages }
    }

    /// Succeeds if there are no messages.
    pub fn unless_empty(kind: ErrorKind, messages: Vec<String>) -> Result {
        if messages.is_empty() { Ok(()) } else { Err(Self::several(kind, messages)) }
    }

    pub fn io(action: &str, path: &std::path::Path, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    pub fn prefixed(mut self, prefix: &str) -> Self {
        self.messages.iter_mut().for_each(|message| message.insert_str(0, prefix));
        self
    }

    pub fn followed_by(mut self, other: Self) -> Self {
        self.messages.extend(other.messages);
        self
    }

    /// The kind of the first problem.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// One message for each problem. A message can have several lines.
    pub fn messages(&self) -> &[String] {
        &self.messages
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.messages.join("\n"))
    }
}

/// Something that may be wrong, but did not stop the link. Display it to read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning(pub(crate) String);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
