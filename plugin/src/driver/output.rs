//! The code object while it is written, and the step that puts it in its place.

use super::nameless::Nameless;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files::{EXECUTABLE, PLAIN, folder_of, replaceable, temporary_names, write_with_mode};
use crate::base::interrupts;
use libwild::embed;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// The section header table can't count more without extended numbering, which AMD's loader lacks.
const MAX_SECTIONS: usize = 0xfeff;
/// By the time of an output this large, the pass has freed enough of the heap to be worth handing back.
const LARGE_OUTPUT_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct Destination {
    /// Without one, the output stays in memory.
    path: Option<PathBuf>,
    /// Runs before a large output takes its memory.
    make_room: Option<fn()>,
    early: Mutex<Option<Nameless>>,
    is_size_known: AtomicBool,
    finished: Mutex<Option<Draft>>,
}

pub enum Draft {
    InMemory(Vec<u8>),
    Nameless(Nameless),
}

impl Destination {
    pub fn file(path: &Path, make_room: fn()) -> Self {
        Self { path: Some(path.to_owned()), make_room: Some(make_room), ..Self::default() }
    }

    pub fn is_file(&self) -> bool {
        self.path.is_some()
    }

    /// Not every file system can do this. Other problems will come up again in `commit`.
    fn create_nameless(&self) -> Option<Nameless> {
        Nameless::create(folder_of(&replaceable(self.path.as_ref()?)?), EXECUTABLE).ok()
    }

    /// Does some of the work of `create_draft`, until that is called.
    pub fn prepare(&self, least_size: u64) {
        let mut early = self.early.lock().unwrap_or_else(PoisonError::into_inner);
        let go_on = || !self.is_size_known.load(Relaxed);
        if go_on()
            && let Some(mut nameless) = self.create_nameless()
            && nameless.claim_early(least_size, go_on).is_ok()
        {
            *early = Some(nameless);
        }
    }

    /// The draft that wild has written.
    pub fn take_finished(&self) -> Result<Draft> {
        let draft = self.finished.lock().unwrap_or_else(PoisonError::into_inner).take();
        let draft = draft.expect("wild has written the output");
        let header = object::from_bytes::<crate::elf::file::FileHeader>(draft.bytes());
        if header.is_ok_and(|(header, _)| header.e_shnum.get(object::LittleEndian) == 0) {
            let message = format!(
                "the output has more than {MAX_SECTIONS} sections, which AMD's loader cannot read; use fewer section names"
            );
            return Err(Error::new(ErrorKind::ResourceLimit, message));
        }
        Ok(draft)
    }

    fn create_draft(&self, size: u64) -> Result<Draft> {
        self.is_size_known.store(true, Relaxed);
        let early = self.early.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(make_room) = self.make_room.filter(|_| size >= LARGE_OUTPUT_BYTES) {
            make_room();
        }
        if let (Some(path), Some(mut nameless)) = (&self.path, early.or_else(|| self.create_nameless())) {
            match nameless.claim(size) {
                Ok(()) => return Ok(Draft::Nameless(nameless)),
                Err(cause) if is_lack_of_room(&cause) => return Err(Error::io("write", path, cause)),
                Err(_) => {}
            }
        }
        let mut bytes = Vec::new();
        let too_large =
            |_| Error::new(ErrorKind::Io, format!("there is no memory for an output of {size} bytes"));
        bytes.try_reserve_exact(size as usize).map_err(too_large)?;
        bytes.resize(size as usize, 0);
        Ok(Draft::InMemory(bytes))
    }
}

impl embed::Destination for Destination {
    fn create(self: Arc<Self>, size: u64) -> std::result::Result<Box<dyn embed::Output>, String> {
        let draft = self.create_draft(size).map_err(|error| error.to_string())?;
        Ok(Box::new(Writing { draft, destination: self }))
    }
}

/// A draft in wild's hands.
struct Writing {
    draft: Draft,
    destination: Arc<Destination>,
}

impl embed::Output for Writing {
    fn bytes(&self) -> &[u8] {
        self.draft.bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.draft.bytes_mut()
    }

    fn finish(self: Box<Self>) {
        *self.destination.finished.lock().unwrap_or_else(PoisonError::into_inner) = Some(self.draft);
    }
}

impl Draft {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless(nameless) => nameless.bytes_mut(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless(nameless) => nameless.bytes(),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless(nameless) => nameless.bytes().to_vec(),
        }
    }

    /// Puts the output in its place, in one step.
    pub fn commit(&self, path: &Path, is_executable: bool) -> Result {
        // A link can't replace a file, but a rename can.
        if let (Self::Nameless(nameless), Some(target)) = (self, replaceable(path))
            && let _guard = interrupts::Guard::new()
            && let Ok(named) = temporary_names().make_in(folder_of(&target), |name| nameless.give_name(name))
            && named.persist(target).is_ok()
        {
            return Ok(());
        }
        let mode = if is_executable { EXECUTABLE } else { PLAIN };
        write_with_mode(path, self.bytes(), mode).map_err(|cause| Error::io("write", path, cause))
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
