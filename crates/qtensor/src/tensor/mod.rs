//! Making quantized tensors, and what users can do with them beyond burn's own methods.

mod constructors;
mod extension;

pub use constructors::QTensor;
pub use extension::QTensorExt;
