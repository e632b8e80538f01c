//! The tests. Each is one function with `#[testgen]`, in any of these modules.

mod arithmetic;
mod burn_api;
mod calibration;
mod chains;
mod comparing;
mod conv;
mod everyday;
pub(crate) mod files;
mod floats;
mod fusion;
pub(crate) mod layers;
mod matmul;
mod models;
mod moves;
mod onnx;
mod quantizing;
mod training;

/// What nearly every module of tests needs.
mod prelude {
    pub use burn::tensor::backend::Backend;
    pub use burn::tensor::{Tensor, TensorData, s};
    pub use qtensor::{Mode, QBackend, QTensor, QTensorExt, Scheme};
    pub use qtensor_testgen::testgen;

    pub use crate::support::*;
}

use prelude::{Backend, QBackend};

qtensor_testgen::suite!("src/cases/mod.rs");
