//! Maps an output that is in tmpfs, with all of its pages claimed, so that writing cannot fault.

use crate::memory::huge_pages;
use memmap2::{Advice, MmapMut, MmapOptions};
use rayon::prelude::*;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd as _;

/// The C library may be older than the kernel.
const MADV_COLLAPSE: libc::c_int = 25;

pub struct Mapping {
    reserved: MmapMut,
    /// Where the file is. A huge page has to be aligned both in the file and in memory.
    range: Range<usize>,
}

impl Mapping {
    /// Nobody else may be able to open the file.
    pub fn new(file: &File, size: usize) -> io::Result<Self> {
        file.set_len(size as u64)?;
        let mut reserved = MmapOptions::new().len(size + huge_pages::BYTES).no_reserve_swap().map_anon()?;
        let start = reserved.as_ptr().align_offset(huge_pages::BYTES);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: this replaces part of our own mapping, and is unmapped with it.
        let placed =
            unsafe { libc::mmap(reserved[start..].as_mut_ptr().cast(), size, access, flags, file.as_raw_fd(), 0) };
        if placed == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self { reserved, range: start..start + size };
        // Unlike `fallocate`, many threads can do this at once.
        mapping.range.clone().into_par_iter().step_by(huge_pages::BYTES).try_for_each(|it| mapping.claim(it))?;
        Ok(mapping)
    }

    fn claim(&self, start: usize) -> io::Result<()> {
        let size = huge_pages::BYTES.min(self.range.end - start);
        if size == huge_pages::BYTES {
            huge_pages::if_paying(|| {
                // The kernel collapses only a range that has a page in it.
                let _ = self.reserved.advise_range(Advice::PopulateRead, start, 1);
                // SAFETY: the range is mapped, and keeps its contents.
                unsafe { libc::madvise(self.reserved[start..].as_ptr().cast_mut().cast(), size, MADV_COLLAPSE) };
            });
        }
        // In tmpfs, faulting a page in for reading claims it and leaves it writable.
        self.reserved.advise_range(Advice::PopulateRead, start, size)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.reserved[self.range.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.reserved[self.range.clone()]
    }
}
