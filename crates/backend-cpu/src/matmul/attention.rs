//! Attention, one head at a time, so that its scores never leave the cache.
#![allow(unsafe_code)]

use qtensor_core::{Operand, View};

use super::block::Block;
use super::float::{self, Columns, FloatRows};
use super::product::{WORKSPACE, Workspace, threads_for};
use crate::isa::dispatch;
use crate::output::{Dest, Output};
use crate::simd::{LANES, Simd, vectors};
use crate::tile::{Scratch, Tile};
use crate::{Isa, Values, normalize, pool};

/// The scores that a thread holds at once, which fill a quarter of a second-level cache.
const MOST_SCORES: usize = 1 << 16;

/// Bytes that are nonzero where a score is replaced, and the value that replaces it.
pub type Mask<'a> = (View<&'a [i8]>, f32);

/// `softmax(masked(queries @ keys * factor)) @ values`. All are of rank 4, with the same first two
/// axes, and none is empty. The result's axes are the batch, the query, the head and the value.
pub fn attention(
    queries: View<&[f32]>,
    keys: View<&[f32]>,
    values: View<&[f32]>,
    factor: f32,
    masks: &[Mask<'_>],
) -> Values<f32> {
    let [batch, heads, rows, depth] = [0, 1, 2, 3].map(|axis| queries.layout.axes[axis].len);
    let (count, width, isa) = (keys.layout.inner().len, values.layout.inner().len, Isa::current());
    let threads = threads_for(batch * heads * rows.max(4) * count, depth + width);
    let bands =
        rows.div_ceil((MOST_SCORES / count).max(6)).max(threads.div_ceil(batch * heads)).min(rows);
    let pieces = batch * heads * bands;
    let tasks = if threads == 1 { 1 } else { pieces.min(4 * threads) };
    let piece =
        move |output: Output<'_, f32>,
              piece: usize,
              Workspace { floats, scores, shares, slab, .. }: &mut Workspace| {
            let (matrix, band) = (piece / bands, piece % bands);
            let range = rows * band / bands..rows * (band + 1) / bands;
            let side = |view: &View<_>| {
                Operand::Float(View { buffer: view.buffer, layout: view.layout.matrix(matrix) })
            };
            let (queries, keys, values) = (side(&queries), side(&keys), side(&values));
            let queries = FloatRows::of(isa, &queries, range.clone(), depth, floats);
            // Each row of scores starts a new vector.
            let pitch = count.next_multiple_of(LANES);
            scores.resize(scores.len().max((range.len() + 1) * pitch), 0.0);
            shares.resize(range.len(), 0.0);
            let aligned = scores.as_ptr().align_offset(64).min(pitch);
            let scores = &mut scores[aligned..][..range.len() * pitch];
            let start = ((matrix / heads * rows + range.start) * heads + matrix % heads) * width;
            // SAFETY: the scores are this thread's own.
            let block = unsafe { Block::new(Output::new(scores), 0, count, pitch) };
            float::multiply(isa, queries, &Columns::Other(&keys), 0..pitch / LANES, &block, slab);
            dispatch!(isa, |s| {
                let mut unscaled = factor;
                if !masks.is_empty() || factor.is_sign_negative() || !factor.is_normal() {
                    for (row, scores) in range.clone().zip(scores.chunks_mut(pitch)) {
                        scale_and_mask(s, &mut scores[..count], factor, masks, matrix * rows + row);
                    }
                    unscaled = 1.0;
                }
                normalize::softmax_weights(s, scores, [count, pitch], unscaled, shares);
            });
            // SAFETY: no other piece has these queries of this head.
            let block = unsafe { Block::new(output, start, width, heads * width) };
            let weights = FloatRows {
                values: scores,
                pitch,
                count: range.len(),
                depth: count,
                factors: Some(shares),
            };
            float::multiply(
                isa,
                weights,
                &Columns::Other(&values),
                0..width.div_ceil(LANES),
                &block,
                slab,
            );
        };
    // SAFETY: the pieces cover every query of every head.
    unsafe {
        Output::build(batch * rows * heads * width, |output| {
            pool::for_each(tasks, move |task| {
                let range = pieces * task / tasks..pieces * (task + 1) / tasks;
                WORKSPACE.with_borrow_mut(|workspace| {
                    range.for_each(|index| piece(output, index, workspace))
                });
            });
        })
    }
}

#[inline(always)]
fn scale_and_mask<S: Simd>(s: S, scores: &mut [f32], factor: f32, masks: &[Mask<'_>], row: usize) {
    vectors!(scores.len(), |lanes| {
        let scaled = s.mul(s.load(&scores[lanes()]), s.splat(factor));
        s.store(Dest::new(&mut scores[lanes()]), scaled);
    });
    let mut scratch = Scratch::new();
    for (mask, value) in masks {
        let value = value.to_bits();
        for (range, tile) in Tile::cover(0..scores.len(), scores.len()) {
            let flags = Tile { row, ..tile }.slots(&mask.layout).read(mask.buffer, &mut scratch);
            for (score, &flag) in scores[range].iter_mut().zip(flags) {
                // A choice between floats would be compiled to a branch for each.
                let kept = u32::from(flag == 0).wrapping_neg();
                *score = f32::from_bits(score.to_bits() & kept | value & !kept);
            }
        }
    }
}
