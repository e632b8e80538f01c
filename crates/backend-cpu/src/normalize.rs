//! Softmax and layer norm over the rows of a float matrix. Rows go in groups, which share the slow
//! reductions across lanes.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;

use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Reduce, Several, Simd, math, vectors};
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
        build_in_pieces(values.len(), row_len, move |piece, mut dest| {
            let mut scratch = vec![0.0; group.min(piece.len() / row_len) * pitch];
            dispatch!(isa, |s| for (index, rows) in
                values[piece].chunks(group * row_len).enumerate()
            {
                let scratch = &mut scratch[..rows.len() / row_len * pitch];
                for (line, row) in scratch.chunks_mut(pitch).zip(rows.chunks(row_len)) {
                    line[..row_len].copy_from_slice(row);
                }
                let mut shares = [0.0; LANES];
                softmax_weights(s, scratch, [row_len, pitch], 1.0, &mut shares);
                for ((row, line), share) in (index * group..).zip(scratch.chunks(pitch)).zip(shares)
                {
                    let mut dest = dest.part(row * row_len..(row + 1) * row_len);
                    vectors!(row_len, |lanes| s
                        .store(dest.part(lanes()), s.mul(s.load(&line[lanes()]), s.splat(share))));
                }
            });
        })
    }
}

/// Replaces each row by weights in proportion to the softmax of its multiple, for a positive
/// `factor`. Rows start `pitch` apart, which is their length in whole vectors. `shares` gets what
/// each row must be multiplied by to sum to 1.
#[inline(always)]
pub fn softmax_weights<S: Simd>(
    s: S,
    rows: &mut [f32],
    [row_len, pitch]: [usize; 2],
    factor: f32,
    shares: &mut [f32],
) {
    #[inline(always)]
    fn weigh<S: Simd, const N: usize>(
        s: S,
        values: &mut [[f32; LANES]],
        largest: f32,
        per_unit: f32,
    ) -> S::F {
        let (all, mut sum) = (Several::<S, N>(s), s.splat(0.0));
        for values in values.as_chunks_mut::<N>().0 {
            let below = all.sub(bytemuck::cast(*values), all.splat(largest));
            let weights = math::decay(all, all.mul(below, all.splat(per_unit)));
            *values = bytemuck::cast(weights);
            let mut part = weights[0];
            for &weights in &weights[1..] {
                part = s.add(part, weights);
            }
            sum = s.add(sum, part);
        }
        sum
    }
    /// Rows are short, so few vectors go in step.
    const WIDE: usize = 4;
    let (size, per_unit) = (group_size(pitch), factor * LOG2_E);
    for (group, shares) in rows.chunks_mut(size * pitch).zip(shares.chunks_mut(size)) {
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
            let (wide, rest) = row.as_chunks_mut().0.split_at_mut(pitch / LANES / WIDE * WIDE);
            *total = s.add(
                weigh::<S, WIDE>(s, wide, largest, per_unit),
                weigh::<S, 1>(s, rest, largest, per_unit),
            );
        }
        let sums: [f32; LANES] = Reduce::Sum.each(s, &partial);
        s.store(Dest::new(shares), s.div(s.splat(1.0), s.load(&sums)));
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
        build_in_pieces(values.len(), row_len, move |piece, mut dest| {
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
