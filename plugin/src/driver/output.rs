//! Writes outputs so that each appears whole or not at all.
//!
//! The code object is built in a file with no name, which vanishes if the link fails or is killed.
//! Its space is claimed before it is written, so a full disk is an error and not a SIGBUS.

use super::tmpfs::Mapping;
use crate::error::{Error, ErrorKind, Result};
use std::ffi::CString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

/// Modes before the umask.
const EXECUTABLE: u32 = 0o777;
const PLAIN: u32 = 0o666;

pub enum Destination {
    Memory,
    File(PathBuf),
}

pub enum Draft {
    InMemory(Vec<u8>),
    Nameless { file: File, bytes: Mapping },
}

impl Draft {
    pub fn create(destination: &Destination, size: u64) -> Result<Self> {
        if let Destination::File(path) = destination
            && let Some(target) = replaceable(path)
        {
            match create_nameless(folder_of(&target), size) {
                Ok(draft) => return Ok(draft),
                Err(cause) if is_lack_of_room(&cause) => return Err(Error::io("write", path, cause)),
                // Not every file system can do this. Other problems will come up again in `commit`.
                Err(_) => {}
            }
        }
        let mut bytes = Vec::new();
        let too_large =
            |_| Error::new(ErrorKind::Io, format!("there is no memory for an output of {size} bytes"));
        bytes.try_reserve_exact(size as usize).map_err(too_large)?;
        bytes.resize(size as usize, 0);
        Ok(Self::InMemory(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless { bytes, .. } => bytes.bytes(),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless { bytes, .. } => bytes.bytes_mut(),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Nameless { bytes, .. } => bytes.bytes().to_vec(),
        }
    }

    /// Puts the output in its place, in one step.
    pub fn commit(&self, path: &Path, is_executable: bool) -> Result {
        if let (Self::Nameless { file, .. }, Some(target)) = (self, replaceable(path))
            && give_name(file, &target).is_ok()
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

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn create_nameless(folder: &Path, size: u64) -> io::Result<Draft> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .mode(EXECUTABLE)
        .custom_flags(libc::O_TMPFILE)
        .open(folder)?;
    // SAFETY: all zeros is a valid `statfs`, and the call gets a live descriptor and room for one.
    let system = unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        check(libc::fstatfs(file.as_raw_fd(), &raw mut system))?;
        system
    };
    if system.f_blocks != 0 && size > system.f_bfree.saturating_mul(system.f_bsize as u64) {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    if system.f_type == libc::TMPFS_MAGIC {
        let bytes = Mapping::new(&file, size as usize)?;
        return Ok(Draft::Nameless { file, bytes });
    }
    Err(io::ErrorKind::Unsupported.into())
}

fn give_name(file: &File, target: &Path) -> io::Result<()> {
    let source = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let link = |name: &Path| {
        let name = CString::new(name.as_os_str().as_bytes())?;
        // SAFETY: both paths are valid C strings.
        check(unsafe {
            libc::linkat(
                libc::AT_FDCWD,
                source.as_ptr(),
                libc::AT_FDCWD,
                name.as_ptr(),
                libc::AT_SYMLINK_FOLLOW,
            )
        })
    };
    // A link can't replace a file, but a rename can.
    temporary_names().make_in(folder_of(target), link)?.persist(target).map_err(|error| error.error)
}
