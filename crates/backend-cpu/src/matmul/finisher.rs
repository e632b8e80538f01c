//! Adds the residual to each tile of a convolution and rectifies it while it is in the nearest cache,
//! and measures it for the next convolution. That saves two passes over the result, and two jobs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use bytemuck::cast;
use qtensor_core::Extent;

use super::block::{Block, load_panels};
use super::sweep::unrolled;
use crate::Finish;
use crate::simd::{Cache, LANES, Simd};

/// The [`Extent`] of an image, which several threads widen.
pub struct SharedExtent {
    low: AtomicU32,
    high: AtomicI32,
}

impl SharedExtent {
    pub fn new() -> Self {
        Self { low: Extent::ZERO.low.into(), high: Extent::ZERO.high.into() }
    }

    pub fn into_inner(self) -> Extent {
        Extent { low: self.low.into_inner(), high: self.high.into_inner() }
    }
}

#[derive(Clone, Copy)]
pub struct Finisher<'a> {
    residual: Option<&'a [f32]>,
    floor: f32,
    /// The slots of one image.
    image_len: usize,
    extents: &'a [SharedExtent],
}

impl<'a> Finisher<'a> {
    /// For a result of `len` values, with an extent for each image. The affine part is the caller's.
    pub fn new(finish: Finish<'a>, len: usize, extents: &'a [SharedExtent]) -> Option<Self> {
        assert!(finish.residual.is_none_or(|it| it.len() == len));
        (!finish.is_empty()).then(|| Self {
            residual: finish.residual,
            floor: finish.floor(),
            image_len: len / extents.len(),
            extents,
        })
    }

    /// Finishes these rows of `block`, in `P` panels from `panel` on.
    ///
    /// # Safety
    /// They must have been stored.
    #[inline(always)]
    pub unsafe fn tile<S: Simd, const P: usize>(
        &self,
        s: S,
        block: &Block<'_>,
        rows: Range<usize>,
        panel: usize,
    ) {
        let (floor, width) = (s.splat(self.floor), block.span::<P>(panel).len());
        let result = block.tile::<P>(rows.start, rows.len(), panel);
        let mut slot = block.slot(rows.start, panel);
        let mut ends = [s.splat_i(Extent::ZERO.low.cast_signed()), s.splat_i(Extent::ZERO.high)];
        let (none, mut image) = (ends, slot / self.image_len);
        for row in 0..rows.len() {
            if slot >= (image + 1) * self.image_len {
                self.widen(s, image, ends);
                (image, ends) = (image + 1, none);
            }
            // SAFETY: the caller says that the row is stored.
            let mut values = unsafe { result.load(s, row) };
            if let Some(all) = self.residual {
                let residual = load_panels::<S, P>(s, &all[slot..][..width]);
                // The next tile's part arrives while that tile is multiplied.
                let next = all.as_ptr().wrapping_add(slot + rows.len() * result.pitch);
                unrolled!(p < P, {
                    values[p] = s.add(values[p], residual[p]);
                    s.prefetch(Cache::First, next.wrapping_add(p * LANES).cast());
                });
            }
            unrolled!(p < P, values[p] = s.max(floor, values[p]));
            result.store(s, row, values);
            // Lanes past the last column hold zeros, which every extent has.
            unrolled!(p < P, {
                ends = [s.max_u(ends[0], cast(values[p])), s.max_i(ends[1], cast(values[p]))];
            });
            slot += result.pitch;
        }
        self.widen(s, image, ends);
    }

    #[inline(always)]
    fn widen<S: Simd>(&self, s: S, image: usize, [lows, highs]: [S::I; 2]) {
        let SharedExtent { low, high } = &self.extents[image];
        // Few tiles set a record, and only reading leaves the line in every core's cache.
        let (old_low, old_high) = (low.load(Relaxed), high.load(Relaxed));
        let lows: [u32; LANES] = cast(s.max_u(lows, s.splat_i(old_low.cast_signed())));
        let highs: [i32; LANES] = cast(s.max_i(highs, s.splat_i(old_high)));
        if lows != [old_low; LANES] || highs != [old_high; LANES] {
            low.fetch_max(lows.into_iter().fold(old_low, u32::max), Relaxed);
            high.fetch_max(highs.into_iter().fold(old_high, i32::max), Relaxed);
        }
    }
}
