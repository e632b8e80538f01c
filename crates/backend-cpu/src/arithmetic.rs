//! The four operations on one tile. They are so cheap that writing a dequantized operand out, even to
//! the first-level cache, would double their time.

use qtensor_core::reference::Input;
use qtensor_core::{Binary, Int8, Operand, Params, View};

use crate::elementwise::read_operand;
use crate::output::Dest;
use crate::simd::{Simd, vectors};
use crate::tile::{Scratch, Tile};
use crate::{Isa, convert};

/// A tile of an operand, in a form whose vectors need no pass through memory.
#[derive(Clone, Copy)]
pub enum Stream<'a> {
    Constant(f32),
    Floats(&'a [f32]),
    Codes(&'a [i8], Params),
}

impl<'a> Stream<'a> {
    #[inline(always)]
    pub fn of(isa: Isa, operand: &'a Input<'_>, tile: Tile, scratch: &'a mut Scratch<f32>) -> Self {
        match Self::in_place(operand, tile) {
            Some(stream) => stream,
            None => Self::Floats(read_operand(isa, operand, tile, scratch)),
        }
    }

    /// The stream, if it needs no scratch. That is the same for every tile of an operand.
    #[inline(always)]
    pub fn in_place(operand: &'a Input<'_>, tile: Tile) -> Option<Self> {
        Some(match operand {
            &Operand::Scalar(value) => Self::Constant(value),
            Operand::Float(View { buffer, layout }) if layout.inner().is_shared() => {
                Self::Constant(buffer[tile.slots(layout).first])
            }
            Operand::Float(View { buffer, layout }) if layout.inner().is_dense() => {
                Self::Floats(&buffer[tile.slots(layout).first..][..tile.len])
            }
            Operand::Int8(Int8 { codes, grid })
                if codes.layout.inner().is_dense() && grid.layout.inner().is_shared() =>
            {
                let codes = &codes.buffer[tile.slots(&codes.layout).first..][..tile.len];
                Self::Codes(codes, grid.params(tile.slots(&grid.layout).first))
            }
            _ => return None,
        })
    }
}

/// Runs `$body` with `$stream!(lanes)` as the stream's vector there, in a copy for each form.
macro_rules! each_form {
    ($s:ident, $stream:ident[..$len:expr], $body:expr) => {
        match $stream {
            Stream::Constant(value) => {
                macro_rules! $stream {
                    ($lanes:expr) => {
                        $s.splat(value)
                    };
                }
                $body
            }
            Stream::Floats(values) => {
                let values = &values[..$len];
                macro_rules! $stream {
                    ($lanes:expr) => {
                        $s.load(&values[$lanes])
                    };
                }
                $body
            }
            Stream::Codes(codes, Params { scale, zero_point }) => {
                let (codes, scale, zero_point) =
                    (&codes[..$len], $s.splat(scale), $s.splat_i(zero_point.into()));
                macro_rules! $stream {
                    ($lanes:expr) => {
                        convert::values($s, $s.load_bytes(&codes[$lanes]), scale, zero_point)
                    };
                }
                $body
            }
        }
    };
}

/// Writes all of `dest`.
#[inline(always)]
pub fn arithmetic<S: Simd>(
    s: S,
    op: Binary,
    x: Stream<'_>,
    y: Stream<'_>,
    mut dest: Dest<'_, f32>,
) {
    let len = dest.len();
    macro_rules! with {
        ($function:ident) => {
            each_form!(
                s,
                x[..len],
                each_form!(
                    s,
                    y[..len],
                    vectors!(len, |lanes| {
                        s.store(dest.part(lanes()), s.$function(x!(lanes()), y!(lanes())));
                    })
                )
            )
        };
    }
    match op {
        Binary::Add => with!(add),
        Binary::Sub => with!(sub),
        Binary::Mul => with!(mul),
        Binary::Div => with!(div),
        _ => unreachable!("{op:?} is not one of the four operations"),
    }
}
