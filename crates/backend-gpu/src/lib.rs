//! Launches qtensor's shaders on burn-wgpu's own buffers. Nothing is copied to the host but what a
//! caller reads.

mod buffer;
mod device;
mod elementwise;
mod launch;
mod matmul;
mod moves;

pub use buffer::Buffer;
pub use device::{Gpu, GpuError};
pub use elementwise::{Input, evaluate, fit, quantize, test};
pub use launch::{Tuning, with_tuning};
pub use matmul::{ROW_ALIGN, matmul};
pub use moves::{assemble, gather};
