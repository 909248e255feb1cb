//! The program's allocator. The library uses its caller's.

use super::exit::fail_at_once;
use std::alloc::{GlobalAlloc, Layout};

static INNER: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// For `#[global_allocator]`. When memory runs out, it ends the link with a message instead of a signal.
pub struct Heap;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Hands the heap's free pages back to the system. Each thread of the pool has a heap of its own.
pub fn release_free_pages() {
    rayon::broadcast(|_| mi_collect(true));
}

#[inline]
fn or_fail(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        fail_at_once(format_args!(
            "out of memory, asking for {size} bytes; raise the limit on memory, or try --threads=1"
        ));
    }
    block
}

// SAFETY: every call goes to another allocator, with the same arguments.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_fail(unsafe { INNER.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_fail(unsafe { INNER.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        or_fail(unsafe { INNER.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { INNER.dealloc(block, layout) }
    }
}
