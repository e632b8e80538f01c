//! Whole burn modules: quantizing them, undoing that, moving them, and saying what they hold.

mod budget;
mod config;
pub(crate) mod fill;
mod quantize;
mod summary;
pub(crate) mod ties;
mod transfer;
pub(crate) mod walk;

pub use budget::{Budgeted, Exception, Spared, quantize_within};
pub use config::Config;
pub(crate) use config::{Choice, Seen};
pub use quantize::{dequantize, quantize, quantize_copy};
pub(crate) use quantize::{quantize_as, quantize_weight};
pub use summary::{ParamSummary, Summary, summary};
pub use transfer::transfer;
