//! A table of vectors.

use burn::module::Module;
use burn::tensor::{Int, Tensor};

use super::default_scheme;
use crate::flex::cast;
use crate::{Result, Scheme, Weight};

/// burn's `Embedding`, in int8.
#[derive(Module, Debug)]
pub struct Embedding {
    /// Of shape `[tokens, features]`.
    pub weight: Weight,
}

impl Embedding {
    /// Quantizes with the default settings. It fails if the weight holds NaN or infinity.
    pub fn quantize(layer: burn::nn::Embedding) -> Result<Self> {
        Self::quantize_with(layer, &default_scheme())
    }

    /// Quantizes with a scheme whose axis 0 is the tokens, and whose axis 1 is the features.
    pub fn quantize_with(layer: burn::nn::Embedding, scheme: &Scheme) -> Result<Self> {
        Ok(Self { weight: Weight::quantize(layer.weight, [0, 1], scheme)? })
    }

    /// From `[batch, tokens]` to `[batch, tokens, features]`. Only the chosen rows are expanded.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let ([batch, count], [_, features]) = (tokens.dims(), self.weight.dims());
        if batch * count * features == 0 {
            return Tensor::zeros(
                [batch, count, features],
                (self.weight.device(), self.weight.dtype()),
            );
        }
        let rows = self.weight.lines(Some(tokens.reshape([batch * count])));
        cast(rows.reshape([batch, count, features]), self.weight.dtype())
    }
}
