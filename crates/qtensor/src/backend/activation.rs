//! Activation functions.

use burn_backend::Scalar;
use burn_backend::ops::ActivationOps;
use qtensor_core::{Expr, Unary};

use super::Int8Backend;
use crate::kernels::{Kernels, Term};
use crate::quantized::{Float, Step};

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> ActivationOps<Self> for Int8Backend<K> {
    unary! {
        gelu => Gelu,
        sigmoid => Sigmoid,
    }

    fn relu(tensor: Float<K>) -> Float<K> {
        (tensor.fused(Step::Relu))
            .or_else(|| Float::computed(Expr::Unary(Unary::Relu, Term::Tensor(&tensor))))
            .unwrap_or_else(|| Float::Dense(K::Inner::relu(tensor.dense())))
    }

    fn softmax(tensor: Float<K>, dim: usize) -> Float<K> {
        tensor
            .fused(Step::Softmax(dim))
            .unwrap_or_else(|| Float::Dense(K::softmax(tensor.dense(), dim)))
    }

    forward! {
        leaky_relu(tensor: F, negative_slope: Scalar) -> F;
        relu_backward(output: F, grad: F) -> F;
        prelu(tensor: R, alpha: F) -> F;
        gelu_backward(x: F, grad: F) -> F;
        sigmoid_backward(output: F, grad: F) -> F;
        hard_sigmoid(tensor: F, alpha: Scalar, beta: Scalar) -> F;
        log_sigmoid(tensor: F) -> F;
        log_softmax(tensor: R, dim: usize) -> F;
        softmin(tensor: R, dim: usize) -> F;
        log_sigmoid_backward(x: F, grad: F) -> F;
    }
}
