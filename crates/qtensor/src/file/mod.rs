//! Quantized modules as safetensors files.

mod load;
mod save;

pub use load::{is_quantized_file, load};
pub use save::save;
