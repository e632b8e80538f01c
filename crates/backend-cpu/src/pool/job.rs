//! How a job passes from its caller to the helpers.
//!
//! A cache line takes 50 to 250 ns to pass between cores, and a small job is a few microseconds. So
//! all that a helper and the caller tell each other is in one line, and a task should own what it
//! reads (`move`): a helper fetches the whole closure at once, but follows references one by one.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use super::{LINE, OwnLine, run_tasks};
use crate::simd::{Cache, Portable, Simd};

/// One thread's place at a job.
#[derive(Default)]
pub struct Seat {
    /// Whether it has a helper.
    pub is_taken: AtomicBool,
    /// Null, a [`Job`] on offer, or [`BUSY`] once the helper has taken it.
    job: AtomicPtr<()>,
    /// The next task of this thread's share.
    next: AtomicUsize,
    /// The addresses of the job's closure.
    closure: [AtomicUsize; 2],
}

const BUSY: *mut () = std::ptr::dangling_mut();

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    seats: &'a [OwnLine<Seat>],
    outcome: Mutex<std::thread::Result<()>>,
}

impl Job<'_> {
    /// Where a thread's share of the tasks starts. It is the same for every job of this size, so
    /// that thread's cache may still hold their data.
    fn edge(&self, thread: usize) -> usize {
        (self.count * thread).div_ceil(self.seats.len())
    }

    /// Works through one thread's share, and then takes from the others.
    fn work(&self, thread: usize) {
        let outcome = run_tasks(|| {
            // The first task is never on offer, which often saves a helper a look at the caller's seat.
            if thread == 0 {
                (self.task)(0);
            }
            for owner in (thread..self.seats.len()).chain(0..thread) {
                let (next, end) = (&self.seats[owner].0.next, self.edge(owner + 1));
                while end > 1 && next.load(Relaxed) < end {
                    let index = next.fetch_add(1, Relaxed);
                    if index < end {
                        (self.task)(index);
                    }
                }
            }
        });
        if outcome.is_err()
            && let Ok(mut all) = self.outcome.lock()
        {
            *all = outcome;
        }
    }
}

/// Runs `count` tasks, of which there are no fewer than seats, on this thread and on any helpers in
/// those seats. The first seat is the caller's, and no other caller may use any.
pub fn run(
    count: usize,
    task: &(dyn Fn(usize) + Sync),
    seats: &[OwnLine<Seat>],
) -> std::thread::Result<()> {
    let job = OwnLine(Job { task, count, seats, outcome: Mutex::new(Ok(())) });
    let start = std::ptr::from_ref(task).addr();
    for (thread, OwnLine(seat)) in seats.iter().enumerate() {
        seat.next.store(job.0.edge(thread).max(1), Relaxed);
        seat.closure[0].store(start, Relaxed);
        seat.closure[1].store(start + size_of_val(task), Relaxed);
    }
    let offer = std::ptr::from_ref(&job.0).cast_mut().cast();
    seats[1..].iter().for_each(|OwnLine(seat)| seat.job.store(offer, Release));
    job.0.work(0);
    seats[1..].iter().for_each(|OwnLine(seat)| seat.withdraw());
    job.0.outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
}

impl Seat {
    /// Takes back the job, or else waits until the helper is done with it.
    fn withdraw(&self) {
        for spins in 0u64.. {
            match self.job.load(Acquire) {
                job if job.is_null() => return,
                // A helper that takes this long may be waiting for our core.
                job if job == BUSY && spins > 1 << 12 => std::thread::yield_now(),
                job if job == BUSY => std::hint::spin_loop(),
                job => _ = self.job.compare_exchange(job, std::ptr::null_mut(), Relaxed, Relaxed),
            }
        }
    }

    /// Works on the job that is on offer, and says if there was one.
    pub fn serve(&self, thread: usize) -> bool {
        let job = self.job.load(Relaxed);
        if job.is_null() {
            return false;
        }
        let [start, end] = self.closure.each_ref().map(|it| it.load(Relaxed));
        // The ends may be read as they change, so the stretch needs a limit.
        for line in (start..end).step_by(LINE).take(32).chain([job.addr()]) {
            Portable.prefetch(Cache::First, std::ptr::without_provenance(line));
        }
        if let Ok(job) = self.job.compare_exchange(job, BUSY, Acquire, Relaxed) {
            // SAFETY: the caller's job outlives its `withdraw`, which waits while this seat is busy.
            unsafe { &*job.cast::<Job<'_>>() }.work(thread);
            self.job.store(std::ptr::null_mut(), Release);
        }
        true
    }
}
