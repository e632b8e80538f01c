//! Result buffers that many threads fill, without a pass to zero them first.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::{Values, pool};

/// A slice that can only be written, and only with values.
pub struct Dest<'a, T>(&'a mut [MaybeUninit<T>]);

impl<'a, T: Copy> Dest<'a, T> {
    #[inline(always)]
    pub fn new(slice: &'a mut [T]) -> Self {
        // SAFETY: the layouts are equal, and a `Dest` never writes an uninitialized value.
        Self(unsafe { &mut *(std::ptr::from_mut(slice) as *mut [MaybeUninit<T>]) })
    }

    #[inline(always)]
    pub fn uninit(slice: &'a mut [MaybeUninit<T>]) -> Self {
        Self(slice)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn part(&mut self, range: Range<usize>) -> Dest<'_, T> {
        Dest(&mut self.0[range])
    }

    #[inline(always)]
    pub fn copy_from(&mut self, values: &[T]) {
        self.0.write_copy_of_slice(values);
    }

    #[inline(always)]
    pub fn fill_with(&mut self, mut value: impl FnMut(usize) -> T) {
        for (index, slot) in self.0.iter_mut().enumerate() {
            slot.write(value(index));
        }
    }

    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// A result under construction, of which each thread writes its own parts.
#[derive(Clone, Copy)]
pub struct Output<'a, T> {
    start: *mut T,
    len: usize,
    buffer: PhantomData<&'a mut [T]>,
}

// SAFETY: the callers of `dest` promise that no two threads touch the same slot.
unsafe impl<T: Send> Sync for Output<'_, T> {}

impl<'a, T: Copy + bytemuck::Zeroable> Output<'a, T> {
    pub fn new(buffer: &'a mut [T]) -> Self {
        Self { start: buffer.as_mut_ptr(), len: buffer.len(), buffer: PhantomData }
    }

    /// Builds a vector of `len` values.
    ///
    /// # Safety
    /// `fill` must write every slot.
    pub unsafe fn build(len: usize, fill: impl FnOnce(Output<'_, T>)) -> Values<T> {
        let mut buffer = Values::with_room(len);
        let block = &mut buffer.block;
        fill(Output {
            start: block.spare_capacity_mut()[..len].as_mut_ptr().cast(),
            len,
            buffer: PhantomData,
        });
        // SAFETY: the caller promises that all `len` slots are written.
        unsafe { block.set_len(block.len() + len) };
        buffer
    }

    /// Where some slots start, once they are known to be in bounds.
    #[inline(always)]
    pub fn address(self, slots: Range<usize>) -> *mut T {
        assert!(slots.start <= slots.end && slots.end <= self.len);
        self.start.wrapping_add(slots.start)
    }

    /// # Safety
    /// Nothing else may use these slots while the result lives.
    #[inline(always)]
    pub unsafe fn dest(self, start: usize, len: usize) -> Dest<'a, T> {
        assert!(start + len <= self.len);
        // SAFETY: the range is in bounds, and the caller has it alone.
        Dest(unsafe { std::slice::from_raw_parts_mut(self.start.add(start).cast(), len) })
    }
}

/// Builds a vector of `len` values on all threads, in pieces that are multiples of `unit`.
///
/// # Safety
/// `fill` must write all of the destination that it is given.
pub unsafe fn build_in_pieces<T: Copy + Send + bytemuck::Zeroable>(
    len: usize,
    unit: usize,
    fill: impl Fn(Range<usize>, Dest<'_, T>) + Sync,
) -> Values<T> {
    let pieces = pool::Pieces::new(len, unit);
    // SAFETY: the pieces are disjoint and cover the vector, and the caller fills each.
    unsafe {
        Output::build(len, |output| {
            pool::for_each(pieces.count(), move |index| {
                let piece = pieces.get(index);
                fill(piece.clone(), output.dest(piece.start, piece.len()));
            });
        })
    }
}
