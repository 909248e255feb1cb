//! The formats of an AMDGPU object, one to a file. Every read is bounded, and a failure is a
//! description of the damage, to which the caller adds the file's name.

pub mod arguments;
pub mod code;
pub mod descriptor;
pub mod file;
pub mod metadata;
pub mod msgpack;
pub mod note;
pub mod pieces;
pub mod records;
pub mod relocation;
pub mod rename;
pub mod screen;
pub mod symbol;
pub mod writer;

pub use crate::base::text::text;

pub type Parsed<T> = Result<T, String>;

/// Returns a description of what is wrong unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*).into());
        }
    };
}
pub(crate) use require;
