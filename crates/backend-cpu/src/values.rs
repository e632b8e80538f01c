//! The memory of a kernel's result.
//!
//! Floats start on a cache line, so that no vector store straddles two. Large blocks are kept for
//! the next result of like size: the allocator would hand them back to the system, and a model
//! would then spend as long on page faults as on arithmetic.

use std::any::Any;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::pool::LINE;

/// Allocators reuse smaller blocks well enough.
const LEAST_KEPT: usize = (256 << 10) / size_of::<f32>();
const MOST_KEPT: usize = (128 << 20) / size_of::<f32>();
const MOST_BLOCKS: usize = 16;

/// Spare blocks, the oldest first.
static SPARE: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());

fn spare() -> MutexGuard<'static, Vec<Vec<f32>>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees the blocks, at most 128 MiB, that were kept for later results.
pub fn release_memory() {
    spare().clear();
}

/// A result's elements.
#[derive(Debug)]
pub struct Values<T: 'static> {
    pub(crate) block: Vec<T>,
    start: usize,
}

impl<T: bytemuck::Zeroable + Copy> Values<T> {
    /// No elements yet, and room for `len` after the end of `block`.
    pub(crate) fn with_room(len: usize) -> Self {
        let mut block = Vec::new();
        let mut start = 0;
        if let Some(floats) = (&mut block as &mut dyn Any).downcast_mut::<Vec<f32>>() {
            let needed = len + LINE / size_of::<f32>();
            if needed >= LEAST_KEPT {
                let mut spare = spare();
                let fits = spare
                    .iter()
                    .rposition(|it| (needed..=needed + needed / 4).contains(&it.capacity()));
                *floats = fits.map(|index| spare.remove(index)).unwrap_or_default();
            }
            floats.reserve_exact(needed);
            start = floats.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>();
        }
        block.reserve_exact(start + len);
        block.resize(start, T::zeroed());
        Self { block, start }
    }

    /// The block that holds the elements, and where they start in it.
    pub fn into_block(mut self) -> (Vec<T>, usize) {
        (std::mem::take(&mut self.block), self.start)
    }

    /// The elements alone.
    pub fn into_vec(self) -> Vec<T> {
        let (mut block, start) = self.into_block();
        block.drain(..start);
        block
    }
}

/// For lending a result to a framework, whose allocations are bytes.
#[allow(unsafe_code)]
impl Values<f32> {
    /// The memory of the values.
    pub fn raw_bytes(&self) -> &[MaybeUninit<u8>] {
        // SAFETY: these are the bytes of the floats.
        unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), size_of_val(&**self)) }
    }

    /// The memory of the values.
    ///
    /// # Safety
    /// Only initialized bytes may be written to it.
    pub unsafe fn raw_bytes_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        let len = size_of_val(&**self);
        // SAFETY: these are the bytes of the floats, and any initialized ones make a float.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), len) }
    }
}

impl<T> From<Vec<T>> for Values<T> {
    fn from(block: Vec<T>) -> Self {
        Self { block, start: 0 }
    }
}

impl<T> std::ops::Deref for Values<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.block[self.start..]
    }
}

impl<T> std::ops::DerefMut for Values<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.block[self.start..]
    }
}

impl<T> Drop for Values<T> {
    fn drop(&mut self) {
        if let Some(block) = (&mut self.block as &mut dyn Any).downcast_mut::<Vec<f32>>()
            && (LEAST_KEPT..=MOST_KEPT).contains(&block.capacity())
        {
            block.clear();
            let mut spare = spare();
            spare.push(std::mem::take(block));
            while spare.len() > MOST_BLOCKS
                || spare.iter().map(Vec::capacity).sum::<usize>() > MOST_KEPT
            {
                spare.remove(0);
            }
        }
    }
}
