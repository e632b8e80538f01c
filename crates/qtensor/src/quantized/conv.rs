//! Convolutions with a quantized weight.

use burn_backend::ops::{ConvOptions, FloatTensorOps, ModuleOps};
use burn_backend::{DType, FloatDType, Shape, TensorMetadata};
use qtensor_core::{Expr, Layout, Operand, Window};

use super::fusion::{Convolution, fused};
use super::{Float, Quantized, cast};
use crate::Activations;
use crate::kernels::{Dense, Finish, Kernels, Measured};

pub(crate) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The sizes of one convolution.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub images: usize,
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub window: Window,
    pub result: [usize; 2],
}

impl Geometry {
    fn new(x: &Shape, weight: &Shape, options: ConvOptions<2>) -> Self {
        let ([images, channels, height, width], [outputs, inputs, rows, columns]) =
            (x.dims(), weight.dims());
        let (groups, kernel) = (options.groups, [rows, columns]);
        assert!(
            channels == inputs * groups && outputs.is_multiple_of(groups),
            "qtensor: an input of shape {x} does not fit a weight of shape {weight} in {groups} group(s)"
        );
        let ConvOptions { stride, padding, dilation, .. } = options;
        let window = Window { kernel, stride, padding, dilation };
        let result = window.result([height, width]).unwrap_or_else(|| {
            panic!("qtensor: a kernel of {kernel:?} is larger than the padded input {x}")
        });
        Self { images, groups, inputs, outputs: outputs / groups, window, result }
    }

    pub fn depth(&self) -> usize {
        self.window.kernel[0] * self.window.kernel[1] * self.inputs
    }

    pub fn shape(&self) -> Shape {
        Shape::new([self.images, self.groups * self.outputs, self.result[0], self.result[1]])
    }
}

impl<K: Kernels> Float<K> {
    pub(crate) fn conv2d(
        self,
        weight: Self,
        bias: Option<Dense<K>>,
        options: ConvOptions<2>,
    ) -> Self {
        let input = self.measured();
        let (x, shape) = (&input.tensor, input.tensor.shape());
        let float = |weight| {
            K::Inner::conv2d(K::in_row_order(x.clone()), weight, bias.clone(), options.clone())
        };
        let codes = match weight {
            Self::Quantized(codes) if codes.kept.is_none() => codes,
            _ => return Self::Dense(float(weight.dense())),
        };
        let sizes = Geometry::new(&shape, &codes.shape(), options.clone());
        let is_empty = shape.num_elements() == 0 || sizes.shape().num_elements() == 0;
        // A bias that does not fit is not held back, so that its error comes at once.
        let bias_fits = bias.as_ref().is_none_or(|it| it.shape()[..] == [sizes.shape()[1]]);
        let is_plain = x.dtype() == DType::F32 && codes.probe.is_none() && bias_fits;
        if K::FUSED.is_some() && is_plain && !is_empty {
            return Convolution { input, weight: codes, bias, sizes }.hold();
        }
        Self::Dense(codes.watched(Some(x), float, || {
            let input = Measured::unknown(cast::<K>(x.clone(), FloatDType::F32));
            let y = codes.convolve(input, bias.clone(), &sizes, &Finish::default());
            cast::<K>(y.tensor, x.dtype().into())
        }))
    }
}

impl<K: Kernels> Quantized<K> {
    /// The convolution of f32 images, and then `finish`.
    pub(super) fn convolve(
        &self,
        x: Measured<K::Inner>,
        bias: Option<Dense<K>>,
        sizes: &Geometry,
        finish: &Finish<K::Inner>,
    ) -> Measured<K::Inner> {
        let plain = Self { probe: None, dtype: FloatDType::F32, ..self.clone() };
        let shape = Shape::new([1, sizes.groups, sizes.outputs, sizes.depth()]);
        let matrices = Float::from(plain).permuted(&CHANNELS_LAST).reshaped(shape);
        let directly = || {
            let is_empty = x.tensor.shape().num_elements() * sizes.shape().num_elements() == 0;
            let fused = K::FUSED.filter(|_| !is_empty)?;
            let by_group = |layout: &Layout| Some(layout.permuted(&[1, 3, 2]));
            let weights = matrices.quantized()?.viewed(by_group)?;
            let bias = bias.clone().map(|bias| self.per_column(bias, sizes.groups * sizes.outputs));
            fused.convolve(&x, self.activations, sizes.window, weights.data, bias, finish)
        };
        directly().unwrap_or_else(|| {
            let y = self.through_products(x.tensor, &matrices, bias, sizes);
            Measured::unknown(if finish.is_empty() { y } else { fused::<K>().finish(y, finish) })
        })
    }

    fn through_products(
        &self,
        x: Dense<K>,
        matrices: &Float<K>,
        bias: Option<Dense<K>>,
        sizes: &Geometry,
    ) -> Dense<K> {
        let (images, shape) = (sizes.images, sizes.shape());
        let add = |y, term: Dense<K>, shape| {
            K::Inner::float_add(y, K::Inner::float_reshape(term, Shape::new(shape)))
        };
        let bias = bias.map(|bias| cast::<K>(bias, FloatDType::F32));
        let with_bias = |y| bias.into_iter().fold(y, |y, bias| add(y, bias, [1, shape[1], 1, 1]));
        let zeros = || K::Inner::float_zeros(shape.clone(), &self.device, FloatDType::F32);
        // burn-wgpu cannot broadcast a bias to an empty tensor.
        if shape.num_elements() == 0 {
            return zeros();
        }
        if x.shape().num_elements() == 0 {
            return with_bias(zeros());
        }
        let y = self.on_copies(x.clone(), matrices, sizes);
        let y = with_bias(K::Inner::float_reshape(y, shape.clone()));
        if !matches!(self.activations, Activations::Int8InRange { .. }) {
            return y;
        }
        // A given range turns NaN into 0, and an image that holds one must still give NaN.
        let clamped = Expr::Clamp(Operand::Float(K::view(x.clone())), 0.0, 0.0);
        let zeros = K::evaluate(clamped, x.shape(), &self.device);
        let flat = Shape::new([images, zeros.shape().num_elements() / images]);
        add(y, K::Inner::float_sum_dim(K::Inner::float_reshape(zeros, flat), 1), [images, 1, 1, 1])
    }
}
