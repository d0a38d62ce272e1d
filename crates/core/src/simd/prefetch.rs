//! Software prefetching.

pub(crate) const CACHE_LINE_BYTES: usize = 64;
/// After this many cache lines, the hardware prefetcher continues by itself.
const MAX_PREFETCHED_CACHE_LINES: usize = 16;

/// The start of a span that a kernel will read soon. It may be out of bounds.
#[derive(Clone, Copy)]
pub(crate) struct PrefetchAddress {
    pub address: usize,
    pub bytes_per_entry: usize,
}

impl PrefetchAddress {
    /// Prefetches the start of a span of `len` entries.
    pub fn prefetch_span(self, len: usize) {
        let indices = (0..len).step_by(CACHE_LINE_BYTES / self.bytes_per_entry);
        indices.take(MAX_PREFETCHED_CACHE_LINES).for_each(|index| self.prefetch_entry(index));
    }

    #[inline(always)]
    pub fn prefetch_entry(self, index: usize) {
        prefetch_address(self.address.wrapping_add(index * self.bytes_per_entry));
    }
}

#[inline(always)]
pub(crate) fn prefetch_address(address: usize) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 CPU has this instruction, and it faults on no address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) }
        }
        _ => {
            let _ = address;
        }
    }
}
