//! The tests. Each is one function with `#[testgen]`, in any of these modules.

mod files;
#[path = "../../../../tests/src/cases/layers.rs"]
pub mod layers;
mod modules;

/// What every module of tests needs.
mod prelude {
    pub use qtensor_nn::Mode;
    pub use qtensor_testgen::testgen;

    pub use crate::devices::{Backend, QBackend, floats, host, random, values};
    pub use crate::numbers::*;
}

use prelude::{Backend, QBackend};

qtensor_testgen::suite!("src/cases/mod.rs");
