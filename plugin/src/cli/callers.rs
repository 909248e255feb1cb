//! What Linux tells of the processes that led to this one, such as a compiler's driver.

use std::fs;
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub struct Caller(u32);

impl Caller {
    /// The parent of this process, then its parent, and so on.
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::successors(Some(Self(std::os::unix::process::parent_id())), |caller| caller.parent())
    }

    fn parent(self) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let id = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some(Self(id.trim().parse().ok()?))
    }

    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.0)).ok()
    }
}
