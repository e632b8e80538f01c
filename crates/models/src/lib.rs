//! Real models, built from stock burn modules for any backend. This crate does not depend on
//! qtensor, which is the proof that a model needs no change to be quantized.

mod activation;
mod bert;
mod checkpoint;
mod error;
mod pooling;

pub use activation::ActivationName;
pub use bert::{Bert, BertConfig};
pub use checkpoint::{Checkpoint, Pretrained};
pub use error::Error;
pub use pooling::{Pool, Pooling};
