//! Element-wise arithmetic with a quantized operand, which the kernels read without expanding it.

use burn_backend::tensor::BoolTensor;
use burn_backend::{BoolDType, DType, Shape, TensorMetadata};
use qtensor_core::{Expr, Layout, Operand, Params, Ranges};

use super::{Float, Output, Quantized, uniform};
use crate::error::OrPanic;
use crate::kernels::{Input, Kernels, Term};

/// An expression that the int8 kernels can compute.
pub(crate) struct Plan<'a, K: Kernels> {
    expr: Expr<Input<K>>,
    shape: Shape,
    /// The quantized operand whose settings apply.
    lead: &'a Quantized<K>,
}

impl<'a, K: Kernels> Plan<'a, K> {
    /// There is none unless an operand is quantized and all are f32.
    #[inline]
    pub fn new(expr: Expr<Term<&'a Float<K>>>) -> Option<Self> {
        let tensors = expr.operands().filter_map(|term| match term {
            Term::Tensor(tensor) => Some(*tensor),
            Term::Scalar(_) => None,
        });
        let lead = leader(tensors.clone())?;
        if tensors.clone().any(|tensor| tensor.dtype() != DType::F32) {
            return None;
        }
        let shape = tensors.map(Float::shape).reduce(|lhs, rhs| broadcast(&lhs, &rhs))?;
        let expr = expr.map(|term| match term {
            Term::Tensor(tensor) => tensor.clone().input(),
            Term::Scalar(value) => Operand::Scalar(value),
        });
        Some(Self { expr, shape, lead })
    }

    pub fn compute(self) -> Float<K> {
        let Self { expr, shape, lead } = self;
        let block = || lead.data.grid.layout.expanded(&shape).block_shape();
        match lead.result_ranges(&shape, || Layout::blocked(&shape, &block())) {
            None => Float::Dense(K::evaluate(expr, shape, &lead.device)),
            Some(ranges) => {
                let data = K::quantize(expr, lead.mode, ranges, &lead.device);
                Quantized::new(data, lead.mode, lead.device.clone()).into()
            }
        }
    }

    pub fn test(self, dtype: BoolDType) -> BoolTensor<K::Inner> {
        K::test(self.expr, self.shape, dtype, &self.lead.device)
    }
}

impl<K: Kernels> Float<K> {
    /// The result, unless the inner backend is the one to compute it.
    #[inline(always)]
    pub(crate) fn computed(expr: Expr<Term<&Self>>) -> Option<Self> {
        if expr.operands().any(|term| matches!(term, Term::Tensor(Self::Quantized(_)))) {
            return Plan::new(expr).map(Plan::compute);
        }
        let dense = expr.map(
            #[inline(always)]
            |term| match term {
                Term::Tensor(Self::Dense(tensor)) => Term::Tensor(tensor),
                Term::Tensor(Self::Pending(pending)) => Term::Tensor(&pending.value().tensor),
                Term::Tensor(Self::Quantized(_)) => unreachable!("it has a plan"),
                Term::Scalar(value) => Term::Scalar(value),
            },
        );
        K::elementwise(dense).map(Self::Dense)
    }
}

/// The first operand that asks for an int8 result, or else the first quantized one.
pub(super) fn leader<'a, K: Kernels>(
    operands: impl Iterator<Item = &'a Float<K>>,
) -> Option<&'a Quantized<K>> {
    operands.filter_map(Float::codes).min_by_key(|tensor| tensor.output == Output::Float)
}

impl<K: Kernels> Quantized<K> {
    /// How to quantize a result of this shape, if this operand asks for that.
    pub(super) fn result_ranges(
        &self,
        shape: &[usize],
        fresh: impl FnOnce() -> Layout,
    ) -> Option<Ranges<K::Bytes, K::Floats>> {
        match self.output {
            Output::Float => None,
            Output::Int8 => Some(Ranges::Fresh(fresh())),
            Output::Int8InRange { min, max } => {
                let params = Params::for_range(self.mode, min, max).or_panic();
                Some(uniform::<K>(self.mode, params, shape, &self.device))
            }
        }
    }
}

/// The shape that two of the same rank broadcast to.
pub(crate) fn broadcast(lhs: &[usize], rhs: &[usize]) -> Shape {
    let size = |(axis, (&left, &right))| match (left, right) {
        (1, len) | (len, 1) => len,
        _ if left == right => left,
        _ => panic!(
            "qtensor: shapes {lhs:?} and {rhs:?} do not broadcast: {left} != {right} at dimension {axis}"
        ),
    };
    lhs.iter().zip(rhs).enumerate().map(size).collect()
}
