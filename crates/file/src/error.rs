//! What can be wrong with a file, or with a module that is to become one.

use std::path::{Path, PathBuf};

use qtensor_core::SchemeError;

/// The result of a call that can fail on a user's data.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a weight could not be made, read or written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Scheme(#[from] SchemeError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("shapes {0:?} and {1:?} differ")]
    Shapes(Vec<usize>, Vec<usize>),
    #[error("it is missing")]
    Missing,
    #[error("the module has no such parameter")]
    Unused,
    #[error("{0}")]
    Invalid(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Box<Error> },
    #[error("tensor `{path}`: {cause}")]
    Parameter { path: String, cause: Box<Error> },
}

impl Error {
    /// An error with this message.
    pub fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// The same error, naming its file.
    pub fn in_file(self, path: &Path) -> Self {
        Self::File { path: path.into(), cause: self.into() }
    }

    /// The same error, naming its tensor.
    pub fn at(self, path: &str) -> Self {
        Self::Parameter { path: path.into(), cause: self.into() }
    }
}
