//! A model multiplies by its weights in the same order every time. So each packed matrix remembers
//! the one that came next, and idle threads fetch it while the caller runs the ops in between.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::packed::Packed;
use crate::idle;

#[derive(Default)]
pub struct Successor(Mutex<Weak<Packed>>);

thread_local! {
    static LAST: RefCell<Weak<Packed>> = const { RefCell::new(Weak::new()) };
}

impl Successor {
    fn get(&self) -> Option<Arc<Packed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).upgrade()
    }
}

/// Notes that this thread is about to multiply by `matrix`.
pub fn announce(matrix: &Arc<Packed>) {
    if let Some(last) = LAST.replace(Arc::downgrade(matrix)).upgrade() {
        *last.successor.0.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(matrix);
    }
    let coming = std::iter::successors(matrix.successor.0.get(), |it| it.successor.0.get());
    idle::expect(coming.take_while(|it| !Arc::ptr_eq(it, matrix)).map(|it| it.addresses()));
}
