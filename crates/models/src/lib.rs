//! Real models, built from stock burn modules for any backend. This crate does not depend on
//! qtensor, which is the proof that a model needs no change to be quantized.

mod activation;
mod bert;
mod checkpoint;
mod decoder;
mod error;
mod gpt2;
mod llama;
mod pooling;
mod resnet;

pub use activation::ActivationName;
pub use bert::{Bert, BertConfig};
pub use checkpoint::{Checkpoint, Pretrained};
pub use decoder::{Cache, LanguageModel};
pub use error::Error;
pub use gpt2::{Gpt2, Gpt2Config};
pub use llama::{Llama, LlamaConfig};
pub use pooling::{Pool, Pooling};
pub use resnet::{ResNet, ResNetConfig};
