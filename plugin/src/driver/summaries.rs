//! Holds each object's summary from the moment that the file is opened until symbols are resolved.

use crate::analysis::summary::Summary;
use crate::elf::Parsed;
use hashbrown::HashMap;
use libwild::hook::Link;
use std::sync::{Mutex, PoisonError};

type Read<'data> = Parsed<Box<Summary<'data>>>;

/// A summary borrows from its input, which wild owns. Here that lifetime is erased, and nothing is
/// read until `take` has found the same bytes in the link again.
#[derive(Default)]
pub struct EarlySummaries(Mutex<Vec<(usize, Read<'static>)>>);

impl EarlySummaries {
    /// # Safety
    /// `data` must stay where it is until the next call of `take` or `clear`, and `summary` must borrow from
    /// nothing else.
    pub unsafe fn put<'data>(&self, data: &'data [u8], summary: Read<'data>) {
        // SAFETY: only the lifetime changes. Dropping a summary reads nothing that it borrows.
        let summary = unsafe { std::mem::transmute::<Read<'data>, Read<'static>>(summary) };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((data.as_ptr().addr(), summary));
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// The summary of each object of the link, if there is one. Any others are dropped.
    pub fn take<'data>(&self, link: &Link<'_, 'data>) -> Vec<Option<Read<'data>>> {
        let all = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let mut by_address: HashMap<_, _> = all.into_iter().collect();
        link.objects().map(|object| by_address.remove(&link.object_data(object).as_ptr().addr())).collect()
    }
}
