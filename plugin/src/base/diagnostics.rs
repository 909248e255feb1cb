//! The one sink for all that a link has to say besides its errors, which it returns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Something that may be wrong. `--fatal-warnings` fails the link for it.
    Warning,
    /// Advice that is no cause for doubt.
    Note,
    /// What LLVM was asked to print, such as the remarks of `-Rpass`.
    Remark,
    /// A unit was compiled. The message says why, for `--why-recompiled`.
    UnitCompiled,
    /// A unit came from the cache. The message is its source file.
    UnitCached,
    /// A kernel is in an open unit. The message is its name.
    OpenKernel,
}

/// Any thread can add to it, and a clone adds to the same list.
#[derive(Debug, Clone, Default)]
pub struct Diagnostics(Arc<Mutex<Vec<(Kind, String)>>>);

impl Diagnostics {
    fn entries(&self) -> MutexGuard<'_, Vec<(Kind, String)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, kind: Kind, message: impl Into<String>) {
        self.entries().push((kind, message.into()));
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.add(Kind::Warning, message);
    }

    pub fn warn_all(&self, messages: impl IntoIterator<Item = String>) {
        for message in messages {
            self.warn(message);
        }
    }

    pub fn note(&self, message: impl Into<String>) {
        self.add(Kind::Note, message);
    }

    /// Removes the messages of one kind, and returns them in their order.
    pub fn take(&self, kind: Kind) -> Vec<String> {
        self.entries().extract_if(.., |(other, _)| *other == kind).map(|(_, message)| message).collect()
    }

    /// With repeats.
    pub fn count(&self, kind: Kind) -> usize {
        self.entries().iter().filter(|(other, _)| *other == kind).count()
    }

    /// In the order in which they were added. A warning is given only once.
    pub fn messages(&self, kind: Kind) -> Vec<String> {
        let entries = self.entries();
        let mut seen = hashbrown::HashSet::new();
        let mut messages = Vec::new();
        for (other, message) in entries.iter() {
            if *other == kind && (kind != Kind::Warning || seen.insert(message)) {
                messages.push(message.clone());
            }
        }
        messages
    }
}
