//! The one driver of element-wise work. A tile of each operand is dequantized into the first-level
//! cache, the operation is applied, and the result goes straight to its sink.
#![allow(unsafe_code)]

use qtensor_core::reference::Input;
use qtensor_core::{Binary, Expr, Int8, Layout, Operand, Unary, View};

use crate::Values;
use crate::arithmetic::{Stream, arithmetic};
use crate::isa::dispatch;
use crate::output::{Dest, build_in_pieces};
use crate::simd::{Function, LANES, Simd, math};
use crate::tile::{Scratch, TILE, Tile};
use crate::{Isa, convert, moves, transpose};

/// The values of `expr` at each position of `shape`, in row-major order.
pub fn evaluate(expr: Expr<Input<'_>>, shape: &[usize]) -> Values<f32> {
    let mut layout = Layout::shared(shape);
    Source::with(expr, &mut layout, |source, layout| {
        // SAFETY: the tiles cover the piece, and `write` fills each.
        unsafe {
            build_in_pieces(layout.len(), LANES, |piece, mut dest| {
                for (range, tile) in
                    Tile::cover_by(piece, layout.inner().len, source.longest_tile())
                {
                    source.write(tile, dest.part(range));
                }
            })
        }
    })
}

/// Whether `expr` is nonzero at each position of `shape`.
pub fn test(expr: Expr<Input<'_>>, shape: &[usize]) -> Values<bool> {
    let mut layout = Layout::shared(shape);
    Source::with(expr, &mut layout, |source, layout| {
        // SAFETY: the tiles cover the piece, and each is filled.
        unsafe {
            build_in_pieces(layout.len(), LANES, |piece, mut dest| {
                let mut scratch = Scratch::new();
                for (range, tile) in Tile::cover(piece, layout.inner().len) {
                    let values = source.read(tile, &mut scratch);
                    dest.part(range).fill_with(|index| values[index] != 0.0);
                }
            })
        }
    })
}

/// An expression that gives its values a tile at a time.
pub struct Source<'a> {
    pub isa: Isa,
    pub expr: Expr<Input<'a>>,
}

fn transposed_codes<'a, 'b>(operand: &'a Input<'b>) -> Option<&'a View<&'b [i8]>> {
    let Operand::Int8(Int8 { codes, .. }) = operand else { return None };
    transpose::dense_axis(&codes.layout).map(|_| codes)
}

impl Source<'_> {
    /// Lines `expr` up with `output`, and hands both to `sink`.
    pub fn with<T>(
        expr: Expr<Input<'_>>,
        output: &mut Layout,
        sink: impl FnOnce(&Source<'_>, &Layout) -> T,
    ) -> T {
        let copies: Vec<_>;
        let mut expr = expr;
        // Reading transposed codes row by row would miss the cache on each one.
        if expr.operands().any(|it| transposed_codes(it).is_some()) {
            copies = expr.operands().map(|it| transposed_codes(it).map(moves::copy)).collect();
            for (operand, copy) in expr.operands_mut().zip(&copies) {
                if let (Operand::Int8(Int8 { codes, .. }), Some(buffer)) = (operand, copy) {
                    *codes = View { buffer, layout: Layout::contiguous(&codes.layout.shape()) };
                }
            }
        }
        expr.align(output);
        sink(&Source { isa: Isa::current(), expr }, output)
    }

    /// Each new tile waits for the stores of the last, so those that need no scratch take whole rows.
    fn longest_tile(&self) -> usize {
        let is_in_place = |x| Stream::in_place(x, Tile { row: 0, column: 0, len: 1 }).is_some();
        match &self.expr {
            Expr::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, x, y)
                if is_in_place(x) && is_in_place(y) =>
            {
                usize::MAX
            }
            _ => TILE,
        }
    }

    /// Writes all of `dest`.
    pub fn write(&self, tile: Tile, dest: Dest<'_, f32>) {
        let isa = self.isa;
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        match &self.expr {
            Expr::Read(x) => write_operand(isa, x, tile, dest),
            Expr::Unary(op, x) => {
                let x = read_operand(isa, x, tile, &mut first);
                dispatch!(isa, |s| unary(s, *op, x, dest));
            }
            &Expr::Binary(
                op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div),
                ref x,
                ref y,
            ) => {
                let x = Stream::of(isa, x, tile, &mut first);
                let y = Stream::of(isa, y, tile, &mut second);
                dispatch!(isa, |s| arithmetic(s, op, x, y, dest));
            }
            Expr::Binary(op, x, y) => {
                let x = read_operand(isa, x, tile, &mut first);
                let y = read_operand(isa, y, tile, &mut second);
                dispatch!(isa, |_s| binary(*op, x, y, dest));
            }
            Expr::Clamp(x, min, max) => {
                let x = read_operand(isa, x, tile, &mut first);
                let clamp = |x| Expr::Clamp(x, *min, *max).value();
                dispatch!(isa, |_s| map(x, dest, clamp));
            }
        }
    }

    pub fn read<'a>(&'a self, tile: Tile, scratch: &'a mut Scratch<f32>) -> &'a [f32] {
        match &self.expr {
            Expr::Read(operand) => read_operand(self.isa, operand, tile, scratch),
            // SAFETY: `write` fills its destination.
            _ => unsafe { scratch.filled(tile.len, |dest| self.write(tile, dest)) },
        }
    }
}

