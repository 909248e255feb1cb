//! Plain data and small services that every other layer uses.

pub mod build;
pub mod child;
pub mod codegen;
pub mod diagnostics;
pub mod error;
pub mod files;
pub mod interrupts;
pub mod jobs;
pub mod names;
pub mod options;
pub mod response;
pub mod text;
pub mod thread_limits;
pub mod words;
pub mod work_queue;

/// Dense ids, each kind with its own vectors.
pub mod ids {
    pub use libwild::hook::{InputId, ObjectId, SectionId, SymbolId, SymbolRef};
    pub use libwild::ids;
    pub use libwild::ids::{Id, IdVec};
}

/// Opens a span that `--time` prints. It ends with the enclosing block. Phases nest by thread, so the second
/// closure of a `rayon::join`, which any thread may run, must open none.
macro_rules! phase {
    ($name:literal) => {
        let _phase = tracing::info_span!($name).entered();
    };
}
pub(crate) use phase;
