//! `x @ weight + bias`.

use burn::module::{Module, Param};
use burn::tensor::module::linear;
use burn::tensor::{DType, Tensor};
use qtensor_backend_cpu as cpu;
use qtensor_core::{Layout, Lhs, Operand, View};

use super::{Embedding, default_scheme, with_bias};
use crate::flex::{self, Floats, cast};
use crate::weight::OnHost;
use crate::{Activations, Result, Scheme, Weight};

/// burn's `Linear`, in int8.
#[derive(Module, Debug)]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Weight,
    /// One float for each output.
    pub bias: Option<Param<Tensor<1>>>,
}

impl Linear {
    /// Quantizes with the default settings. It fails if the weight holds NaN or infinity.
    pub fn quantize(layer: burn::nn::Linear) -> Result<Self> {
        Self::quantize_with(layer, &default_scheme(), Activations::Int8)
    }

    /// Quantizes with a scheme whose axis 0 is the outputs, and whose axis 1 is the inputs.
    pub fn quantize_with(
        layer: burn::nn::Linear,
        scheme: &Scheme,
        activations: Activations,
    ) -> Result<Self> {
        let weight =
            Weight::quantize(layer.weight, [1, 0], scheme)?.with_activations(activations)?;
        Ok(Self { weight, bias: layer.bias })
    }

    /// The output head that shares the codes of `table`.
    pub fn tied(table: &Embedding) -> Self {
        Self { weight: table.weight.clone(), bias: None }
    }

    /// From `[..., inputs]` to `[..., outputs]`.
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let (weight, bias, shape) = (&self.weight, self.bias.as_ref().map(Param::val), x.dims());
        assert!(
            shape.last() == Some(&weight.dims::<2>()[1]),
            "qtensor: an input of shape {shape:?} does not fit a layer of {} inputs",
            weight.shape()[1]
        );
        let (dtype, x) = flex::in_f32(x);
        let y = match (weight.for_kernels(&x, bias.as_ref()), weight.kept()) {
            (Some(codes), None) => self.product(codes, x, bias),
            (Some(codes), Some(kept)) => {
                // The kept channels meet codes of 0, and would only widen the range of the others.
                let rest = self.product(codes, x.clone() * kept.mask.clone().unsqueeze(), bias);
                rest + linear(x.select(D - 1, kept.channels.clone()), kept.values.clone(), None)
            }
            (None, kept) => {
                let held = weight.saturated(x.clone());
                let x = match kept.filter(|_| weight.activations().params().is_some()) {
                    Some(kept) => held.mask_where(kept.mask.clone().equal_elem(0).expand(shape), x),
                    None => held,
                };
                linear(x, weight.lines(None).transpose(), bias.map(|bias| cast(bias, DType::F32)))
            }
        };
        cast(y, dtype)
    }

    fn product<const D: usize>(
        &self,
        codes: &OnHost,
        x: Tensor<D>,
        bias: Option<Tensor<1>>,
    ) -> Tensor<D> {
        let (mut shape, [outputs, inputs]) = (x.dims(), self.weight.dims());
        let tall = [shape[..D - 1].iter().product(), inputs];
        shape[D - 1] = outputs;
        let x = Floats::of(x);
        let copy;
        let View { buffer, layout } = x.view();
        let rows = match layout.reshaped(&tall) {
            Some(layout) => View { buffer, layout },
            None => {
                copy = cpu::copy(&x.view());
                View { buffer: &copy[..], layout: Layout::contiguous(&tall) }
            }
        };
        let lhs =
            Lhs { operand: Operand::Float(rows), rounding: self.weight.activations().rounding() };
        let rhs = codes.matrix();
        flex::tensor(
            with_bias(bias, outputs, |bias| cpu::matmul(lhs, rhs, bias, &[tall[0], outputs])),
            shape,
        )
    }
}
