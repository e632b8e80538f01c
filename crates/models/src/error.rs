//! Why a model could not be built.

use std::path::PathBuf;

/// A checkpoint or configuration that cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("{} is not a valid safetensors file: {cause}", path.display())]
    Format { path: PathBuf, cause: safetensors::SafeTensorError },
    #[error("the checkpoint has no tensor `{0}`")]
    MissingTensor(String),
    #[error("tensor `{name}` has shape {actual:?}, but the configuration needs {expected:?}")]
    Shape { name: String, expected: Vec<usize>, actual: Vec<usize> },
    #[error("tensor `{name}` has type {dtype}, not f32, f16 or bf16")]
    Type { name: String, dtype: safetensors::Dtype },
    #[error("unsupported configuration: {0}")]
    Unsupported(String),
}

pub(crate) fn require(is_supported: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if is_supported { Ok(()) } else { Err(Error::Unsupported(otherwise())) }
}
