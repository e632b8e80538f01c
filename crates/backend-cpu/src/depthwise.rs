//! The convolution in which each channel has its own kernel. Its sums are a few terms long, so it
//! runs in f32, with a channel in each lane.
#![allow(unsafe_code)]

use qtensor_core::Window;

use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Simd, vectors};
use crate::tile::Tile;
use crate::{Isa, Values};

/// `images` is dense with its channels last, and `weights` has a row of channels for each tap.
pub fn convolve(
    images: &[f32],
    [count, height, width, channels]: [usize; 4],
    window: Window,
    [rows, columns]: [usize; 2],
    weights: &[f32],
    bias: Option<&[f32]>,
) -> Values<f32> {
    let isa = Isa::current();
    // Each tap along an axis that falls inside the image, and where.
    let inside = |axis: usize, index: usize, len: usize| {
        window.taps(axis, index, len).enumerate().filter_map(|(tap, at)| Some((tap, at?)))
    };
    // SAFETY: a piece is whole pixels, and `write_pixel` fills each.
    unsafe {
        build_in_pieces(count * rows * columns * channels, channels, |piece, mut dest| {
            let (mut taps, mut lines) = (Vec::new(), Vec::new());
            let pixels = piece.start / channels..piece.end / channels;
            dispatch!(isa, |s| for (done, run) in Tile::cover(pixels, columns) {
                // Where each line of the window starts, in the images and in the kernel.
                let starts = |(down, y): (usize, usize)| {
                    [(run.row / rows * height + y) * width, down * window.kernel[1]]
                };
                lines.clear();
                lines.extend(inside(0, run.row % rows, height).map(starts));
                for (index, column) in done.zip(run.column..) {
                    taps.clear();
                    for &[pixel, tap] in &lines {
                        for (across, x) in inside(1, column, width) {
                            taps.push([
                                &images[(pixel + x) * channels..][..channels],
                                &weights[(tap + across) * channels..][..channels],
                            ]);
                        }
                    }
                    write_pixel(
                        s,
                        &taps,
                        bias,
                        dest.part(index * channels..(index + 1) * channels),
                    );
                }
            });
        })
    }
}

#[inline(always)]
fn write_pixel<S: Simd>(s: S, taps: &[[&[f32]; 2]], bias: Option<&[f32]>, mut dest: Dest<'_, f32>) {
    /// The vectors that share one walk over the taps.
    const WIDE: usize = 4;
    macro_rules! sum {
        ($count:expr, $lanes:expr) => {{
            let (mut sums, lanes) = ([s.splat(0.0); $count], $lanes);
            for [values, weights] in taps {
                let (values, weights) = (&values[lanes.clone()], &weights[lanes.clone()]);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = s.mul_add(
                        s.load(&values[index * LANES..]),
                        s.load(&weights[index * LANES..]),
                        *sum,
                    );
                }
            }
            for (index, mut sum) in sums.into_iter().enumerate() {
                let lanes = lanes.start + index * LANES..lanes.end;
                if let Some(bias) = bias {
                    sum = s.add(sum, s.load(&bias[lanes.clone()]));
                }
                s.store(dest.part(lanes), sum);
            }
        }};
    }
    let wide = dest.len() / (WIDE * LANES) * (WIDE * LANES);
    for start in (0..wide).step_by(WIDE * LANES) {
        sum!(WIDE, start..start + WIDE * LANES);
    }
    vectors!(dest.len() - wide, |lanes| sum!(1, wide + lanes().start..wide + lanes().end));
}
