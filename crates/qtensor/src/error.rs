//! The one error type.

use burn_backend::{DataError, ExecutionError};
use qtensor_core::SchemeError;

/// The result of a call that can fail on a user's data.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It converts to and from burn's errors with `?`.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Scheme(#[from] SchemeError),
    #[error("data of shape {shape:?} does not fit a tensor of rank {rank}")]
    Rank { shape: Vec<usize>, rank: usize },
    #[error("shapes {0:?} and {1:?} differ")]
    Shapes(Vec<usize>, Vec<usize>),
    #[error("expected {expected} {what}, but got {actual}")]
    Count { what: &'static str, expected: usize, actual: usize },
    #[error("code {0} is not an integer in -128..=127")]
    Code(f64),
    #[error("the tensor holds floats, not int8 codes")]
    NotQuantized,
    #[error("burn's scheme: {0}")]
    BurnScheme(String),
    #[error("parameter `{0}` holds NaN or infinity")]
    NotFinite(String),
    #[error("pattern `{pattern}` matches no {what}; the model has {}", examples(paths))]
    Pattern { pattern: String, what: &'static str, paths: Vec<String> },
    #[error(
        "nothing to quantize: no layer of a known kind is left, and no parameter was included by path"
    )]
    NothingToQuantize,
    #[error("the two models differ at parameter `{0}`")]
    ModelsDiffer(String),
    #[error("{0}")]
    Setting(String),
    #[error(
        "the budget of {budget} cannot be met: the least loss with any layer in int8 was {least}"
    )]
    Budget { budget: f64, least: f64 },
    #[error("it is missing")]
    Missing,
    #[error("the module has no such parameter")]
    Unused,
    #[error("{0}")]
    Invalid(String),
    #[error("{}: {cause}", path.display())]
    File { path: std::path::PathBuf, cause: Box<Error> },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("tensor `{path}`: {cause}")]
    Parameter { path: String, cause: Box<Error> },
    #[error("{}", reason(.0))]
    Execution(ExecutionError),
    #[error(transparent)]
    Data(#[from] DataError),
}

fn reason(error: &ExecutionError) -> &str {
    let (ExecutionError::WithContext { reason } | ExecutionError::Generic { reason, .. }) = error;
    reason
}

impl From<ExecutionError> for Error {
    fn from(error: ExecutionError) -> Self {
        Self::Execution(error)
    }
}

impl From<qtensor_file::Error> for Error {
    fn from(error: qtensor_file::Error) -> Self {
        use qtensor_file::Error as Theirs;
        match error {
            Theirs::Scheme(error) => Self::Scheme(error),
            Theirs::Io(error) => Self::Io(error),
            Theirs::Shapes(first, second) => Self::Shapes(first, second),
            Theirs::Missing => Self::Missing,
            Theirs::Unused => Self::Unused,
            Theirs::Invalid(cause) => Self::Invalid(cause),
            Theirs::File { path, cause } => Self::from(*cause).in_file(&path),
            Theirs::Parameter { path, cause } => Self::from(*cause).at(&path),
        }
    }
}

fn examples(paths: &[String]) -> String {
    const SHOWN: usize = 4;
    match paths.len().checked_sub(SHOWN) {
        _ if paths.is_empty() => "none".into(),
        None | Some(0) => paths.join(", "),
        Some(rest) => format!("{} and {rest} more", paths[..SHOWN].join(", ")),
    }
}

impl Error {
    pub(crate) fn in_file(self, path: &std::path::Path) -> Self {
        Self::File { path: path.into(), cause: self.into() }
    }

    pub(crate) fn at(self, path: &str) -> Self {
        Self::Parameter { path: path.into(), cause: self.into() }
    }
}

impl From<Error> for ExecutionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Execution(error) => error,
            other => Self::WithContext { reason: other.to_string() },
        }
    }
}

/// For burn's traits and our short forms, which cannot return an error.
pub(crate) trait OrPanic<T> {
    fn or_panic(self) -> T;
}

impl<T, E: std::fmt::Display> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("qtensor: {error}"),
        }
    }
}
