//! The closed list of op patterns that are fused. Their ops are held back until the pattern ends
//! or breaks, and whoever needs the values first computes them.
//!
//! 1. **Attention**, at rank 4: `q @ k'`, then a scalar factor, any `mask_fill`s, `softmax` on the
//!    last axis, and `@ v`.
//! 2. **Batch norm**: `x - mean` along axis 1, then factors and a shift along that axis, the sum
//!    with a tensor of the same shape, and `relu`.
//! 3. **An int8 `conv2d`**, and then the steps of a batch norm.
//!
//! Each step but the first and attention's last is optional.

mod attention;
mod layer;
mod pending;

use burn_backend::tensor::BoolTensor;
use burn_backend::{DType, Scalar, TensorMetadata};

use self::attention::Scores;
pub(super) use self::layer::Convolution;
use self::layer::Layer;
pub use self::pending::Pending;
pub(crate) use self::pending::compute_held_layer;
use super::Float;
use crate::kernels::{Fused, Kernels, Measured};

#[derive(Clone, Debug)]
enum Pattern<K: Kernels> {
    Attention(Scores<K>),
    Layer(Layer<K>),
}

impl<K: Kernels> Pattern<K> {
    fn has_weights(&self) -> bool {
        matches!(self, Self::Layer(layer) if layer.has_weights())
    }

    fn compute(self) -> Measured<K::Inner> {
        match self {
            Self::Attention(scores) => Measured::unknown(scores.compute()),
            Self::Layer(layer) => layer.compute(),
        }
    }
}

/// An op that may continue a pattern. The held-back tensor is its first operand.
pub(crate) enum Step<'a, K: Kernels> {
    Add(&'a Float<K>),
    Sub(&'a Float<K>),
    Mul(&'a Float<K>),
    Div(&'a Float<K>),
    MulScalar(Scalar),
    DivScalar(Scalar),
    MaskFill(&'a BoolTensor<K::Inner>, Scalar),
    Softmax(usize),
    Relu,
}

pub(super) fn fused<K: Kernels>() -> &'static dyn Fused<K> {
    K::FUSED.expect("patterns only start on a device that fuses")
}

fn is_f32<K: Kernels>(tensor: &Float<K>) -> bool {
    tensor.dtype() == DType::F32 && tensor.codes().is_none()
}

impl<K: Kernels> Float<K> {
    /// This tensor after one more op, if that continues its pattern. It may change in place, so
    /// the caller must own it and use only the result.
    #[inline]
    pub(crate) fn fused(&self, step: Step<'_, K>) -> Option<Self> {
        let Self::Pending(pending) = self else { return None };
        pending.continued(|pattern| match pattern {
            Pattern::Attention(scores) => scores.then(step, &pending.shape),
            Pattern::Layer(layer) => layer.then(step, &pending.shape),
        })
    }
}
