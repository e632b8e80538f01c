#![doc = include_str!("../README.md")]

mod file;
mod flex;
mod handoff;
mod layers;
mod weight;

pub use file::{load, save};
pub use layers::{Conv2d, Embedding, Linear};
pub use qtensor_backend_cpu::{Isa, IsaError};
pub use qtensor_core::{
    Activations, Bits, Granularity, HostInt8, HostKept, Mode, Scheme, SchemeError,
};
pub use qtensor_file::{Error, Result};
pub use weight::Weight;
