//! Writes files so that each appears whole or not at all.

use super::error::{Error, Result};
use super::interrupts;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Component, Path, PathBuf};

/// Modes before the umask.
pub const EXECUTABLE: u32 = 0o777;
pub const PLAIN: u32 = 0o666;

/// `-` is standard output.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result {
    write_with_mode(path, contents, PLAIN).map_err(|cause| Error::io("write", path, cause))
}

pub fn write_with_mode(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    stream_with_mode(path, mode, |file| file.write_all(contents))
}

/// For contents that are too large to hold at once.
pub fn stream(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
    stream_with_mode(path, PLAIN, write).map_err(|cause| Error::io("write", path, cause))
}

pub fn stream_with_mode(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name)) {
        return write(&mut io::stdout()).and_then(|()| io::stdout().flush());
    }
    let Some(target) = replaceable(path) else {
        // An open descriptor may already hold what others have written.
        let is_open = is_descriptor(path);
        return write(
            &mut File::options().create(true).write(true).append(is_open).truncate(!is_open).open(path)?,
        );
    };
    let _guard = interrupts::Guard::new();
    let mut file =
        temporary_names().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(&target))?;
    write(file.as_file_mut())?;
    file.persist(target).map(drop).map_err(|error| error.error)
}

/// The regular file that a path leads to, or would. A device or a pipe is written to instead.
pub fn replaceable(path: &Path) -> Option<PathBuf> {
    match fs::symlink_metadata(path) {
        _ if path == Path::new("-") || is_descriptor(path) => None,
        Ok(link) if link.is_symlink() => path.canonicalize().ok().filter(|target| target.is_file()),
        Ok(other) if !other.is_file() => None,
        _ => Some(path.to_owned()),
    }
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|prefix| path.starts_with(prefix))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub const TEMPORARY_PREFIX: &str = ".wild-amdgpu-";

pub fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

/// An empty file that is in memory and has no name.
pub fn in_memory() -> io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that the call returns is ours alone.
    match unsafe { libc::memfd_create(c"wild-amdgpu".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        descriptor => Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) }),
    }
}

/// An absolute path without its root, and with each `..` taken as it is written.
pub fn below_root(path: &Path) -> PathBuf {
    let mut relative = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => relative.push(name),
            Component::ParentDir => _ = relative.pop(),
            _ => {}
        }
    }
    relative
}
