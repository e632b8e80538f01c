//! Softmax and layer norm over the rows of a float matrix.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;

use crate::Isa;
use crate::Values;
use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Reduce, Simd, math, vectors};

/// The softmax of each run of `row_len` values.
pub fn softmax(values: &[f32], row_len: usize) -> Values<f32> {
    let isa = Isa::current();
    assert!(row_len > 0 && values.len().is_multiple_of(row_len));
    // SAFETY: a piece is whole rows, and `softmax_row` fills each.
    unsafe {
        build_in_pieces(values.len(), row_len, |piece, mut dest| {
            let mut scratch = vec![0.0; row_len];
            dispatch!(isa, |s| {
                for (index, row) in values[piece].chunks(row_len).enumerate() {
                    let dest = dest.part(index * row_len..(index + 1) * row_len);
                    softmax_row(s, row, &mut scratch, dest);
                }
            });
        })
    }
}

/// `vector`, with zeros from lane `count` on.
#[inline(always)]
fn first<S: Simd>(s: S, count: usize, vector: S::F) -> S::F {
    if count >= LANES {
        return vector;
    }
    let numbers: [f32; LANES] = std::array::from_fn(|lane| (lane + 1) as f32);
    s.keep_if_le(s.load(&numbers), s.splat(count as f32), vector)
}

#[inline(always)]
fn softmax_row<S: Simd>(s: S, row: &[f32], scratch: &mut [f32], mut dest: Dest<'_, f32>) {
    let (full, tail) = row.as_chunks::<LANES>();
    let mut largest = s.splat(tail.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    for values in full {
        largest = s.max(largest, s.load(values));
    }
    let largest = s.splat(Reduce::Max.one(s, largest));
    let mut sum = s.splat(0.0);
    vectors!(row.len(), |lanes| {
        let below = first(s, lanes().len(), s.sub(s.load(&row[lanes()]), largest));
        let weight = first(s, lanes().len(), math::decay(s, s.mul(below, s.splat(LOG2_E))));
        sum = s.add(sum, weight);
        s.store(Dest::new(&mut scratch[lanes()]), weight);
    });
    let share = s.splat(1.0 / Reduce::Sum.one::<S, _, f32>(s, sum));
    vectors!(row.len(), |lanes| s
        .store(dest.part(lanes()), s.mul(s.load(&scratch[lanes()]), share)));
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
    // SAFETY: a piece is whole rows, and `normalize_row` fills each.
    unsafe {
        build_in_pieces(values.len(), row_len, |piece, mut dest| {
            dispatch!(isa, |s| {
                for (index, row) in values[piece].chunks(row_len).enumerate() {
                    let dest = dest.part(index * row_len..(index + 1) * row_len);
                    normalize_row(s, row, gamma, beta, epsilon, dest);
                }
            });
        })
    }
}

#[inline(always)]
fn normalize_row<S: Simd>(
    s: S,
    row: &[f32],
    gamma: &[f32],
    beta: Option<&[f32]>,
    epsilon: f32,
    mut dest: Dest<'_, f32>,
) {
    let mut sum = s.splat(0.0);
    vectors!(row.len(), |lanes| sum = s.add(sum, s.load(&row[lanes()])));
    let mean = s.splat(Reduce::Sum.one::<S, _, f32>(s, sum) / row.len() as f32);
    let mut squares = s.splat(0.0);
    vectors!(row.len(), |lanes| {
        let centered = first(s, lanes().len(), s.sub(s.load(&row[lanes()]), mean));
        squares = s.mul_add(centered, centered, squares);
    });
    let factor = s.splat(
        1.0 / (Reduce::Sum.one::<S, _, f32>(s, squares) / row.len() as f32 + epsilon).sqrt(),
    );
    vectors!(row.len(), |lanes| {
        let unit = s.mul(s.sub(s.load(&row[lanes()]), mean), factor);
        let shift = match beta {
            Some(beta) => s.load(&beta[lanes()]),
            None => s.splat(0.0),
        };
        s.store(dest.part(lanes()), s.mul_add(unit, s.load(&gamma[lanes()]), shift));
    });
}
