//! qtensor's conformance suite, as a library.
//!
//! To run the part that uses only burn's API on your own backend, add this crate as a
//! dev-dependency, and a test target with `harness = false` that holds one line:
//!
//! ```no_run
//! qtensor_conformance::main!(Target::burn::<burn_flex::Flex>("flex"));
//! ```

#[macro_use]
mod support;

mod cases;
pub mod harness;
mod numbers;
mod reference;
mod targets;

#[doc(hidden)]
pub use cases::files::Mixed;
pub use reference::Reference;

/// Defines a `main` that runs the suite on each [`Target`](harness::Target).
#[macro_export]
macro_rules! main {
    ($($target:expr),+ $(,)?) => {
        fn main() -> std::process::ExitCode {
            use $crate::harness::Target;
            $crate::harness::run(vec![$($target),+])
        }
    };
}

/// The code in the manual runs as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/models.md")]
    struct Models;
    #[doc = include_str!("../../docs/training.md")]
    struct Training;
}
