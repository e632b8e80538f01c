//! Runs a kernel's tasks on rayon's threads, without paying to wake them for each kernel.
//!
//! Waking a thread takes longer than a small matmul, and a second pool would fight burn-flex's for
//! the cores. So rayon's own workers become helpers: they spin for our jobs, serve rayon's in
//! between, and go back to sleep once we have been quiet for a moment. The caller always works too,
//! and never waits for a helper that has not started.

mod job;
mod pieces;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::job::Seat;
pub use self::pieces::Pieces;
use crate::idle;

/// Long enough to bridge the gaps between the layers of a model.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// The number of threads that a kernel called from here runs on.
pub fn threads() -> usize {
    rayon::current_num_threads()
}

pub const LINE: usize = 64;

#[derive(Default)]
#[repr(align(128))]
pub struct OwnLine<T>(pub T);

/// Whether a caller has the helpers. Any other runs its tasks alone.
static TAKEN: OwnLine<AtomicBool> = OwnLine(AtomicBool::new(false));
/// As many as rayon has workers. The first is the caller's.
static SEATS: OwnLine<LazyLock<Vec<OwnLine<Seat>>>> =
    OwnLine(LazyLock::new(|| (0..threads()).map(|_| OwnLine(Seat::default())).collect()));
/// Callers that are running their tasks alone.
static ALONE: OwnLine<AtomicUsize> = OwnLine(AtomicUsize::new(0));
/// How many more jobs go without helpers, because callers were just seen on every core.
static CROWDED: AtomicUsize = AtomicUsize::new(0);
/// Helpers that are at work, or have been sent for.
static HELPERS: AtomicUsize = AtomicUsize::new(0);
/// Those of them that have not arrived.
static WAKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

/// Calls `task` once for each index below `count`.
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    if count == 1 { task(0) } else { share(count, &OwnLine(task).0) }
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
    let seats = &SEATS.0[..threads.min(count)];
    // Waking one worker too many would put a helper on the caller's core, where it might stay.
    for _ in HELPERS.load(Relaxed)..seats.len() - 1 {
        HELPERS.fetch_add(1, Relaxed);
        WAKING.fetch_add(1, Relaxed);
        rayon::spawn(|| {
            WAKING.fetch_sub(1, Relaxed);
            help();
            HELPERS.fetch_sub(1, Relaxed);
        });
    }
    let outcome = job::run(count, task, seats);
    TAKEN.0.store(false, Release);
    outcome.unwrap_or_else(|payload| resume_unwind(payload));
}

fn help() {
    let mut seats = SEATS.0.iter().enumerate().skip(1).filter(|_| !IS_HELPER.get());
    let Some((thread, OwnLine(seat))) = seats.find(|(_, it)| !it.0.is_taken.swap(true, Acquire))
    else {
        return;
    };
    IS_HELPER.set(true);
    let mut idle_since = Instant::now();
    let mut coming = idle::lines(thread);
    while idle_since.elapsed() < SPIN_TIME {
        let has_worked = (0..64).any(|_| {
            if !idle::fetch_some(&mut coming) {
                std::hint::spin_loop();
            }
            seat.serve(thread)
        });
        if has_worked {
            (idle_since, coming) = (Instant::now(), idle::lines(thread));
        } else if WAKING.load(Relaxed) == 0 {
            // Any sooner, this thread would take the call that is meant for a sleeping one.
            rayon::yield_now();
        }
    }
    seat.is_taken.store(false, Release);
    IS_HELPER.set(false);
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
