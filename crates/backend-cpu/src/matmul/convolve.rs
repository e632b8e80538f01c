//! Convolutions, as products of patches.

use qtensor_core::{
    Activations, Axis, Expr, Extent, Grid, Int8, Layout, Mode, Operand, Params, View, Window,
};

use super::depthwise::Depthwise;
use super::finisher::{Finisher, SharedExtent};
use super::patches::Patches;
use super::product::{Left, Product};
use super::right::{Right, multiply_columns};
use super::{Rhs, each_matrix, has_long_segments};
use crate::{Finish, Values, evaluate, moves, plain, quantize};

/// How each of `count` images is rounded. One that holds NaN becomes NaN.
fn image_params(
    images: &[f32],
    count: usize,
    known: Option<&[Extent]>,
    given: Option<Params>,
) -> Vec<Params> {
    let params = |extent: Extent| match given {
        Some(params) if extent.magnitude().is_nan() => Params { scale: f32::NAN, ..params },
        _ => given.unwrap_or(Params::covering(Mode::Affine, extent)),
    };
    let extents = known.map_or_else(|| quantize::extents(images, count), <[_]>::to_vec);
    extents.into_iter().map(params).collect()
}

/// The row-major values that `images` stand for once they are rounded as [`convolve`] does it.
pub fn round_images(images: &View<&[f32]>, params: Option<Params>) -> Values<f32> {
    let (count, images) = (images.layout.axes[0].len, moves::row_major(images));
    if images.is_empty() {
        return Vec::new().into();
    }
    let params = image_params(&images, count, None, params).into_iter();
    let (scales, zero_points): (Vec<_>, Vec<_>) =
        params.map(|it| (it.scale, it.zero_point)).unzip();
    let shape = [count, images.len() / count];
    let (layout, blocks) = (Layout::contiguous(&shape), Layout::blocked(&shape, &[1, shape[1]]));
    let grid = Grid { scales: &scales[..], zero_points: Some(&zero_points[..]), layout: blocks };
    let floats = Operand::Float(View { buffer: &images[..], layout: layout.clone() });
    let buffer = &quantize::quantize(Expr::Read(floats), Mode::Affine, &grid)[..];
    evaluate(Expr::Read(Operand::Int8(Int8 { codes: View { buffer, layout }, grid })), &shape)
}

/// A depthwise layer's weights, with a row of channels for each tap, each times its factor.
fn by_tap(weights: Rhs<'_>, factors: Option<&[f32]>) -> Values<f32> {
    let [channels, taps] = [0, 1].map(|axis| weights.codes.layout.axes[axis].len);
    let plain = plain(weights);
    let mut turned = Operand::Int8(plain.map(|it| &it[..], |&it| it));
    turned.layouts_mut().for_each(|layout| *layout = layout.permuted(&[1, 2, 0]));
    let mut values = evaluate(Expr::Read(turned), &[taps, 1, channels]);
    multiply_columns(&mut values, factors);
    values
}

/// The result of [`convolve`].
pub struct Convolved {
    /// The images.
    pub values: Values<f32>,
    /// The range of each, if that was found on the way.
    pub extents: Option<Vec<Extent>>,
}

/// The convolution of `images`, and then `finish`. Each image is rounded as a whole if `activations`
/// ask for that, and is measured first unless `extents` has its range.
///
/// The axes of the images and of the result are the image, the row, the column and the channel.
/// `weights` has a matrix for each group: a row for each kernel row, kernel column and channel, and
/// a column for each output.
///
/// There is no result if any side is empty, if the window does not fit, or if a factor is not finite.
/// Unless each channel is its own group, there is none for scales that change every few rows either.
pub fn convolve(
    images: &View<&[f32]>,
    extents: Option<&[Extent]>,
    activations: Activations,
    window: Window,
    weights: Rhs<'_>,
    bias: Option<&[f32]>,
    finish: Finish<'_>,
) -> Option<Convolved> {
    let [count, height, width, channels] = [0, 1, 2, 3].map(|axis| images.layout.axes[axis].len);
    let [groups, depth, outputs] = [0, 1, 2].map(|axis| weights.codes.layout.axes[axis].len);
    assert_eq!(groups * depth, window.kernel[0] * window.kernel[1] * channels);
    let result =
        window.result([height, width]).filter(|_| images.layout.len() * depth * outputs > 0)?;
    let (whole, is_rounded) = (Axis::shared(depth), activations != Activations::Float);
    let is_depthwise = groups > 1 && groups == channels && outputs == 1;
    // In the scales and the bias, an infinite factor would give NaN in place of infinity.
    let may_fold = finish.affine.is_none_or(|it| it.factor.iter().all(|it| it.is_finite()));
    if !may_fold || !(is_depthwise || has_long_segments(whole, weights.grid.layout.axes[1])) {
        return None;
    }
    let images = &moves::row_major(images)[..];
    let patches = Patches { images, size: [height, width], channels, groups, window, result };
    let params = is_rounded.then(|| image_params(images, count, extents, activations.params()));
    let factors = finish.affine.map(|it| it.factor);
    let side = |group: usize| {
        let factors = factors.map(|all| &all[group * outputs..][..outputs]);
        Right::new(&weights, group, whole, patches.line(), factors)
    };
    let sides = || Vec::from_iter((0..groups).map(side));
    let folded = finish.affine.map(|affine| affine.bias(bias));
    let shape = [count * result[0] * result[1], groups * outputs];
    let measured = Vec::from_iter((0..count).map(|_| SharedExtent::new()));
    let finisher = Finisher::new(finish, shape[0] * shape[1], &measured);
    let values = each_matrix(&shape, depth, folded.as_deref().or(bias), |product, _| {
        let product = Product { finisher, ..product };
        match params.as_deref() {
            params if is_depthwise => {
                let weights = &by_tap(weights.clone(), factors);
                product.depthwise(patches, Depthwise { weights, channels, params })
            }
            Some(params) => product.in_integers(Left::Patches(patches, params), &sides()),
            None => product.patches_in_float(&patches, &sides()),
        }
    });
    let extents =
        finisher.is_some().then(|| measured.into_iter().map(SharedExtent::into_inner).collect());
    Some(Convolved { values, extents })
}
