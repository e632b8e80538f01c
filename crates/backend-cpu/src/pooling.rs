//! Pooling of images whose channels come last, as convolutions leave them.
#![allow(unsafe_code)]

use bytemuck::{cast, cast_slice};
use qtensor_core::Window;

use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Several, Simd, vectors};
use crate::{Isa, Values};

/// The part of an image of `len` positions that the window covers at one index of the result.
#[inline(always)]
fn covered(window: Window, axis: usize, index: usize, len: usize) -> std::ops::Range<usize> {
    let start = index * window.stride[axis];
    start.saturating_sub(window.padding[axis])
        ..len.min(start + window.kernel[axis] - window.padding[axis])
}

/// The max pool of images whose axes are the row, the column and the channel.
/// There is none unless the window is undilated and always holds part of the image.
pub fn max_pool(
    images: &[f32],
    [height, width, channels]: [usize; 3],
    window: Window,
) -> Option<Values<f32>> {
    let suits =
        |axis: usize| window.dilation[axis] == 1 && window.padding[axis] < window.kernel[axis];
    let [rows, columns] = window.result([height, width]).filter(|_| suits(0) && suits(1))?;
    let isa = Isa::current();
    let (image_len, line) = (height * width * channels, columns * channels);
    // SAFETY: a piece is whole rows, and each of their pixels is filled.
    Some(unsafe {
        build_in_pieces(images.len() / image_len * rows * line, line, |piece, mut dest| {
            dispatch!(isa, |s| for (index, row) in
                (piece.start / line..piece.end / line).enumerate()
            {
                let image = &images[row / rows * image_len..][..image_len];
                for column in 0..columns {
                    let (ys, xs) =
                        (covered(window, 0, row % rows, height), covered(window, 1, column, width));
                    let start = index * line + column * channels;
                    pool_pixel(s, image, width, ys, xs, dest.part(start..start + channels));
                }
            });
        })
    })
}

/// The mean of each channel over each image of this many pixels.
pub fn mean_pool(images: &[f32], pixels: usize, channels: usize) -> Values<f32> {
    /// Partial sums of this many pixels keep the error of a large image small.
    const STRETCH: usize = 64;
    let (isa, mut means) = (Isa::current(), vec![0.0; images.len() / pixels]);
    for (image, means) in images.chunks(pixels * channels).zip(means.chunks_mut(channels)) {
        dispatch!(isa, |s| for stretch in image.chunks(STRETCH * channels) {
            vectors!(channels, |lanes| {
                let mut sum = s.splat(0.0);
                for pixel in stretch.chunks_exact(channels) {
                    sum = s.add(sum, s.load(&pixel[lanes()]));
                }
                let total = s.add(s.load(&means[lanes()]), sum);
                s.store(Dest::new(&mut means[lanes()]), total);
            });
        });
    }
    means.iter_mut().for_each(|mean| *mean /= pixels as f32);
    means.into()
}

#[inline(always)]
fn pool_pixel<S: Simd>(
    s: S,
    image: &[f32],
    width: usize,
    ys: std::ops::Range<usize>,
    xs: std::ops::Range<usize>,
    mut dest: Dest<'_, f32>,
) {
    const WIDE: usize = 4 * LANES;
    let channels = dest.len();
    let pixel = |y: usize, x: usize| &image[(y * width + x) * channels..][..channels];
    let first = pixel(ys.start, xs.start);
    // Four vectors share one walk over the window.
    let wide = first.as_chunks::<WIDE>().0;
    for (index, &chunk) in wide.iter().enumerate() {
        let mut largest: [S::F; WIDE / LANES] = cast(chunk);
        for y in ys.clone() {
            for x in xs.clone() {
                largest = Several(s).max(cast(pixel(y, x).as_chunks::<WIDE>().0[index]), largest);
            }
        }
        dest.part(index * WIDE..(index + 1) * WIDE).copy_from(cast_slice(&largest));
    }
    let done = wide.len() * WIDE;
    vectors!(channels - done, |lanes| {
        let lanes = || done + lanes().start..done + lanes().end;
        let mut largest = s.load(&first[lanes()]);
        for y in ys.clone() {
            for x in xs.clone() {
                largest = s.max(s.load(&pixel(y, x)[lanes()]), largest);
            }
        }
        s.store(dest.part(lanes()), largest);
    });
}
