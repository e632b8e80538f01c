//! Quantized tensors inside burn's `Autodiff`.

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops, unary};
use burn_backend::Backend;
use burn_backend::tensor::FloatTensor;

use super::QBackend;
use crate::quantized::Float;

impl<B: QBackend, C: CheckpointStrategy> QBackend for Autodiff<B, C> {
    type Kernels = B::Kernels;

    fn wrap(tensor: Float<B::Kernels>) -> FloatTensor<Self> {
        FloatTensor::<Self>::new(B::wrap(tensor))
    }

    fn unwrap(tensor: FloatTensor<Self>) -> Float<B::Kernels> {
        B::unwrap(tensor.primitive)
    }

    fn map_value(
        mut tensor: FloatTensor<Self>,
        change: impl FnOnce(Float<B::Kernels>) -> Float<B::Kernels>,
    ) -> FloatTensor<Self> {
        tensor.primitive = B::map_value(tensor.primitive, change);
        tensor
    }

    fn in_place_of(value: Float<B::Kernels>, original: FloatTensor<Self>) -> FloatTensor<Self> {
        StraightThrough.prepare::<C>([original.node]).compute_bound().stateless(B::wrap(value))
    }
}

#[derive(Debug)]
struct StraightThrough;

impl<B: Backend> Backward<B, 1> for StraightThrough {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        unary::<B, _>(ops.parents, ops.node, grads, |gradient| gradient);
    }
}
