//! The tile of a convolution in which each channel has its own kernel. Its sums are a few terms
//! long, so it runs in f32, with a channel in each lane.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};
use qtensor_core::Params;

use super::band::Band;
use super::block::{Block, load_panels};
use super::float::Line;
use super::product::Workspace;
use super::rounding::{self, CHUNK};
use super::rows::Piece;
use super::sweep::{TileKernel, sweep, unrolled};
use crate::simd::{LANES, Simd};

/// What every task of a depthwise convolution reads.
#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    /// A row of channels for each tap.
    pub weights: &'a [f32],
    pub channels: usize,
    /// The rounding of each image, if they are rounded.
    pub params: Option<&'a [Params]>,
}

impl Depthwise<'_> {
    /// Writes the pixels of `band`, in these panels of channels.
    #[inline(always)]
    pub fn run<S: Simd>(
        self,
        s: S,
        band: &Band<'_>,
        panels: Range<usize>,
        block: &Block<'_>,
        Workspace { rows, slab, .. }: &mut Workspace,
    ) {
        // The tile loads whole vectors, and the last may spill over.
        slab.resize(slab.len().max(band.len().div_ceil(CHUNK) + 1), Line::zeroed());
        let values: &mut [f32] = cast_slice_mut(slab);
        band.each_line(
            #[inline(always)]
            |line| {
                line.pad(values, 0.0);
                let dest = &mut values[line.start()..][..line.values.len()];
                let Some(params) = self.params.map(|all| all[line.image]) else {
                    return dest.copy_from_slice(line.values);
                };
                rows.bytes.resize(rows.bytes.len().max(dest.len() + CHUNK), 0);
                rounding::saturating(s, line.values, params, &mut rows.bytes);
                Piece::new(params).values(&rows.bytes, dest);
            },
        );
        rows.starts.clear();
        band.patch_starts(|_, starts| rows.starts.extend(starts));
        rows.offsets.clear();
        rows.offsets.extend((0..self.weights.len() / self.channels).map(|tap| band.offset(tap)));
        let (starts, offsets) = (&rows.starts[..], &rows.offsets[..]);
        sweep(s, &Taps { layer: self, values, starts, offsets, block }, starts.len(), panels);
    }
}

struct Taps<'a> {
    layer: Depthwise<'a>,
    values: &'a [f32],
    /// Where each patch starts in `values`.
    starts: &'a [usize],
    /// The distance of each tap from there.
    offsets: &'a [usize],
    block: &'a Block<'a>,
}

impl TileKernel for Taps<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const P: usize>(&self, s: S, row: usize, panel: usize) {
        let Self { layer, values, starts, offsets, block } = *self;
        let (columns, result) = (block.span::<P>(panel), block.tile::<P>(row, R, panel));
        result.prefetch(s);
        let (starts, mut sums) = (&starts[row..][..R], [block.bias::<S, P>(s, panel); R]);
        for (offset, weights) in offsets.iter().zip(layer.weights.chunks(layer.channels)) {
            let weights = load_panels::<S, P>(s, &weights[columns.clone()]);
            unrolled!(r < R, {
                let pixel = &values[starts[r] + offset + columns.start..][..P * LANES];
                let pixel = load_panels::<S, P>(s, pixel);
                unrolled!(p < P, sums[r][p] = s.mul_add(pixel[p], weights[p], sums[r][p]));
            });
        }
        unrolled!(r < R, result.store(s, r, sums[r]));
        // SAFETY: the tile has just been stored.
        unsafe { block.finish::<S, P>(s, row..row + R, panel) };
    }
}
