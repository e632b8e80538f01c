//! Which element-wise float ops our driver takes from the inner backend.

use burn_backend::TensorMetadata;
use burn_backend::tensor::FloatTensor;
use qtensor_backend_cpu::{self as cpu, Isa};
use qtensor_core::{Binary, Dims, Expr, Layout, Operand, Unary};

use super::floats::{from_order, is_ours, memory_order};
use super::host::Host;
use crate::kernels::Term;
use crate::quantized::broadcast;

/// From this many values on, plain arithmetic gains from our threads, and keeps each row in the
/// cache of the core that made it.
const LEAST_SHARED: usize = 16_384;
/// From this many values on, a vectorized loop pays for the call.
const LEAST_VECTORIZED: usize = 128;
/// From this length on, our rows beat the inner backend's walk over single strided values.
const LEAST_ROW: usize = 8;

fn tensors<'a, T>(expr: &Expr<Term<&'a T>>) -> impl Iterator<Item = &'a T> + Clone {
    expr.operands().filter_map(|term| match *term {
        Term::Tensor(tensor) => Some(tensor),
        Term::Scalar(_) => None,
    })
}

#[inline]
pub(super) fn evaluate<B: Host>(expr: Expr<Term<&FloatTensor<B>>>) -> Option<FloatTensor<B>> {
    let least = match expr {
        Expr::Unary(Unary::Cube | Unary::Exp | Unary::Gelu | Unary::Sigmoid | Unary::Tanh, _) => {
            LEAST_VECTORIZED
        }
        Expr::Unary(Unary::Relu | Unary::Square, _)
        | Expr::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, ..) => LEAST_SHARED,
        Expr::Clamp(_, min, max) if min <= max => LEAST_SHARED,
        _ => return None,
    };
    let (first, second) = match expr {
        Expr::Binary(_, Term::Tensor(x), Term::Tensor(y)) => (x, Some(y)),
        _ => (tensors(&expr).next()?, None),
    };
    let len = B::len(first).max(second.map_or(0, B::len));
    match len {
        ..LEAST_VECTORIZED => None,
        _ if !B::vectorizes(first, second) => in_memory_order::<B>(expr, LEAST_ROW),
        _ if len >= least => in_memory_order::<B>(expr, LEAST_VECTORIZED),
        _ => None,
    }
}

/// The result, if it has rows of at least this length.
fn in_memory_order<B: Host>(
    expr: Expr<Term<&FloatTensor<B>>>,
    least_row: usize,
) -> Option<FloatTensor<B>> {
    if !tensors(&expr).all(is_ours) || Isa::current() == Isa::Portable {
        return None;
    }
    let shape = tensors(&expr).map(TensorMetadata::shape).reduce(|x, y| broadcast(&x, &y))?;
    let mut views = expr.map(|term| match term {
        Term::Tensor(tensor) => Operand::<(), _>::Float(B::view(tensor)),
        Term::Scalar(value) => Operand::Scalar(value),
    });
    // The result lies as the first operand of its size does.
    let whole = views.operands_mut().flat_map(Operand::layouts_mut).find(|layout| {
        layout.len() == shape.num_elements() && layout.axes.iter().all(|it| it.run() == 1)
    });
    let order = whole.map_or_else(|| (0..shape.len()).collect(), |layout| memory_order(layout));
    for layout in views.operands_mut().flat_map(Operand::layouts_mut) {
        *layout = layout.permuted(&order);
    }
    let mut merged = Layout::shared(&order.iter().map(|&axis| shape[axis]).collect::<Dims>());
    views.align(&mut merged);

    (merged.inner().len >= least_row).then(|| {
        let operands = views.as_ref().map(|operand| operand.map(|()| &[][..], B::slots));
        from_order::<B>(cpu::evaluate(operands, &merged.shape()), &shape, &order)
    })
}
