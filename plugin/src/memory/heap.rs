//! The program's allocator. It exists to put the heap in huge pages, but only while they pay.
//!
//! Blocks are cut from one reserved region. A freed block goes on a list of its thread, by size,
//! and never back to the system, which suits a process that ends after one link.

use super::huge_pages;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Address space only. What doesn't fit comes from the system's allocator, as do larger blocks.
const REGION_BYTES: usize = 2 << 30;
const LARGEST_BLOCK: usize = 1 << 20;
/// A thread takes this much of the region at a time, and cuts small blocks from it.
const SLAB_BYTES: usize = 64 << 10;
const LARGEST_IN_SLAB: usize = SLAB_BYTES / 8;
const PAGE_BYTES: usize = 4 << 10;
const ALIGNMENT: usize = 16;
const CLASSES_PER_DOUBLING: usize = 16;
const CLASSES: usize = class_of(LARGEST_BLOCK).0 + 1;

/// Its address, unless it could not be reserved.
static REGION: OnceLock<Option<usize>> = OnceLock::new();
static CLAIMED_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Local {
    /// The address and size of what is left.
    slab: Cell<(usize, usize)>,
    /// By class. A free block starts with the address of the next.
    free: [Cell<*mut u8>; CLASSES],
}

thread_local! {
    static LOCAL: Local =
        const { Local { slab: Cell::new((0, 0)), free: [const { Cell::new(null_mut()) }; CLASSES] } };
}

/// For `#[global_allocator]`.
pub struct Heap;

impl Heap {
    /// Puts what is allocated from now on in huge pages. Call it before starting threads.
    pub(crate) fn use_huge_pages() {
        // An untouched region means that the program has another allocator.
        if let Some(&Some(region)) = REGION.get() {
            huge_pages::start();
            let boundary = CLAIMED_BYTES.load(Relaxed).next_multiple_of(huge_pages::BYTES);
            CLAIMED_BYTES.fetch_max(boundary, Relaxed);
            make_huge(region, boundary);
        }
    }
}

/// The class of a size, and the size of its blocks.
#[inline]
const fn class_of(size: usize) -> (usize, usize) {
    let units = size.saturating_sub(1) / ALIGNMENT;
    let doublings = ((units | CLASSES_PER_DOUBLING) / CLASSES_PER_DOUBLING).ilog2() as usize;
    let steps = units >> doublings;
    (doublings * CLASSES_PER_DOUBLING + steps, ((steps + 1) << doublings) * ALIGNMENT)
}

#[inline]
fn is_ours(block: *mut u8) -> bool {
    matches!(REGION.get(), Some(&Some(region)) if block.addr().wrapping_sub(region) < REGION_BYTES)
}

fn reserve() -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let (size, access) = (REGION_BYTES + huge_pages::BYTES, libc::PROT_READ | libc::PROT_WRITE);
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the first call gets room for its answer, and a new mapping disturbs nothing.
    let start = unsafe {
        // Under `ulimit -v`, the region would take the room that inputs and threads need.
        libc::getrlimit(libc::RLIMIT_AS, &raw mut limit);
        (limit.rlim_cur == libc::RLIM_INFINITY).then(|| libc::mmap(null_mut(), size, access, flags, -1, 0))?
    };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance().next_multiple_of(huge_pages::BYTES))
}

fn make_huge(region: usize, offset: usize) {
    if offset < REGION_BYTES {
        huge_pages::if_paying(|| {
            for advice in [libc::MADV_HUGEPAGE, libc::MADV_POPULATE_WRITE] {
                // SAFETY: the range is in the region, and neither advice changes its contents.
                unsafe { libc::madvise((region + offset) as *mut _, huge_pages::BYTES, advice) };
            }
        });
    }
}

#[cold]
fn claim(size: usize) -> Option<usize> {
    let region = (*REGION.get_or_init(reserve))?;
    let start = CLAIMED_BYTES.fetch_add(size, Relaxed);
    // Whoever enters a huge page prepares the next, so that it is ready before anyone touches it.
    for entered in (start.next_multiple_of(huge_pages::BYTES)..start + size).step_by(huge_pages::BYTES) {
        make_huge(region, entered + huge_pages::BYTES);
    }
    (start + size <= REGION_BYTES).then_some(region + start)
}

