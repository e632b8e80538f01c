//! What every qtensor backend agrees on: schemes, layouts, the number rules, and a plain
//! reference that judges the fast kernels. Nothing here knows burn or a device.

mod activations;
mod expr;
mod host;
mod layout;
mod moves;
mod operand;
pub mod outliers;
mod params;
pub mod reference;
mod scheme;
mod window;

pub use activations::Activations;
pub use expr::{Binary, Expr, Unary};
pub use host::{HostInt8, HostKept};
pub use layout::{Axis, Dims, Layout, collapse};
pub use moves::{Span, cat_block, flat_run};
pub use operand::{Grid, Int8, Lhs, MAX_SEGMENT, Operand, Part, Ranges, Rounding, View, segments};
pub use params::{Bits, Extent, Mode, Params};
pub use scheme::{Granularity, Scheme, SchemeError};
pub use window::Window;
