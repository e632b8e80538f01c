//! How `save` and `load` reach a [`Weight`] inside any module.
//!
//! burn's visitors are only shown tensors, which say nothing of schemes or ties. So while ours are
//! at work, a weight leaves itself in this thread's slot, and enters a module of a special type.

use std::cell::RefCell;

use crate::Weight;

/// The container type that says that a weight is in the slot.
pub const SIGNAL: &str = "qtensor:Weight";

thread_local! {
    /// `None` unless one of our visitors is at work.
    static SLOT: RefCell<Option<Option<Weight>>> = const { RefCell::new(None) };
}

/// Runs `walk`, during which weights are handed over whole.
pub fn during<T>(walk: impl FnOnce() -> T) -> T {
    struct Restore(Option<Option<Weight>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SLOT.set(self.0.take());
        }
    }
    let _restore = Restore(SLOT.replace(Some(None)));
    walk()
}

pub fn is_wanted() -> bool {
    SLOT.with_borrow(Option::is_some)
}

pub fn put(weight: Weight) {
    SLOT.set(Some(Some(weight)));
}

pub fn take() -> Weight {
    SLOT.replace(Some(None)).flatten().expect("a weight is put before it is taken")
}
