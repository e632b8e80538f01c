//! Quantization-aware training: rounding in the forward pass, with gradients that pass through it.

mod fake;
mod prepared;
mod range;

pub use fake::FakeQuantize;
pub use prepared::{Prepared, Training, prepare};
pub use range::MovingRange;
