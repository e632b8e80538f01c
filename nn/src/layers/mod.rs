//! The int8 twins of burn's layers.

mod conv;
mod embedding;
mod linear;

use burn::tensor::Tensor;
pub use conv::Conv2d;
pub use embedding::Embedding;
pub use linear::Linear;
use qtensor_backend_cpu as cpu;

use crate::Scheme;
use crate::flex::Floats;

fn default_scheme() -> Scheme {
    Scheme::symmetric().per_channel(0)
}

/// Hands `work` the values of a bias on burn-flex.
fn with_bias<T>(
    bias: Option<Tensor<1>>,
    outputs: usize,
    work: impl FnOnce(Option<&[f32]>) -> T,
) -> T {
    let bias = bias.map(Floats::of);
    let bias = bias.as_ref().map(|bias| cpu::row_major(&bias.view()));
    if let Some(len) = bias.as_deref().map(<[f32]>::len) {
        assert!(len == outputs, "qtensor: a bias of size {len} does not fit {outputs} outputs");
    }
    work(bias.as_deref())
}
