//! A convolution over images.

use burn::module::{Module, Param};
use burn::nn::PaddingConfig2d;
use burn::tensor::module::conv2d;
use burn::tensor::ops::{ConvOptions, PadMode};
use burn::tensor::{DType, Tensor};
use qtensor_backend_cpu as cpu;
use qtensor_core::Window;

use super::{default_scheme, with_bias};
use crate::flex::{self, Floats, cast};
use crate::weight::OnHost;
use crate::{Activations, Result, Scheme, Weight};

/// burn's `Conv2d`, in int8.
#[derive(Module, Debug)]
pub struct Conv2d {
    /// Of shape `[outputs, inputs / groups, rows, columns]`.
    pub weight: Weight,
    /// One float for each output.
    pub bias: Option<Param<Tensor<1>>>,
    /// The distance between two windows.
    pub stride: [usize; 2],
    /// The distance between two taps of a window.
    pub dilation: [usize; 2],
    /// The groups of channels, each of which has its own outputs.
    pub groups: usize,
    /// The zeros around each image.
    #[module(skip)]
    pub padding: PaddingConfig2d,
}

impl Conv2d {
    /// Quantizes with the default settings. It fails if the weight holds NaN or infinity.
    pub fn quantize(layer: burn::nn::conv::Conv2d) -> Result<Self> {
        Self::quantize_with(layer, &default_scheme(), Activations::Int8)
    }

    /// Quantizes with a scheme over the weight's own axes.
    pub fn quantize_with(
        layer: burn::nn::conv::Conv2d,
        scheme: &Scheme,
        activations: Activations,
    ) -> Result<Self> {
        let burn::nn::conv::Conv2d { weight, bias, stride, dilation, groups, padding, .. } = layer;
        let weight =
            Weight::quantize(weight, [0, 1, 2, 3], scheme)?.with_activations(activations)?;
        Ok(Self { weight, bias, stride, dilation, groups, padding })
    }

    /// From `[batch, inputs, height, width]` to `[batch, outputs, rows, columns]`.
    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let (weight, bias) = (&self.weight, self.bias.as_ref().map(Param::val));
        let (shape @ [_, channels, height, width], theirs @ [_, inputs, rows, columns]) =
            (x.dims(), weight.dims());
        assert!(
            channels == inputs * self.groups && theirs[0].is_multiple_of(self.groups),
            "qtensor: an input of shape {shape:?} does not fit a weight of shape {theirs:?} in {} group(s)",
            self.groups
        );
        let (dtype, mut x) = flex::in_f32(x);
        let (kernel, stride, dilation) = ([rows, columns], self.stride, self.dilation);
        let sides = self.sides([height, width], kernel);
        let mut padding = sides.map(|(before, _)| before);
        if sides.iter().any(|(before, after)| before != after) {
            (x, padding) = (x.pad(sides, PadMode::Constant(0.0)), [0; 2]);
        }

        let codes = weight.for_kernels(&x, bias.as_ref());
        let window = Window { kernel, stride, padding, dilation };
        let y = codes
            .and_then(|codes| self.directly(codes, &x, bias.clone(), window))
            .unwrap_or_else(|| {
                let rounded = |x: Tensor<4>| {
                    let shape = x.dims();
                    flex::tensor(
                        cpu::round_images(&Floats::of(x).view(), weight.activations().params()),
                        shape,
                    )
                };
                conv2d(
                    if codes.is_some() && weight.activations() != Activations::Float {
                        rounded(x)
                    } else {
                        weight.saturated(x)
                    },
                    weight.lines(None).reshape(theirs),
                    bias.map(|bias| cast(bias, DType::F32)),
                    ConvOptions::new(stride, padding, dilation, self.groups),
                )
            });
        cast(y, dtype)
    }

    /// The padding before and after each axis, as burn works it out.
    fn sides(&self, size: [usize; 2], kernel: [usize; 2]) -> [(usize, usize); 2] {
        match self.padding {
            PaddingConfig2d::Valid => [(0, 0); 2],
            PaddingConfig2d::Explicit(top, left, bottom, right) => [(top, bottom), (left, right)],
            PaddingConfig2d::Same => std::array::from_fn(|axis| {
                let last_start =
                    size[axis].saturating_sub(1) / self.stride[axis] * self.stride[axis];
                let total = (last_start + kernel[axis]).saturating_sub(size[axis]);
                (total / 2, total.div_ceil(2))
            }),
        }
    }

    /// The result, with its channels last in memory, if our kernels take this layer.
    fn directly(
        &self,
        codes: &OnHost,
        x: &Tensor<4>,
        bias: Option<Tensor<1>>,
        window: Window,
    ) -> Option<Tensor<4>> {
        let ([count, _, height, width], outputs) = (x.dims(), self.weight.shape()[0]);
        let [rows, columns] = window.result([height, width])?;
        let (images, activations) =
            (Floats::of(x.clone().permute([0, 2, 3, 1])), self.weight.activations());
        let result = with_bias(bias, outputs, |bias| {
            let (weights, finish) = (codes.matrices(self.groups)?, cpu::Finish::default());
            cpu::convolve(&images.view(), None, activations, window, weights, bias, finish)
        })?;
        Some(flex::tensor(result.values, [count, rows, columns, outputs]).permute([0, 3, 1, 2]))
    }
}
