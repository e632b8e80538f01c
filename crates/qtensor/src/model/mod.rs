//! Whole burn modules: quantizing them, undoing that, and saying what they hold.

mod config;
mod quantize;
mod summary;
pub(crate) mod walk;

pub use config::Config;
pub use quantize::{dequantize, quantize, quantize_copy};
pub use summary::{ParamSummary, Summary, summary};
