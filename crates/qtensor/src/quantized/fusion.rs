//! The closed list of op patterns that are fused. Their ops are held back until the pattern ends
//! or breaks, and whoever needs the values first computes them.
//!
//! 1. **Attention**, at rank 4: `q @ k'`, then a scalar factor, any `mask_fill`s, `softmax` on the
//!    last axis, and `@ v`.
//! 2. **Batch norm**: `x - mean` along axis 1, then factors and a shift along that axis, the sum
//!    with a tensor of the same shape, and `relu`.
//!
//! Each step but the first and attention's last is optional.

use std::sync::{Arc, OnceLock};

use burn_backend::ops::FloatTensorOps;
use burn_backend::tensor::BoolTensor;
use burn_backend::{DType, Scalar, Shape, TensorMetadata};

use super::Float;
use crate::kernels::{Attention, ChannelAffine, Dense, Fused, Kernels};

/// Below this many values, holding a batch norm back costs more than it saves.
const LEAST_NORMALIZED: usize = 4096;

/// A float tensor whose ops are held back.
#[derive(Debug)]
pub struct Pending<K: Kernels> {
    pattern: Pattern<K>,
    pub(super) shape: Shape,
    value: OnceLock<Dense<K>>,
}

#[derive(Clone, Debug)]
enum Pattern<K: Kernels> {
    Attention(Scores<K>),
    Norm(ChannelAffine<K::Inner>),
}

#[derive(Clone, Debug)]
struct Scores<K: Kernels> {
    attention: Attention<K::Inner>,
    is_softmax: bool,
}

