//! Convolutions, as products of patches.

use qtensor_core::{Axis, Expr, Extent, Grid, Int8, Layout, Mode, Operand, Params, View, Window};

use super::patches::Patches;
use super::product::Left;
use super::{Rhs, each_matrix, has_long_segments, with_packed};
use crate::{Values, evaluate, moves, quantize};

/// How each of `count` images is rounded. One that holds NaN becomes NaN.
fn image_params(images: &[f32], count: usize, given: Option<Params>) -> Vec<Params> {
    let params = |extent: Extent| match given {
        Some(params) if extent.magnitude().is_nan() => Params { scale: f32::NAN, ..params },
        _ => given.unwrap_or(Params::covering(Mode::Affine, extent)),
    };
    quantize::extents(images, count).into_iter().map(params).collect()
}

/// The row-major values that `images` stand for once they are rounded as [`convolve`] does it.
pub fn round_images(images: &View<&[f32]>, params: Option<Params>) -> Values<f32> {
    let (count, images) = (images.layout.axes[0].len, moves::row_major(images));
    if images.is_empty() {
        return Vec::new().into();
    }
    let params = image_params(&images, count, params).into_iter();
    let (scales, zero_points): (Vec<_>, Vec<_>) =
        params.map(|it| (it.scale, it.zero_point)).unzip();
    let shape = [count, images.len() / count];
    let (layout, blocks) = (Layout::contiguous(&shape), Layout::blocked(&shape, &[1, shape[1]]));
    let grid = Grid { scales: &scales[..], zero_points: Some(&zero_points[..]), layout: blocks };
    let floats = Operand::Float(View { buffer: &images[..], layout: layout.clone() });
    let buffer = &quantize::quantize(Expr::Read(floats), Mode::Affine, &grid)[..];
    evaluate(Expr::Read(Operand::Int8(Int8 { codes: View { buffer, layout }, grid })), &shape)
}

/// The convolution of `images`, each rounded to int8 as a whole, over the given parameters or over
/// its own range. Its weights are a matrix: a row for each kernel row, kernel column and channel,
/// and a column for each output.
///
/// The axes of the images and of the result are the image, the row, the column and the channel.
/// There is no result if any side is empty, if the window does not fit, or if the weights' scales
/// change too often for integer products.
pub fn convolve(
    images: &View<&[f32]>,
    params: Option<Params>,
    window: Window,
    weights: Rhs<'_>,
    bias: Option<&[f32]>,
) -> Option<Values<f32>> {
    let [count, height, width, channels] = [0, 1, 2, 3].map(|axis| images.layout.axes[axis].len);
    let [depth, outputs] = [0, 1].map(|axis| weights.codes.layout.axes[axis].len);
    assert_eq!(depth, window.kernel[0] * window.kernel[1] * channels);
    let (whole, result) = (Axis::shared(depth), window.result([height, width])?);
    if images.layout.len() * depth * outputs == 0
        || !has_long_segments(whole, weights.grid.layout.axes[0])
    {
        return None;
    }
    let images = moves::row_major(images);
    let params = &image_params(&images, count, params);
    let patches =
        Patches { images: &images, size: [height, width], channels, window, result, params };
    Some(each_matrix(&[count * result[0] * result[1], outputs], depth, bias, |product, _| {
        with_packed(&weights, 0, whole, patches.line(), |packed, grid| {
            product.in_integers(Left::Patches(&patches), packed, grid);
        });
    }))
}
