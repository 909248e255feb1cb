//! The output while it is written: a mapped file with no name, which vanishes if the link fails or
//! is killed. Its space is claimed first, so a full disk is an error and not a SIGBUS.

use super::huge_pages;
use memmap2::{Advice, MmapMut, MmapOptions};
use rayon::prelude::*;
use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd as _;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

/// The C library may be older than the kernel.
const MADV_COLLAPSE: libc::c_int = 25;
/// An output of this size comes with a pass long enough to hide the making of its huge pages.
const WORTH_STALLING_BYTES: u64 = 128 << 20;
/// The heap is at its largest during the pass, so claiming more by then would raise the link's peak.
const MOST_EARLY_BYTES: usize = 256 << 20;

pub struct Nameless {
    file: File,
    is_in_tmpfs: bool,
    free_bytes: u64,
    reserved: MmapMut,
    /// Where the file is in `reserved`. A huge page is aligned both in the file and in memory.
    range: Range<usize>,
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Nameless {
    /// Makes an empty file.
    pub fn create(folder: &Path, mode: u32) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .mode(mode)
            .custom_flags(libc::O_TMPFILE)
            .open(folder)?;
        // SAFETY: all zeros is a valid `statfs`, and the call gets a live descriptor and room for one.
        let system = unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            check(libc::fstatfs(file.as_raw_fd(), &raw mut system))?;
            system
        };
        // Btrfs is slow to write through a mapping.
        if system.f_type == libc::BTRFS_SUPER_MAGIC {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let has_no_limit = system.f_blocks == 0;
        Ok(Self {
            file,
            is_in_tmpfs: system.f_type == libc::TMPFS_MAGIC,
            free_bytes: if has_no_limit {
                u64::MAX
            } else {
                system.f_bfree.saturating_mul(system.f_bsize as u64)
            },
            reserved: MmapMut::map_anon(0)?,
            range: 0..0,
        })
    }

    /// Claims some of the pages that `claim` will need, on this thread, for as long as `go_on` says.
    pub fn claim_early(&mut self, least_size: u64, go_on: impl Fn() -> bool) -> io::Result<()> {
        if !self.is_in_tmpfs {
            return Ok(());
        }
        if least_size >= huge_pages::LEAST_OUTPUT_BYTES {
            huge_pages::start();
        }
        // Making a huge page stalls the other threads, which costs a short pass as much as it saves.
        if huge_pages::are_paying() && least_size < WORTH_STALLING_BYTES {
            return Ok(());
        }
        // Room for the rest of the output, so that these pages need not be mapped again.
        self.resize(least_size, least_size.saturating_mul(4))?;
        let starts = self.range.clone().step_by(huge_pages::BYTES).take(MOST_EARLY_BYTES / huge_pages::BYTES);
        starts.take_while(|_| go_on()).try_for_each(|start| self.fault_in(start))
    }

    /// Gives the file its final size.
    pub fn claim(&mut self, size: u64) -> io::Result<()> {
        self.resize(size, size)?;
        // Unlike `fallocate`, many threads can do this at once, and it saves the faults later.
        let starts = self.range.clone().into_par_iter().step_by(huge_pages::BYTES).with_max_len(1);
        if self.is_in_tmpfs && starts.try_for_each(|start| self.fault_in(start)).is_ok() {
            return Ok(());
        }
        // SAFETY: the descriptor is live.
        check(unsafe { libc::fallocate(self.file.as_raw_fd(), 0, 0, size as libc::off_t) })
    }

    fn resize(&mut self, size: u64, room: u64) -> io::Result<()> {
        if size > self.free_bytes {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.file.set_len(size)?;
        if size as usize + huge_pages::BYTES > self.reserved.len() {
            let room = room as usize;
            let mut reserved =
                MmapOptions::new().len(room + huge_pages::BYTES).no_reserve_swap().map_anon()?;
            let start = reserved.as_ptr().align_offset(huge_pages::BYTES);
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
            let address = reserved[start..].as_mut_ptr().cast();
            // SAFETY: this replaces part of our own mapping, and is unmapped with it. The file has
            // no name, so nobody else can change it.
            if unsafe { libc::mmap(address, room, access, flags, self.file.as_raw_fd(), 0) }
                == libc::MAP_FAILED
            {
                return Err(io::Error::last_os_error());
            }
            (self.reserved, self.range.start) = (reserved, start);
        }
        self.range.end = self.range.start + size as usize;
        Ok(())
    }

    /// In tmpfs, faulting a page in for reading claims it and leaves it writable.
    fn fault_in(&self, start: usize) -> io::Result<()> {
        let size = huge_pages::BYTES.min(self.range.end - start);
        if size == huge_pages::BYTES {
            huge_pages::if_paying(|| {
                // The kernel makes a huge page only of a range that has a page in it.
                let _ = self.reserved.advise_range(Advice::PopulateRead, start, 1);
                // SAFETY: the range is mapped, and keeps its contents.
                unsafe {
                    libc::madvise(self.reserved[start..].as_ptr().cast_mut().cast(), size, MADV_COLLAPSE)
                };
            });
        }
        self.reserved.advise_range(Advice::PopulateRead, start, size)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.reserved[self.range.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.reserved[self.range.clone()]
    }

    /// Fails if the name is taken.
    pub fn give_name(&self, name: &Path) -> io::Result<()> {
        let source = CString::new(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        let name = CString::new(name.as_os_str().as_bytes())?;
        let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
        // SAFETY: both paths are valid C strings.
        check(unsafe { libc::linkat(here, source.as_ptr(), here, name.as_ptr(), follow) })
    }
}
