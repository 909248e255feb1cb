//! Every phase of a large link finds each object gone from the processor's caches. Asking for all
//! of an object's tables at once makes their misses overlap, where reading them would wait for each.

const CACHE_LINE_BYTES: usize = 64;
/// Beyond this, the hardware's own prefetcher has caught on.
const MOST_BYTES: usize = 4096;

#[inline(always)]
pub fn prefetch<T: ?Sized>(data: &T) {
    let start = std::ptr::from_ref(data).cast::<u8>();
    let skew = start.addr() % CACHE_LINE_BYTES;
    for offset in (0..skew + size_of_val(data).min(MOST_BYTES)).step_by(CACHE_LINE_BYTES) {
        prefetch_line(start.wrapping_sub(skew).wrapping_add(offset));
    }
}

#[inline(always)]
fn prefetch_line(address: *const u8) {
    // SAFETY: a prefetch is only a hint, and is valid for any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
