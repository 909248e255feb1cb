//! All the unsafe code of a worker: LLVM's C API and a few system calls, behind safe types.
//!
//! The C API has one type for all values, and most of its functions are undefined on the wrong kind of value.
//! Here each kind has a type, which only a checked cast such as [`Value::as_function`] gives. A type has the
//! methods of the types above it too:
//!
//! ```text
//! Value ─┬─ Global ─────── Function, Variable, Alias
//!        ├─ Instruction ── Call, Alloca, Phi
//!        ├─ MetadataNode
//!        └─ Block
//! ```
//!
//! SAFETY, for every block in this folder that has no comment of its own:
//! - A reference comes from LLVM, and is of the kind that its Rust type says.
//! - It is alive. Values and types borrow their module, and all that can delete one takes `&mut Module`.
//! - No two modules that safe code can use at once share a context, and a method that joins two values checks
//!   that theirs is the same.
//! - A string is passed with its size, or as a `CString`.

#![allow(unsafe_code)]

mod api;
mod builder;
mod function;
mod global;
mod instruction;
mod link;
mod metadata;
mod module;
pub mod process;
mod tables;
mod target;
mod types;
mod uses;
mod value;

pub use api::load;
pub use builder::Builder;
pub use function::Function;
pub use global::{Alias, Global, Variable, linkage};
pub use instruction::{Alloca, Block, Call, Instruction, Phi};
pub use link::Replacements;
pub use module::Module;
pub use target::{Disassembler, TargetMachine, set_options};
pub use types::{FunctionType, Type};
pub use uses::Use;
pub use value::Value;

use api::Ref;
use std::ffi::{CStr, CString, c_char};

/// An error is LLVM's message, or ours.
pub type Outcome<T> = Result<T, String>;

/// Defines a kind of value or type, which has the methods of a wider kind too.
macro_rules! kind {
    ($(#[$comment:meta])* $name:ident is a $wider:ident) => {
        $(#[$comment])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name<'module>(pub(super) $wider<'module>);

        impl<'module> std::ops::Deref for $name<'module> {
            type Target = $wider<'module>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl $name<'_> {
            /// `raw` must be of this kind.
            pub(super) unsafe fn new(raw: Ref) -> Self {
                Self(unsafe { $wider::new(raw) })
            }
        }
    };
}
use kind;

fn non_null(raw: Ref) -> Option<Ref> {
    (!raw.is_null()).then_some(raw)
}

/// The items of one of LLVM's linked lists. `next` must take, and `wrap` must be given, items like `first`.
unsafe fn list<T>(
    first: Ref,
    next: unsafe fn(Ref) -> Ref,
    wrap: unsafe fn(Ref) -> T,
) -> impl Iterator<Item = T> {
    let items = std::iter::successors(non_null(first), move |&item| non_null(unsafe { next(item) }));
    items.map(move |item| unsafe { wrap(item) })
}

/// Copies a string that `get` must return along with its size.
unsafe fn sized<Size: Default + TryInto<usize>>(get: impl FnOnce(*mut Size) -> *const c_char) -> Vec<u8> {
    let mut size = Size::default();
    let start = get(&raw mut size);
    match size.try_into() {
        Ok(size @ 1..) => unsafe { std::slice::from_raw_parts(start.cast(), size) }.to_vec(),
        _ => Vec::new(),
    }
}

/// Copies a string that must be null or end in a zero.
unsafe fn terminated(start: *const c_char) -> Vec<u8> {
    if start.is_null() { Vec::new() } else { unsafe { CStr::from_ptr(start) }.to_bytes().to_vec() }
}

/// Copies and frees a string that must be null or allocated by LLVM.
unsafe fn take_message(message: *const c_char) -> Vec<u8> {
    let bytes = unsafe { terminated(message) };
    unsafe { api::DisposeMessage(message) };
    bytes
}

unsafe fn take_text(message: *const c_char) -> String {
    crate::base::text::text(&unsafe { take_message(message) }).into_owned()
}

/// Copies and frees a memory buffer.
unsafe fn take_buffer(buffer: Ref) -> Vec<u8> {
    unsafe {
        let bytes =
            std::slice::from_raw_parts(api::GetBufferStart(buffer).cast(), api::GetBufferSize(buffer));
        let copy = bytes.to_vec();
        api::DisposeMemoryBuffer(buffer);
        copy
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}
