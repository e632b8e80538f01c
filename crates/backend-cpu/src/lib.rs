//! qtensor's CPU kernels, over slices. Nothing here knows burn.
//!
//! Each kernel is written once, on 16-lane vectors, and compiled for every [`Isa`]. Threads come
//! from rayon's pool, so their number follows the CPU affinity and `RAYON_NUM_THREADS`.

mod arithmetic;
mod buffer;
mod convert;
mod elementwise;
mod finish;
mod idle;
mod isa;
#[doc(hidden)]
pub mod limits;
mod matmul;
mod moves;
mod normalize;
mod output;
mod pool;
mod pooling;
mod quantize;
mod simd;
mod tile;
mod transpose;
mod values;

pub use buffer::{Buffer, plain, plain_grid};
pub use elementwise::{evaluate, test};
pub use finish::{Affine, Finish};
pub use isa::{Isa, IsaError};
pub use matmul::{Convolved, attention, convolve, matmul, matmul_float, round_images};
pub use moves::{RowMajor, assemble, copy, gather, overwrite, row_major};
pub use normalize::{layer_norm, softmax};
pub use pool::threads;
pub use pooling::{max_pool, mean_pool};
pub use quantize::{fit, quantize};
pub use transpose::Element;
pub use values::{Values, release_memory};
