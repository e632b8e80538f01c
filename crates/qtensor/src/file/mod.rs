//! Quantized modules as safetensors files.

mod format;
mod load;
mod reader;
mod save;

pub use load::{is_quantized_file, load};
pub use save::save;