#[cold]
fn claim_slab() -> Option<usize> {
    let slab = claim(SLAB_BYTES)?;
    // A slab fills soon, and one call is cheaper than a fault for each of its pages.
    if !huge_pages::are_paying() {
        let skew = slab % PAGE_BYTES;
        // SAFETY: the range is in the region, and the advice doesn't change its contents.
        unsafe { libc::madvise((slab - skew) as *mut _, SLAB_BYTES + skew, libc::MADV_POPULATE_WRITE) };
    }
    Some(slab)
}

impl Local {
    /// A block that has never been used, so it holds zeros.
    #[inline]
    fn cut(&self, size: usize) -> Option<usize> {
        if size > LARGEST_IN_SLAB {
            return claim(size);
        }
        let (address, left) = match self.slab.get() {
            (_, left) if left < size => (claim_slab()?, SLAB_BYTES),
            slab => slab,
        };
        self.slab.set((address + size, left - size));
        Some(address)
    }

    #[inline]
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<*mut u8> {
        if layout.size() > LARGEST_BLOCK || layout.align() > ALIGNMENT {
            return None;
        }
        let (class, size) = class_of(layout.size());
        let block = self.free[class].get();
        if block.is_null() {
            return self.cut(size).map(std::ptr::with_exposed_provenance_mut);
        }
        // SAFETY: the block is free, is large enough, and starts with what `dealloc` put there.
        unsafe {
            self.free[class].set(block.cast::<*mut u8>().read());
            if zeroed {
                block.write_bytes(0, layout.size());
            }
        }
        Some(block)
    }
}

// SAFETY: claims never overlap, a block is on at most one list and only while it is free, and each
// class's size is a multiple of `ALIGNMENT`. The rest is `System`'s, under the caller's own contract.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LOCAL.with(|local| local.allocate(layout, false)).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = LOCAL.with(|local| local.allocate(layout, true));
        block.unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_ours(block) {
            return unsafe { System.dealloc(block, layout) };
        }
        let next = LOCAL.with(|local| local.free[class_of(layout.size()).0].replace(block));
        unsafe { block.cast::<*mut u8>().write(next) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !is_ours(block) {
            return unsafe { System.realloc(block, layout, size) };
        }
        if class_of(size) == class_of(layout.size()) {
            return block;
        }
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_one_size_that_fits_with_little_waste() {
        let mut previous = class_of(1);
        for size in 1..=LARGEST_BLOCK {
            let (class, rounded) = class_of(size);
            assert!(class < CLASSES && rounded.is_multiple_of(ALIGNMENT));
            assert!((size..size + ALIGNMENT.max(size / CLASSES_PER_DOUBLING + 1)).contains(&rounded));
            assert_eq!(class == previous.0, rounded == previous.1);
            assert!(class >= previous.0);
            previous = (class, rounded);
        }
    }

    /// Each block is full of one byte, so any overlap shows. Threads free each other's blocks.
    #[test]
    fn blocks_keep_their_contents_across_threads() {
        let live = std::sync::Mutex::new(Vec::new());
        let holds = |block: *mut u8, size: usize, byte: u8| unsafe {
            std::slice::from_raw_parts(block, size) == vec![byte; size]
        };
        let churn = |rng: &mut fastrand::Rng| unsafe {
            let size = |rng: &mut fastrand::Rng| {
                let limit = 1 << rng.u32(1..24);
                rng.usize(1..limit)
            };
            let (layout, byte) =
                (Layout::from_size_align(size(rng), 1 << rng.u32(0..7)).unwrap(), rng.u8(1..));
            let block = Heap.alloc_zeroed(layout);
            assert!(block.addr().is_multiple_of(layout.align()) && holds(block, layout.size(), 0));
            block.write_bytes(byte, layout.size());

            let mut live = live.lock().unwrap();
            live.push((block.expose_provenance(), layout, byte));
            if live.len() > 200 {
                let (address, layout, byte) = live.swap_remove(rng.usize(..200));
                drop(live);
                let size = size(rng);
                let moved = Heap.realloc(address as *mut u8, layout, size);
                assert!(holds(moved, size.min(layout.size()), byte));
                Heap.dealloc(moved, Layout::from_size_align(size, layout.align()).unwrap());
            }
        };
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let mut rng = fastrand::Rng::with_seed(seed);
                scope.spawn(move || (0..1500).for_each(|_| churn(&mut rng)));
            }
        });
    }
}
