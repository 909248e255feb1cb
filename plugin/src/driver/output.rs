//! Writes outputs so that each appears whole or not at all.

use super::nameless::Nameless;
use crate::error::{Error, ErrorKind, Result};
use std::fs::{self, File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// Modes before the umask.
const EXECUTABLE: u32 = 0o777;
const PLAIN: u32 = 0o666;

#[derive(Default)]
pub struct Destination {
    /// Without one, the output stays in memory.
    path: Option<PathBuf>,
    early: Mutex<Option<Nameless>>,
    is_size_known: AtomicBool,
}

pub enum Draft {
    InMemory(Vec<u8>),
    Nameless(Nameless),
}

impl Destination {
    pub fn file(path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..Self::default() }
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

    pub fn create_draft(&self, size: u64) -> Result<Draft> {
        self.is_size_known.store(true, Relaxed);
        let early = self.early.lock().unwrap_or_else(PoisonError::into_inner).take();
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

impl Draft {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless(nameless) => nameless.bytes(),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless(nameless) => nameless.bytes_mut(),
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
            && let Ok(named) = temporary_names().make_in(folder_of(&target), |name| nameless.give_name(name))
            && named.persist(target).is_ok()
        {
            return Ok(());
        }
        let mode = if is_executable { EXECUTABLE } else { PLAIN };
        write_with_mode(path, self.bytes(), mode).map_err(|cause| Error::io("write", path, cause))
    }
}

/// `-` is standard output.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result {
    write_with_mode(path, contents, PLAIN).map_err(|cause| Error::io("write", path, cause))
}

fn write_with_mode(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    if path == Path::new("-") {
        return io::stdout().write_all(contents).and_then(|()| io::stdout().flush());
    }
    let Some(target) = replaceable(path) else {
        return File::create(path)?.write_all(contents);
    };
    let mut file =
        temporary_names().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(&target))?;
    file.as_file_mut().write_all(contents)?;
    file.persist(target).map(drop).map_err(|error| error.error)
}

/// The regular file that a path leads to, or would. A device or a pipe is written to instead.
fn replaceable(path: &Path) -> Option<PathBuf> {
    match fs::symlink_metadata(path) {
        _ if path == Path::new("-") => None,
        Ok(link) if link.is_symlink() => path.canonicalize().ok().filter(|target| target.is_file()),
        Ok(other) if !other.is_file() => None,
        _ => Some(path.to_owned()),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub const TEMPORARY_PREFIX: &str = ".wild-amdgpu-";

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