/// Writes all of `dest`.
pub fn write_operand(isa: Isa, operand: &Input<'_>, tile: Tile, mut dest: Dest<'_, f32>) {
    dispatch!(isa, |s| match operand {
        &Operand::Scalar(value) => dest.fill_with(|_| value),
        Operand::Float(view) => tile.slots(&view.layout).copy(view.buffer, dest),
        Operand::Int8(tensor) => convert::dequantize(s, tensor, tile, dest),
    });
}

/// The values of a tile, in place if they are neighbouring floats.
pub fn read_operand<'a>(
    isa: Isa,
    operand: &'a Input<'_>,
    tile: Tile,
    scratch: &'a mut Scratch<f32>,
) -> &'a [f32] {
    match operand {
        Operand::Float(view) => tile.slots(&view.layout).read(view.buffer, scratch),
        // SAFETY: `write_operand` fills its destination.
        _ => unsafe { scratch.filled(tile.len, |dest| write_operand(isa, operand, tile, dest)) },
    }
}

#[inline(always)]
fn map(x: &[f32], mut dest: Dest<'_, f32>, function: impl Fn(f32) -> f32) {
    let x = &x[..dest.len()];
    dest.fill_with(
        #[inline(always)]
        |index| function(x[index]),
    );
}

/// Gives each listed operation a loop of its own, which the compiler then vectorizes.
macro_rules! specialize {
    ($op:ident: $type:ident [$($name:ident)*], $body:expr) => {
        match $op {
            $($type::$name => {
                let $op = || $type::$name;
                $body
            })*
            _ => {
                let $op = || $op;
                $body
            }
        }
    };
}

#[inline(always)]
fn unary<S: Simd>(s: S, op: Unary, x: &[f32], dest: Dest<'_, f32>) {
    match op {
        Unary::Exp => math::Exp.map(s, x, dest),
        Unary::Gelu => math::Gelu.map(s, x, dest),
        Unary::Tanh => math::Tanh.map(s, x, dest),
        Unary::Sigmoid => math::Sigmoid.map(s, x, dest),
        _ => specialize!(
            op: Unary[Neg Abs Sign Square Cube Recip Sqrt Round Floor Ceil Trunc Relu],
            map(x, dest, #[inline(always)] |x| op().apply(x))
        ),
    }
}

#[inline(always)]
fn binary(op: Binary, x: &[f32], y: &[f32], mut dest: Dest<'_, f32>) {
    let (x, y) = (&x[..dest.len()], &y[..dest.len()]);
    specialize!(
        op: Binary[AtLeast AtMost Equal NotEqual Lower LowerEqual Greater GreaterEqual],
        dest.fill_with(#[inline(always)] |index| op().apply(x[index], y[index]))
    );
}
