//! qtensor's safetensors files, which `docs/file-format.md` describes. Nothing here depends on burn,
//! so that each version of it reads and writes the same files.

mod error;
mod format;
mod paths;
mod reader;
mod writer;

pub use error::{Error, Result};
pub use format::{Weight, check, from_file};
pub use paths::{Fields, Layer};
pub use reader::{Index, Reader};
pub use writer::Writer;
