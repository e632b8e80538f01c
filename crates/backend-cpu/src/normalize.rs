//! Softmax and layer norm over the rows of a float matrix. Rows go in groups, which share the slow
//! reductions across lanes.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;

use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Reduce, Simd, math, vectors};
use crate::{Isa, Values};

/// How many rows of this length stay in the first-level cache over several passes, up to 16.
#[inline(always)]
pub fn group_size(row_len: usize) -> usize {
    ((24 << 10) / (size_of::<f32>() * row_len)).clamp(1, LANES)
}

/// The softmax of each run of `row_len` values.
pub fn softmax(values: &[f32], row_len: usize) -> Values<f32> {
    assert!(row_len > 0 && values.len().is_multiple_of(row_len));
    let (isa, group, pitch) =
        (Isa::current(), group_size(row_len), row_len.next_multiple_of(LANES));
    // SAFETY: a piece is whole rows, and each is copied out of the scratch.
    unsafe {
        build_in_pieces(values.len(), row_len, |piece, mut dest| {
            let mut scratch = vec![0.0; group.min(piece.len() / row_len) * pitch];
            dispatch!(isa, |s| for (index, rows) in
                values[piece].chunks(group * row_len).enumerate()
            {
                let scratch = &mut scratch[..rows.len() / row_len * pitch];
                for (line, row) in scratch.chunks_mut(pitch).zip(rows.chunks(row_len)) {
                    line[..row_len].copy_from_slice(row);
                }
                softmax_rows(s, scratch, row_len, pitch, 1.0);
                for (row, line) in (index * group..).zip(scratch.chunks(pitch)) {
                    dest.part(row * row_len..(row + 1) * row_len).copy_from(&line[..row_len]);
                }
            });
        })
    }
}

/// Replaces each row by the softmax of its multiple, for a positive `factor`. Rows start `pitch`
/// apart, which is their length in whole vectors.
#[inline(always)]
pub fn softmax_rows<S: Simd>(s: S, rows: &mut [f32], row_len: usize, pitch: usize, factor: f32) {
    let per_unit = s.splat(factor * LOG2_E);
    for group in rows.chunks_mut(group_size(pitch) * pitch) {
        let mut partial = [s.splat(0.0); LANES];
        for (row, largest) in group.chunks_mut(pitch).zip(&mut partial) {
            row[row_len..].fill(f32::NEG_INFINITY);
            *largest = s.splat(f32::NEG_INFINITY);
            for values in row.as_chunks::<LANES>().0 {
                *largest = s.max(*largest, s.load(values));
            }
        }
        let largest: [f32; LANES] = Reduce::Max.each(s, &partial);
        for ((row, largest), total) in group.chunks_mut(pitch).zip(largest).zip(&mut partial) {
            let mut sum = s.splat(0.0);
            for values in row.as_chunks_mut::<LANES>().0 {
                let weights =
                    math::decay(s, s.mul(s.sub(s.load(values), s.splat(largest)), per_unit));
                sum = s.add(sum, weights);
                *values = bytemuck::cast(weights);
            }
            *total = sum;
        }
        let sums: [f32; LANES] = Reduce::Sum.each(s, &partial);
        let shares: [f32; LANES] = bytemuck::cast(s.div(s.splat(1.0), s.load(&sums)));
        for (row, share) in group.chunks_mut(pitch).zip(shares) {
            for values in row.as_chunks_mut::<LANES>().0 {
                *values = bytemuck::cast(s.mul(s.load(values), s.splat(share)));
            }
        }
    }
}

/// Each run of `gamma.len()` values, brought to mean 0 and variance 1, then scaled and shifted.
pub fn layer_norm(
    values: &[f32],
    gamma: &[f32],
    beta: Option<&[f32]>,
    epsilon: f32,
) -> Values<f32> {
    let (isa, row_len) = (Isa::current(), gamma.len());
    assert!(row_len > 0 && values.len().is_multiple_of(row_len));
    let group = group_size(row_len) * row_len;
    // SAFETY: a piece is whole rows, and `normalize_rows` fills each.
    unsafe {
        build_in_pieces(values.len(), row_len, |piece, mut dest| {
            dispatch!(isa, |s| for (index, rows) in values[piece].chunks(group).enumerate() {
                normalize_rows(
                    s,
                    rows,
                    gamma,
                    beta,
                    epsilon,
                    dest.part(index * group..index * group + rows.len()),
                );
            });
        })
    }
}

#[inline(always)]
fn normalize_rows<S: Simd>(
    s: S,
    rows: &[f32],
    gamma: &[f32],
    beta: Option<&[f32]>,
    epsilon: f32,
    mut dest: Dest<'_, f32>,
) {
    let len = gamma.len();
    let numbers: [f32; LANES] = std::array::from_fn(|lane| (lane + 1) as f32);
    let mut partial = [s.splat(0.0); LANES];
    for (row, total) in rows.chunks_exact(len).zip(&mut partial) {
        let mut sum = s.splat(0.0);
        vectors!(len, |lanes| sum = s.add(sum, s.load(&row[lanes()])));
        *total = sum;
    }
    let mut means: [f32; LANES] = Reduce::Sum.each(s, &partial);
    means.iter_mut().for_each(|mean| *mean /= len as f32);
    for ((row, mean), total) in rows.chunks_exact(len).zip(means).zip(&mut partial) {
        let mut squares = s.splat(0.0);
        vectors!(len, |lanes| {
            let mut centered = s.sub(s.load(&row[lanes()]), s.splat(mean));
            if lanes().len() < LANES {
                centered = s.keep_if_le(s.load(&numbers), s.splat(lanes().len() as f32), centered);
            }
            squares = s.mul_add(centered, centered, squares);
        });
        *total = squares;
    }
    let mut factors: [f32; LANES] = Reduce::Sum.each(s, &partial);
    factors.iter_mut().for_each(|it| *it = 1.0 / (*it / len as f32 + epsilon).sqrt());
    for (index, row) in rows.chunks_exact(len).enumerate() {
        let (mut dest, mean, factor) = (
            dest.part(index * len..(index + 1) * len),
            s.splat(means[index]),
            s.splat(factors[index]),
        );
        vectors!(len, |lanes| {
            let shift = match beta {
                Some(beta) => s.load(&beta[lanes()]),
                None => s.splat(0.0),
            };
            let unit = s.mul(s.sub(s.load(&row[lanes()]), mean), factor);
            s.store(dest.part(lanes()), s.mul_add(unit, s.load(&gamma[lanes()]), shift));
        });
    }
}
