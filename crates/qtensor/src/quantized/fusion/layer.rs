//! The patterns that end in a [`Finish`]: a batch norm, and a convolution.

use std::sync::Arc;

use burn_backend::{Shape, TensorMetadata};

use super::{Float, Pattern, Pending, Step, compute_held_layer, fused, is_f32};
use crate::kernels::{Dense, Finish, Kernels, Measured};
use crate::quantized::Quantized;
use crate::quantized::conv::Geometry;

/// Below this many values, holding a batch norm back costs more than it saves.
const LEAST_NORMALIZED: usize = 4096;

/// A convolution of f32 images that are not empty.
#[derive(Clone, Debug)]
pub struct Convolution<K: Kernels> {
    pub input: Measured<K::Inner>,
    pub weight: Arc<Quantized<K>>,
    pub bias: Option<Dense<K>>,
    pub sizes: Geometry,
}

/// What the steps apply to.
#[derive(Clone, Debug)]
enum Source<K: Kernels> {
    Values(Dense<K>),
    Convolution(Convolution<K>),
}

#[derive(Clone, Debug)]
pub(super) struct Layer<K: Kernels> {
    source: Source<K>,
    finish: Finish<K::Inner>,
}

/// Whether `tensor` has one f32 for each channel of a tensor of this shape.
fn is_per_channel<K: Kernels>(tensor: &Float<K>, shape: &Shape) -> bool {
    let fits = |(axis, &len)| len == if axis == 1 { shape[1] } else { 1 };
    tensor.shape().iter().enumerate().all(fits) && is_f32(tensor)
}

fn per_channel<K: Kernels>(tensor: &Float<K>, shape: &Shape) -> Option<Dense<K>> {
    is_per_channel(tensor, shape).then(|| tensor.clone().dense())
}

impl<K: Kernels> Float<K> {
    /// `self - rhs`, if that may start a batch norm.
    #[inline]
    pub(crate) fn fused_sub(&self, rhs: &Self) -> Option<Self> {
        K::FUSED.filter(|_| self.rank() >= 3)?;
        self.fused(Step::Sub(rhs)).or_else(|| {
            let shape = Some(self.shape())
                .filter(|it| it.num_elements() >= LEAST_NORMALIZED && it[1] > 1 && is_f32(self))?;
            let finish = Finish { center: Some(per_channel(rhs, &shape)?), ..Finish::default() };
            let layer = Layer { source: Source::Values(self.clone().dense()), finish };
            Some(Pending::hold(Pattern::Layer(layer), shape, self.device()))
        })
    }
}

impl<K: Kernels> Convolution<K> {
    pub fn hold(self) -> Float<K> {
        compute_held_layer();
        let (shape, device) = (self.sizes.shape(), self.weight.device.clone());
        let layer = Layer { source: Source::Convolution(self), finish: Finish::default() };
        Pending::hold(Pattern::Layer(layer), shape, device)
    }
}

impl<K: Kernels> Layer<K> {
    pub fn has_weights(&self) -> bool {
        matches!(self.source, Source::Convolution(_))
    }

    pub fn then(&mut self, step: Step<'_, K>, shape: &Shape) -> Option<()> {
        let Finish { center, divisor, factor, shift, residual, is_rectified } = &mut self.finish;
        let may_shift = shift.is_none() && residual.is_none();
        let may_multiply = may_shift && factor.is_none();
        let may_divide = may_multiply && divisor.is_none();
        match step {
            _ if *is_rectified => return None,
            Step::Sub(mean) if may_divide && center.is_none() => {
                *center = Some(per_channel(mean, shape)?)
            }
            Step::Div(other) if may_divide => *divisor = Some(per_channel(other, shape)?),
            Step::Mul(other) if may_multiply => *factor = Some(per_channel(other, shape)?),
            // A shift comes first, so that one image of one pixel is summed as a batch of them is.
            Step::Add(other) if may_shift && is_per_channel(other, shape) => {
                *shift = Some(other.clone().dense())
            }
            Step::Add(other) if other.shape() == *shape && residual.is_none() && is_f32(other) => {
                *residual = Some(other.clone().dense())
            }
            Step::Relu => *is_rectified = true,
            _ => return None,
        }
        Some(())
    }

    pub fn compute(self) -> Measured<K::Inner> {
        let finish = &self.finish;
        match self.source {
            Source::Values(input) => Measured::unknown(fused::<K>().finish(input, finish)),
            Source::Convolution(Convolution { input, weight, bias, sizes }) => {
                weight.convolve(input, bias, &sizes, finish)
            }
        }
    }
}
