//! Runs a kernel's tasks on rayon's threads, without paying to wake them for each kernel.
//!
//! Waking a thread takes longer than a small matmul, and a second pool would fight burn-flex's for
//! the cores. So rayon's own workers become helpers: they spin for our jobs, serve rayon's in
//! between, and go back to sleep once we have been quiet for a moment. The caller always works too,
//! and never waits for a helper that has not started.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use smallvec::SmallVec;

use crate::idle;

/// Long enough to bridge the gaps between the layers of a model.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// The number of threads that a kernel called from here runs on.
pub fn threads() -> usize {
    rayon::current_num_threads()
}

#[repr(align(128))]
pub struct OwnLine<T>(pub T);

/// Whether a caller has the helpers. Any other runs its tasks alone.
static TAKEN: OwnLine<AtomicBool> = OwnLine(AtomicBool::new(false));
/// A count of the jobs so far, and the current one.
static BOARD: OwnLine<(AtomicUsize, AtomicPtr<()>)> =
    OwnLine((AtomicUsize::new(0), AtomicPtr::new(std::ptr::null_mut())));
/// Helpers that may be looking at the current job.
static INSIDE: OwnLine<AtomicUsize> = OwnLine(AtomicUsize::new(0));
/// Callers that are running their tasks alone.
static ALONE: OwnLine<AtomicUsize> = OwnLine(AtomicUsize::new(0));
/// How many more jobs go without helpers, because callers were just seen on every core.
static CROWDED: AtomicUsize = AtomicUsize::new(0);
static SPINNING: AtomicUsize = AtomicUsize::new(0);
static WAKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// Each thread's next task and the end of its share. A thread starts on the same share every
    /// time, whose data its cache may still hold, and then takes from the others.
    shares: SmallVec<[OwnLine<(AtomicUsize, usize)>; 4]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn work(&self, thread: usize) {
        let (before, from) = self.shares.split_at(thread % self.shares.len());
        let outcome = run_tasks(|| {
            for OwnLine((next, end)) in from.iter().chain(before) {
                while next.load(Relaxed) < *end {
                    let index = next.fetch_add(1, Relaxed);
                    if index < *end {
                        (self.task)(index);
                    }
                }
            }
        });
        if let (Err(payload), Ok(mut panic)) = (outcome, self.panic.lock()) {
            *panic = Some(payload);
        }
    }
}

/// Calls `task` once for each index below `count`.
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    if count == 1 { task(0) } else { share(count, &task) }
}

/// Calls `task` once for each item.
pub fn for_each_item<T>(items: impl ExactSizeIterator<Item = T> + Send, task: impl Fn(T) + Sync) {
    let (count, items) = (items.len(), Mutex::new(items));
    for_each(count, |_| {
        let item = items.lock().ok().and_then(|mut items| items.next());
        item.into_iter().for_each(&task);
    });
}

/// Whether a helper would only take a core from another caller.
fn is_crowded(threads: usize) -> bool {
    /// Enough to bridge the other callers' gaps between kernels.
    const JOBS: usize = 32;
    if ALONE.0.load(Relaxed) + 1 >= threads {
        CROWDED.store(JOBS, Relaxed);
    }
    CROWDED.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}

/// Runs `tasks`, in which any further job stays on this thread.
fn run_tasks(tasks: impl FnOnce()) -> std::thread::Result<()> {
    let before = IS_WORKING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(tasks));
    IS_WORKING.set(before);
    outcome
}

fn share(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = threads();
    if threads > 1 && rayon::current_thread_index().is_some() && !IS_HELPER.get() {
        // The caller is inside a pool of its own choice, whose threads are the ones to use.
        return (0..count).into_par_iter().for_each(task);
    }
    if threads == 1 || count == 0 || IS_WORKING.get() {
        return (0..count).for_each(task);
    }
    if is_crowded(threads) || TAKEN.0.swap(true, Acquire) {
        ALONE.0.fetch_add(1, Relaxed);
        let outcome = run_tasks(|| (0..count).for_each(task));
        ALONE.0.fetch_sub(1, Relaxed);
        return outcome.unwrap_or_else(|payload| resume_unwind(payload));
    }
    let edge = |thread: usize| (count * thread).div_ceil(threads);
    let shares = (0..threads).map(|thread| OwnLine((edge(thread).into(), edge(thread + 1))));
    let job = Job { task, shares: shares.collect(), panic: Mutex::new(None) };

    let (jobs, current) = &BOARD.0;
    current.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    jobs.fetch_add(1, Release);
    if SPINNING.load(Relaxed) < threads - 1 && WAKING.load(Relaxed) == 0 {
        WAKING.store(threads, Relaxed);
        rayon::spawn_broadcast(|context| help(context.index()));
    }
    job.work(0);
    current.store(std::ptr::null_mut(), SeqCst);
    let mut spins = 0u32;
    while INSIDE.0.load(SeqCst) != 0 {
        spins = spins.saturating_add(1);
        // A helper that takes this long may be waiting for our core.
        if spins > 1 << 12 { std::thread::yield_now() } else { std::hint::spin_loop() }
    }
    TAKEN.0.store(false, Release);
    if let Ok(Some(payload)) = job.panic.into_inner() {
        resume_unwind(payload);
    }
}

fn help(thread: usize) {
    // The caller stands in for worker 0.
    let joins = thread != 0 && !IS_HELPER.replace(true);
    SPINNING.fetch_add(joins.into(), Relaxed);
    WAKING.fetch_sub(1, Relaxed);
    if !joins {
        return;
    }
    let (jobs, current) = &BOARD.0;
    let mut seen = 0;
    let mut idle_since = Instant::now();
    let mut coming = idle::lines(thread);
    while idle_since.elapsed() < SPIN_TIME {
        let news = (0..64).find_map(|_| {
            if !idle::fetch_some(&mut coming) {
                std::hint::spin_loop();
            }
            Some(jobs.load(Acquire)).filter(|&latest| latest != seen)
        });
        let Some(latest) = news else {
            rayon::yield_now();
            continue;
        };
        seen = latest;
        INSIDE.0.fetch_add(1, SeqCst);
        // SAFETY: the owner clears the pointer and then waits for `INSIDE` to be 0 before its job
        // ends, so a job seen after our increment outlives our decrement.
        if let Some(job) = unsafe { current.load(SeqCst).cast::<Job<'_>>().as_ref() } {
            job.work(thread);
        }
        INSIDE.0.fetch_sub(1, SeqCst);
        idle_since = Instant::now();
        coming = idle::lines(thread);
    }
    SPINNING.fetch_sub(1, Relaxed);
    IS_HELPER.set(false);
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_callers_each_run_every_task_once() {
        std::thread::scope(|scope| {
            for caller in 0..4 {
                scope.spawn(move || {
                    for count in (0..2000).map(|round| (round + caller) % 37) {
                        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                        for_each(count, |index| {
                            for_each(2, |_| _ = runs[index].fetch_add(1, Relaxed));
                        });
                        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 2));
                    }
                });
            }
        });
    }

    #[test]
    fn a_panic_in_any_task_reaches_the_caller() {
        for bad in 0..64 {
            let outcome =
                catch_unwind(|| for_each(64, |index| assert!(index != bad, "task {bad}")));
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&format!("task {bad}")));
        }
    }
}
