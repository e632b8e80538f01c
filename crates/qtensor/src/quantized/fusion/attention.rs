//! The pattern of attention.

use burn_backend::ops::FloatTensorOps;
use burn_backend::{Shape, TensorMetadata};

use super::{Float, Pattern, Pending, Step, is_f32};
use crate::kernels::{Attention, Dense, Kernels};

#[derive(Clone, Debug)]
pub(super) struct Scores<K: Kernels> {
    attention: Attention<K::Inner>,
    is_softmax: bool,
}

impl<K: Kernels> Float<K> {
    /// `self @ rhs`, if that starts or ends an attention.
    pub(crate) fn fused_matmul(&self, rhs: &Self) -> Option<Self> {
        let fused = K::FUSED.filter(|_| self.rank() == 4 && is_f32(self) && is_f32(rhs))?;
        let (shape, theirs) = (self.shape(), rhs.shape());
        if shape[..2] != theirs[..2] || shape.num_elements() * theirs[3] == 0 {
            return None;
        }
        let rhs = rhs.clone().dense();
        if let Self::Pending(pending) = self
            && let Some(Pattern::Attention(Scores { attention, is_softmax: true })) =
                pending.pattern()
        {
            return Some(Self::Dense(fused.attention(attention, rhs)));
        }
        // Keys come transposed, which tells attention from other products.
        K::view(rhs.clone()).layout.axes[2].is_dense().then(|| {
            let attention = Attention {
                queries: self.clone().dense(),
                keys: rhs,
                factor: None,
                masks: Vec::new(),
            };
            let pattern = Pattern::Attention(Scores { attention, is_softmax: false });
            let scores = Shape::new([shape[0], shape[1], shape[2], theirs[3]]);
            Pending::hold(pattern, scores, self.device())
        })
    }
}

impl<K: Kernels> Scores<K> {
    pub fn then(&mut self, step: Step<'_, K>, shape: &Shape) -> Option<()> {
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
        Some(())
    }

    /// The scores themselves, for a pattern that broke off.
    pub fn compute(self) -> Dense<K> {
        let Attention { queries, keys, factor, masks } = self.attention;
        let mut scores = K::matmul_float(queries, keys);
        if let Some(factor) = factor {
            scores = K::Inner::float_mul_scalar(scores, factor.into());
        }
        for (mask, value) in masks {
            scores = K::Inner::float_mask_fill(scores, mask, value.into());
        }
        if self.is_softmax { K::softmax(scores, 3) } else { scores }
    }
}
