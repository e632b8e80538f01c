//! Every kernel as a plain loop over positions. It is slow, and it defines the right answer.

use crate::{Expr, Extent, Grid, Int8, Layout, Lhs, Mode, Operand, Params, Part, Ranges, View};

/// An operand in host memory.
pub type Input<'a> = Operand<&'a [i8], &'a [f32]>;

fn params(grid: &Grid<&[i8], &[f32]>, index: usize) -> Params {
    grid.params(grid.layout.slot(index))
}

fn element<T: Copy>(view: &View<&[T]>, index: usize) -> T {
    view.buffer[view.layout.slot(index)]
}

/// The values of `expr` at each position of `shape`, in row-major order.
pub fn evaluate(expr: Expr<Input<'_>>, shape: &[usize]) -> Vec<f32> {
    let expr = expr.map(|mut operand| {
        operand.layouts_mut().for_each(|layout| layout.expand(shape));
        operand
    });
    let read = |operand: &Input<'_>, index| match operand {
        Operand::Scalar(value) => *value,
        Operand::Float(view) => element(view, index),
        Operand::Int8(Int8 { codes, grid }) => {
            params(grid, index).dequantize(element(codes, index))
        }
    };
    let value = |index| expr.as_ref().map(|operand| read(operand, index)).value();
    (0..shape.iter().product()).map(value).collect()
}

/// The values of `expr`, quantized. A given grid is returned as it came.
pub fn quantize(
    expr: Expr<Input<'_>>,
    mode: Mode,
    ranges: Ranges<&[i8], &[f32]>,
) -> Int8<Vec<i8>, Vec<f32>> {
    let shape = ranges.layout().shape();
    let values = evaluate(expr, &shape);
    let grid = match ranges {
        Ranges::Given(grid) => grid.map(|bytes| bytes.to_vec(), |floats| floats.to_vec()),
        Ranges::Fresh(layout) => {
            let mut extents = vec![Extent::ZERO; layout.blocks()];
            for (index, &value) in values.iter().enumerate() {
                let extent = &mut extents[layout.slot(index)];
                *extent = extent.with(value);
            }
            let params = extents.into_iter().map(|extent| Params::covering(mode, extent));
            let (scales, zero_points) = params.map(|it| (it.scale, it.zero_point)).unzip();
            Grid { scales, zero_points: (mode == Mode::Affine).then_some(zero_points), layout }
        }
    };
    let borrowed = grid.map(Vec::as_slice, Vec::as_slice);
    let code = |(index, &value)| params(&borrowed, index).quantize(mode, value);
    let buffer = values.iter().enumerate().map(code).collect();
    Int8 { codes: View { buffer, layout: Layout::contiguous(&shape) }, grid }
}

/// A buffer of `len` zeros, with each part written over it.
pub fn assemble<T: Copy + Default>(len: usize, parts: &[Part<&[T]>]) -> Vec<T> {
    let mut buffer = vec![T::default(); len];
    for Part { source, target } in parts {
        (0..target.len()).for_each(|index| buffer[target.slot(index)] = element(source, index));
    }
    buffer
}

/// For each position of `indices`, the element of `source` there, but at that index along `axis`.
pub fn gather<T: Copy>(source: &View<&[T]>, axis: usize, indices: &View<&[i64]>) -> Vec<T> {
    let along = source.layout.axes[axis];
    let mut rest = source.layout.clone();
    rest.axes[axis] = crate::Axis::shared(indices.layout.axes[axis].len);
    let pick = |position| {
        let step = along.step(along.checked(element(indices, position), axis));
        source.buffer[rest.slot(position).wrapping_add_signed(step)]
    };
    (0..indices.layout.len()).map(pick).collect()
}

/// `lhs @ rhs + bias`, summed in f64. Both sides have the same leading axes.
pub fn matmul(
    lhs: Lhs<&[i8], &[f32]>,
    rhs: Int8<&[i8], &[f32]>,
    bias: Option<&[f32]>,
    shape: &[usize],
) -> Vec<f32> {
    let rhs_shape = rhs.codes.layout.shape();
    let (k, n) = (rhs_shape[shape.len() - 2], rhs_shape[shape.len() - 1]);
    let m = shape[shape.len() - 2];
    let left = evaluate(Expr::Read(lhs.operand), &[&shape[..shape.len() - 1], &[k]].concat());
    let left: Vec<_> = left.chunks(k.max(1)).flat_map(|row| lhs.rounding.apply(row)).collect();
    let right = evaluate(Expr::Read(Operand::Int8(rhs)), &rhs_shape);
    let value = |index: usize| {
        let (row, column) = (index / n, index % n);
        let term =
            |i| f64::from(left[row * k + i]) * f64::from(right[(row / m * k + i) * n + column]);
        (0..k).map(term).sum::<f64>() as f32 + bias.map_or(0.0, |bias| bias[column])
    };
    (0..shape.iter().product()).map(value).collect()
}
