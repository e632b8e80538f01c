//! Rounding as a tensor op that has a gradient.

use burn_backend::{DType, TensorData, TensorPrimitive};
use burn_core::tensor::{Int, Tensor};
use qtensor_core::Params;

use crate::backend::primitive;
use crate::quantized::Float;
use crate::{Mode, QBackend, QTensorExt, Result, Scheme};

/// Fake quantization: the floats that quantizing and dequantizing give, bit for bit.
///
/// Under `Autodiff`, the gradient passes straight through where a value was in range, and is 0
/// where it was clipped.
///
/// ```
/// use burn::{backend::Autodiff, tensor::Tensor};
/// use qtensor::{Cpu, FakeQuantize, Mode};
///
/// let x = Tensor::<Autodiff<Cpu>, 1>::from_floats([2.4, 500.0], &Default::default()).require_grad();
/// let y = x.fake_quantize_in_range(Mode::Symmetric, -127.0, 127.0)?;
/// assert_eq!(y.to_data().to_vec::<f32>()?, [2.0, 127.0]);
/// let gradient = x.grad(&y.sum().backward()).unwrap();
/// assert_eq!(gradient.to_data().to_vec::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), qtensor::Error>(())
/// ```
pub trait FakeQuantize<B: QBackend>: Sized {
    /// With ranges taken from the values, so that none is clipped.
    fn fake_quantize(&self, scheme: &Scheme) -> Result<Self>;

    /// With one scale that covers `min..=max` and 0.
    fn fake_quantize_in_range(&self, mode: Mode, min: f32, max: f32) -> Result<Self>;

    /// With a scale and zero point for each block, in row-major order. Empty `zero_points` mean
    /// that all are 0. The scales get the gradient of learned step size quantization (LSQ).
    fn fake_quantize_with(
        &self,
        scheme: &Scheme,
        scales: Tensor<B, 1>,
        zero_points: &[i8],
    ) -> Result<Self>;
}

impl<B: QBackend, const D: usize> FakeQuantize<B> for Tensor<B, D> {
    fn fake_quantize(&self, scheme: &Scheme) -> Result<Self> {
        Ok(in_place_of(primitive(&self.try_to_int8(scheme)?.to_float()), self.clone()))
    }

    fn fake_quantize_in_range(&self, mode: Mode, min: f32, max: f32) -> Result<Self> {
        let Params { scale, zero_point } = Params::for_range(mode, min, max)?;
        let scales = Tensor::from_data([scale], (&self.device(), DType::F32));
        self.fake_quantize_with(&Scheme::new(mode), scales, &[zero_point])
    }

    fn fake_quantize_with(
        &self,
        scheme: &Scheme,
        scales: Tensor<B, 1>,
        zero_points: &[i8],
    ) -> Result<Self> {
        let rounded = self.to_int8_with(scheme, &to_host(&scales)?, zero_points)?.to_float();
        let surrogate = surrogate(self.clone(), &rounded, scheme, scales, zero_points)?;
        Ok(in_place_of(primitive(&rounded), surrogate))
    }
}

pub(super) fn to_host<B: QBackend>(values: &Tensor<B, 1>) -> Result<Vec<f32>> {
    Ok(values.clone().try_into_data()?.iter().collect())
}

/// A tensor that holds `value`, and hands its gradient to `original`.
pub(super) fn in_place_of<B: QBackend, const D: usize>(
    value: Float<B::Kernels>,
    original: Tensor<B, D>,
) -> Tensor<B, D> {
    Tensor::from_primitive(TensorPrimitive::Float(B::in_place_of(
        value,
        original.into_primitive().tensor(),
    )))
}

/// A function of `x` and `scales` that has the gradients of rounding `x` to `rounded`.
pub(super) fn surrogate<B: QBackend, const D: usize>(
    x: Tensor<B, D>,
    rounded: &Tensor<B, D>,
    scheme: &Scheme,
    scales: Tensor<B, 1>,
    zero_points: &[i8],
) -> Result<Tensor<B, D>> {
    let (shape, device) = (x.dims(), x.device());
    if !B::ad_enabled(&device) || shape.contains(&0) {
        return Ok(x);
    }
    let block = scheme.block_shape(&shape)?;
    let [floats, rounded] =
        [x.clone().detach(), rounded.clone()].map(|it| it.to_float().cast(DType::F32));
    let scales = spread(scales.cast(DType::F32), shape, &block);
    let fixed_scales = scales.clone().detach();
    let mut codes = floats.clone() / fixed_scales.clone();
    if zero_points.iter().any(|&it| it != 0) {
        let zero_points = TensorData::from(zero_points).convert::<f32>();
        codes =
            codes + spread(Tensor::from_data(zero_points, (&device, DType::F32)), shape, &block);
    }
    // Up to half a step past either end, a value is only rounded.
    let [low, high] = [scheme.mode.min_code(), scheme.mode.max_code()].map(f32::from);
    let outside = codes.clone().lower_elem(low - 0.5).bool_or(codes.greater_elem(high + 0.5));
    // Channels that calibration keeps in float are outside the range too, but come through exactly.
    let clipped = outside.bool_and(rounded.clone().not_equal(floats.clone()));
    let slope = (rounded - floats.mask_fill(clipped.clone(), 0.0)) / fixed_scales;
    let dtype = x.dtype();
    Ok(x.mask_fill(clipped, 0.0) + (scales * slope).cast(dtype))
}

/// One value for each block, as a tensor that broadcasts to `shape`.
fn spread<B: QBackend, const D: usize>(
    values: Tensor<B, 1>,
    shape: [usize; D],
    block: &[usize],
) -> Tensor<B, D> {
    let blocks: [usize; D] = std::array::from_fn(|axis| shape[axis].div_ceil(block[axis]));
    let device = values.device();
    (0..D).filter(|&axis| block[axis] > 1 && blocks[axis] > 1).fold(
        values.reshape(blocks),
        |values, axis| {
            let positions = Tensor::<B, 1, Int>::arange(0..shape[axis] as i64, &device);
            values.select(axis, positions.div_scalar(block[axis] as i64))
        },
    )
}
