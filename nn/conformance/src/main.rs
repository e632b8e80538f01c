//! qtensor-nn on each device: the layer cases of the main suite, and those of its own API.

mod cases;
mod devices;
#[path = "../../../tests/src/harness.rs"]
#[allow(dead_code, unused_imports, reason = "the main suite uses the rest")]
mod harness;
#[path = "../../../tests/src/numbers.rs"]
mod numbers;

use qtensor_nn::Isa;

use crate::devices::{Flex, FlexWithGradients, Gpu, target};

fn main() -> std::process::ExitCode {
    harness::run(vec![
        target::<Flex>("cpu"),
        target::<Flex>("portable").on(Isa::Portable),
        target::<FlexWithGradients>("autodiff"),
        target::<Gpu>("gpu"),
    ])
}
