//! Loops that do nothing but reach a limit of the hardware, for benchmarks to measure against.

use std::hint::black_box;

use bytemuck::cast;
use rayon::prelude::*;

use crate::Isa;
use crate::isa::dispatch;
use crate::simd::{LANES, Simd};

/// Multiplies and adds bytes in registers on every thread, and returns the count of products.
pub fn multiply() -> usize {
    #[inline(always)]
    fn spin<S: Simd>(s: S) -> usize {
        const ROUNDS: usize = 1 << 20;
        // The sums of the largest tile fill the registers and hide each other's latency. Each is
        // also an operand, so that no product can be hoisted out of the loop.
        let mut sums = black_box([s.splat_i(0); 24]);
        let (count, weights) = (S::TILE.0.max(6) * S::TILE.1, black_box(s.splat_i(1)));
        let mut live = sums;
        for _ in 0..ROUNDS {
            for sum in &mut live[..count] {
                *sum = s.raw_dot(*sum, *sum, weights);
            }
        }
        sums = live;
        black_box(sums);
        ROUNDS * count * LANES * 4
    }
    let isa = Isa::current();
    rayon::broadcast(|_| dispatch!(isa, |s| spin(s))).into_iter().sum()
}

/// Reads `lines` on every thread, and returns the count of bytes.
pub fn read(lines: &[[i32; LANES]]) -> usize {
    let isa = Isa::current();
    lines.par_chunks(1 << 16).for_each(|lines| {
        dispatch!(isa, |s| {
            // Four streams keep more loads in flight than one.
            let (mut sum, part) = (s.splat_i(0), lines.len() / 4);
            for line in 0..part {
                for stream in 0..4 {
                    sum = s.add_i(sum, cast(lines[stream * part + line]));
                }
            }
            black_box(sum);
        })
    });
    size_of_val(lines)
}
