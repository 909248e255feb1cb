//! What Linux tells of the processes that led to this one, such as a compiler's driver.

use crate::base::response::Expanded;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy)]
pub struct Caller(u32);

pub struct CommandLine {
    file: PathBuf,
    /// The name that the program was called by, which tells `clang++` from `clang`.
    name: OsString,
    /// With the contents of each response file in its place.
    pub arguments: Vec<OsString>,
}

impl CommandLine {
    /// Starts the same program, with no arguments yet.
    pub fn program(&self) -> Command {
        let mut command = Command::new(&self.file);
        command.arg0(&self.name);
        command
    }
}

impl Caller {
    /// The parent of this process, then its parent, and so on.
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::successors(Some(Self(std::os::unix::process::parent_id())), |caller| caller.parent())
    }

    /// The `clang-linker-wrapper` of clang's new driver, which calls the linker through another clang.
    pub fn linker_wrapper() -> Option<Self> {
        let is_wrapper = |program: PathBuf| program.to_string_lossy().contains("clang-linker-wrapper");
        Self::all().take(2).find(|caller| caller.program().is_some_and(is_wrapper))
    }

    fn parent(self) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let id = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some(Self(id.trim().parse().ok()?))
    }

    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.0)).ok()
    }

    pub fn command_line(self) -> Option<CommandLine> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.0)).ok()?;
        let mut words = bytes
            .strip_suffix(b"\0")?
            .split(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word).to_owned());
        Some(CommandLine {
            file: self.program()?,
            name: words.next()?,
            arguments: Expanded::new(words).ok()?.arguments,
        })
    }
}
