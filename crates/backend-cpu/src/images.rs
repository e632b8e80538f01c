//! The float work between two convolutions: batch norm and pooling.
#![allow(unsafe_code)]

use bytemuck::{cast, cast_slice};
use qtensor_core::Window;

use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{LANES, Several, Simd, vectors};
use crate::{Isa, Values};

/// `(x - center) * factor + shift`, with one of each for every channel.
pub struct ChannelAffine<'a> {
    /// How many neighbouring values belong to one channel.
    pub run: usize,
    /// What is subtracted.
    pub center: &'a [f32],
    /// What the difference is multiplied by.
    pub factor: &'a [f32],
    /// What is added.
    pub shift: &'a [f32],
    /// Whether negative results become 0, after the residual is added.
    pub is_rectified: bool,
}

impl ChannelAffine<'_> {
    /// The formula on `values`, plus `residual`.
    pub fn apply(&self, values: &[f32], residual: Option<&[f32]>) -> Values<f32> {
        let (isa, channels) = (Isa::current(), self.center.len());
        let line = if self.run == 1 { channels } else { self.run };
        assert!(line > 0 && values.len().is_multiple_of(line));
        let floor = if self.is_rectified { 0.0 } else { f32::NEG_INFINITY };
        // SAFETY: a piece is whole lines, and each is filled.
        unsafe {
            build_in_pieces(values.len(), line, |piece, mut dest| {
                dispatch!(isa, |s| for start in piece.clone().step_by(line) {
                    let (values, residual) =
                        (&values[start..][..line], residual.map(|all| &all[start..][..line]));
                    let mut dest = dest.part(start - piece.start..start - piece.start + line);
                    let (lists, floor) = ([self.center, self.factor, self.shift], s.splat(floor));
                    macro_rules! with {
                        ($params:expr, |$param:ident, $lanes:ident| $vector:expr) => {{
                            let [center, factor, shift] = $params;
                            vectors!(line, |$lanes| {
                                let center = {
                                    let $param = center;
                                    $vector
                                };
                                let factor = {
                                    let $param = factor;
                                    $vector
                                };
                                let shift = {
                                    let $param = shift;
                                    $vector
                                };
                                let mut y = s.mul_add(
                                    s.sub(s.load(&values[$lanes()]), center),
                                    factor,
                                    shift,
                                );
                                if let Some(residual) = residual {
                                    y = s.add(y, s.load(&residual[$lanes()]));
                                }
                                s.store(dest.part($lanes()), s.max(floor, y));
                            })
                        }};
                    }
                    if self.run == 1 {
                        with!(lists.map(|list| &list[..line]), |list, lanes| s
                            .load(&list[lanes()]));
                    } else {
                        with!(lists.map(|list| list[start / line % channels]), |value, lanes| s
                            .splat(value));
                    }
                });
            })
        }
    }
}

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
