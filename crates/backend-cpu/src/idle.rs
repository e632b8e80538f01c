//! What a helper does between jobs: it fetches its part of the memory that the next ones will read.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::pool::{self, LINE, OwnLine};
use crate::simd::{Cache, Portable, Simd};

/// Most of a second-level cache.
const MOST_LINES: usize = (768 << 10) / LINE;
/// Few enough that a new job hardly waits.
const LINES_AT_ONCE: usize = 16;

/// The start and end of each stretch, in the order that they will be read. They are only hints, so
/// a torn update does no harm.
static COMING: OwnLine<[[AtomicUsize; 2]; 3]> =
    OwnLine([const { [const { AtomicUsize::new(0) }; 2] }; 3]);

/// Has the helpers fetch these addresses, which need not stay valid, once their next job is done.
pub fn expect(mut stretches: impl Iterator<Item = Range<usize>>) {
    for [start, end] in &COMING.0 {
        let stretch = stretches.next().unwrap_or_default();
        start.store(stretch.start, Relaxed);
        end.store(stretch.end, Relaxed);
    }
}

/// The cache lines in one thread's part of each stretch.
pub fn lines(thread: usize) -> impl Iterator<Item = usize> {
    let part = move |ends: &[AtomicUsize; 2]| {
        let [start, end] = ends.each_ref().map(|it| it.load(Relaxed));
        let len = end.saturating_sub(start) / pool::threads();
        (start + len * thread..start + len * (thread + 1)).step_by(LINE)
    };
    COMING.0.each_ref().map(part).into_iter().flatten().take(MOST_LINES)
}

/// Fetches the next few of `lines`, and says if there were any.
pub fn fetch_some(lines: &mut impl Iterator<Item = usize>) -> bool {
    let fetch = |line| Portable.prefetch(Cache::Second, std::ptr::without_provenance(line));
    lines.take(LINES_AT_ONCE).map(fetch).count() > 0
}
