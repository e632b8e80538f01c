//! How element-wise work is cut into tasks.

use std::ops::Range;

use super::threads;

/// A range of elements, cut into tasks that are worth sharing.
#[derive(Clone, Copy)]
pub struct Pieces {
    len: usize,
    size: usize,
}

impl Pieces {
    /// Below this many elements, handing a piece to another core costs more than it saves.
    const LEAST: usize = 8192;
    const PER_THREAD: usize = 2;

    /// Cuts `0..len` at multiples of `unit`.
    pub fn new(len: usize, unit: usize) -> Self {
        let count = match len / Self::LEAST {
            0 | 1 => 1,
            most => {
                let threads = threads();
                if most < threads * Self::PER_THREAD {
                    most.min(threads)
                } else {
                    threads * Self::PER_THREAD
                }
            }
        };
        Self { len, size: len.div_ceil(count).max(1).next_multiple_of(unit.max(1)) }
    }

    pub fn count(self) -> usize {
        self.len.div_ceil(self.size)
    }

    pub fn get(self, index: usize) -> Range<usize> {
        index * self.size..self.len.min((index + 1) * self.size)
    }
}
