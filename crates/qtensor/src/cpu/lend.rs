//! Lends a kernel's result to burn as `Bytes`, so that its memory comes back when burn drops it.
#![allow(
    unsafe_code,
    reason = "burn's way to wrap memory is an unsafe trait method and constructor"
)]

use std::mem::MaybeUninit;

use burn_backend::{AllocationProperty, Bytes};
use burn_std::AllocationController;
use qtensor_backend_cpu::Values;

struct Lent(Values<f32>);

impl AllocationController for Lent {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self) -> &[MaybeUninit<u8>] {
        self.0.raw_bytes()
    }

    unsafe fn memory_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the caller writes only initialized bytes.
        unsafe { self.0.raw_bytes_mut() }
    }
}

pub(super) fn lend(values: Values<f32>) -> Bytes {
    let len = size_of_val(&*values);
    // SAFETY: all `len` bytes are initialized.
    unsafe { Bytes::from_controller(Box::new(Lent(values)), len) }
}