/// An op that may continue a pattern. The held-back tensor is its first operand.
pub(crate) enum Step<'a, K: Kernels> {
    Add(&'a Float<K>),
    Mul(&'a Float<K>),
    Div(&'a Float<K>),
    MulScalar(Scalar),
    DivScalar(Scalar),
    MaskFill(&'a BoolTensor<K::Inner>, Scalar),
    Softmax(usize),
    Relu,
}

fn fused<K: Kernels>() -> &'static dyn Fused<K::Inner> {
    K::FUSED.expect("patterns only start on a device that fuses")
}

fn is_f32<K: Kernels>(tensor: &Float<K>) -> bool {
    tensor.dtype() == DType::F32 && tensor.codes().is_none()
}

/// `tensor`, if it has one f32 for each channel of a tensor of this shape.
fn per_channel<K: Kernels>(tensor: &Float<K>, shape: &Shape) -> Option<Dense<K>> {
    let theirs = tensor.shape();
    let fits =
        theirs.iter().enumerate().all(|(axis, &len)| len == if axis == 1 { shape[1] } else { 1 });
    (fits && is_f32(tensor)).then(|| tensor.clone().dense())
}

impl<K: Kernels> Pending<K> {
    fn start(pattern: Pattern<K>, shape: Shape) -> Float<K> {
        Float::Pending(Arc::new(Self { pattern, shape, value: OnceLock::new() }))
    }

    pub(super) fn input(&self) -> &Dense<K> {
        match &self.pattern {
            Pattern::Attention(scores) => &scores.attention.queries,
            Pattern::Norm(norm) => &norm.input,
        }
    }

    pub(super) fn value(&self) -> &Dense<K> {
        let compute = || match self.pattern.clone() {
            Pattern::Norm(norm) => fused::<K>().channel_affine(norm),
            Pattern::Attention(Scores {
                attention: Attention { queries, keys, factor, masks },
                is_softmax,
            }) => {
                let mut scores = K::matmul_float(queries, keys);
                if let Some(factor) = factor {
                    scores = K::Inner::float_mul_scalar(scores, factor.into());
                }
                for (mask, value) in masks {
                    scores = K::Inner::float_mask_fill(scores, mask, value.into());
                }
                if is_softmax { K::softmax(scores, 3) } else { scores }
            }
        };
        self.value.get_or_init(compute)
    }
}

impl<K: Kernels> Float<K> {
    /// The pattern so far, unless someone has needed its values already.
    #[inline]
    fn open_pattern(&self) -> Option<&Pending<K>> {
        match self {
            Self::Pending(pending) if pending.value.get().is_none() => Some(pending),
            _ => None,
        }
    }

    /// `self - rhs`, if that may start a batch norm.
    #[inline]
    pub(crate) fn fused_sub(&self, rhs: &Self) -> Option<Self> {
        K::FUSED.filter(|_| self.rank() >= 3)?;
        let shape = Some(self.shape()).filter(|shape| {
            shape.num_elements() >= LEAST_NORMALIZED && shape[1] > 1 && is_f32(self)
        })?;
        let center = per_channel(rhs, &shape)?;
        let norm = ChannelAffine {
            input: self.clone().dense(),
            center,
            divisor: None,
            factor: None,
            shift: None,
            residual: None,
            is_rectified: false,
        };
        Some(Pending::start(Pattern::Norm(norm), shape))
    }

    /// `self @ rhs`, if that starts or ends an attention.
    pub(crate) fn fused_matmul(&self, rhs: &Self) -> Option<Self> {
        let fused = K::FUSED.filter(|_| self.rank() == 4 && is_f32(self) && is_f32(rhs))?;
        let (shape, theirs) = (self.shape(), rhs.shape());
        if shape[..2] != theirs[..2] || shape.num_elements() * theirs[3] == 0 {
            return None;
        }
        let rhs = rhs.clone().dense();
        if let Some(Pending {
            pattern: Pattern::Attention(Scores { attention, is_softmax: true }),
            ..
        }) = self.open_pattern()
        {
            return Some(Self::Dense(fused.attention(attention.clone(), rhs)));
        }
        // Keys come transposed, which tells attention from other products.
        K::view(rhs.clone()).layout.axes[2].is_dense().then(|| {
            let attention = Attention {
                queries: self.clone().dense(),
                keys: rhs,
                factor: None,
                masks: Vec::new(),
            };
            let scores = Shape::new([shape[0], shape[1], shape[2], theirs[3]]);
            Pending::start(Pattern::Attention(Scores { attention, is_softmax: false }), scores)
        })
    }

    /// This tensor after one more op, if that continues its pattern.
    #[inline]
    pub(crate) fn fused(&self, step: Step<'_, K>) -> Option<Self> {
        let Pending { pattern, shape, .. } = self.open_pattern()?;
        let pattern = match pattern.clone() {
            Pattern::Attention(scores) => Pattern::Attention(scores.then(step, shape)?),
            Pattern::Norm(norm) => Pattern::Norm(norm_then(norm, step, shape)?),
        };
        Some(Pending::start(pattern, shape.clone()))
    }
}

impl<K: Kernels> Scores<K> {
    fn then(mut self, step: Step<'_, K>, shape: &Shape) -> Option<Self> {
        let Attention { factor, masks, .. } = &mut self.attention;
        let is_bare = factor.is_none() && masks.is_empty();
        match step {
            _ if self.is_softmax => return None,
            Step::MulScalar(value) if is_bare => *factor = Some(value.elem()),
            Step::DivScalar(value) if is_bare => {
                *factor = Some(Some(1.0 / value.elem::<f32>()).filter(|it| it.is_normal())?)
            }
            Step::MaskFill(mask, value)
                if mask
                    .shape()
                    .iter()
                    .zip(shape.iter())
                    .all(|(&len, &full)| len == 1 || len == full) =>
            {
                masks.push((mask.clone(), value.elem()));
            }
            Step::Softmax(3) => self.is_softmax = true,
            _ => return None,
        }
        Some(self)
    }
}

fn norm_then<K: Kernels>(
    mut norm: ChannelAffine<K::Inner>,
    step: Step<'_, K>,
    shape: &Shape,
) -> Option<ChannelAffine<K::Inner>> {
    let is_unshifted = norm.shift.is_none() && norm.residual.is_none();
    let is_unscaled = is_unshifted && norm.factor.is_none();
    match step {
        _ if norm.is_rectified => return None,
        Step::Div(divisor) if is_unscaled && norm.divisor.is_none() => {
            norm.divisor = Some(per_channel(divisor, shape)?)
        }
        Step::Mul(factor) if is_unscaled => norm.factor = Some(per_channel(factor, shape)?),
        Step::Add(other) if other.shape() == *shape && norm.residual.is_none() && is_f32(other) => {
            norm.residual = Some(other.clone().dense())
        }
        Step::Add(shift) if is_unshifted => norm.shift = Some(per_channel(shift, shape)?),
        Step::Relu => norm.is_rectified = true,
        _ => return None,
    }
    Some(norm)
}
