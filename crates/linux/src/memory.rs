//! Gives freed memory back to the kernel, which glibc does by itself only at the end of its heap.

use std::time::{Duration, Instant};

const SHORTEST_REST: Duration = Duration::from_secs(5);
/// A large heap takes longer to go through, and so has it done less often.
const REST_FACTOR: u32 = 1000;

pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Keeps a daemon from staying as large as it was at its busiest.
#[derive(Debug, Default)]
pub struct Trimmer {
    rests_until: Option<Instant>,
}

impl Trimmer {
    pub fn trim_if_due(&mut self) {
        let began = Instant::now();
        if self.rests_until.is_none_or(|due| began >= due) {
            release_freed();
            self.rests_until = Some(began + SHORTEST_REST.max(REST_FACTOR * began.elapsed()));
        }
    }
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    /// The largest that any machine has.
    const PAGE_BYTES: usize = 1 << 16;

    #[test]
    fn a_hole_in_the_heap_goes_back_to_the_kernel() {
        // Each is too small for a mapping of its own.
        let mut blocks = Vec::from_iter((0..16).map(|_| vec![1u8; PAGE_BYTES]));
        blocks.sort_by_key(|block| block.as_ptr());
        let page = blocks[7].as_ptr().addr().next_multiple_of(PAGE_BYTES);
        let is_resident = || {
            let mut flags = 0;
            // SAFETY: this reads no memory, and writes one byte for the one page.
            let outcome = unsafe { libc::mincore(page as _, 1, &mut flags) };
            outcome == 0 && flags & 1 == 1
        };
        blocks.drain(4..12);
        assert!(is_resident());
        Trimmer::default().trim_if_due();
        assert!(!is_resident());
    }
}
