//! Element-wise work: one shader dequantizes the operands, applies the operation and feeds a sink.

use std::sync::Arc;

use qtensor_core::{Expr, Grid, Int8, Layout, Mode, Operand};
use qtensor_wgsl::{Kind, Operation, Shader, Sink};

use crate::launch::Launch;
use crate::{Buffer, Gpu, GpuError, moves};

/// An operand on a device.
pub type Input = Operand<Buffer, Buffer>;

fn kind(operand: &Input) -> Kind {
    match operand {
        Operand::Scalar(_) => Kind::Scalar,
        Operand::Float(_) => Kind::Float,
        Operand::Int8(tensor) => Kind::Int8 { affine: tensor.grid.zero_points.is_some() },
    }
}

/// A launch with the operands of `expr` in place. It merges the axes of `output` along with theirs.
fn launch(mut expr: Expr<Input>, output: &mut Layout, sink: Sink) -> Launch {
    expr.align(output);
    let (operation, bounds) = match expr.as_ref().map(kind) {
        Expr::Read(x) => (Operation::Read(x), None),
        Expr::Unary(op, x) => (Operation::Unary(op, x), None),
        Expr::Binary(op, x, y) => (Operation::Binary(op, x, y), None),
        Expr::Clamp(x, min, max) => (Operation::Clamp(x), Some([min, max].map(Operand::Scalar))),
    };
    let operands = ["x", "y", "z"].into_iter().zip(expr.operands().chain(bounds.iter().flatten()));
    operands.fold(Launch::new(Shader::Elementwise(operation, sink)), |launch, (name, operand)| {
        match operand {
            Operand::Scalar(value) => launch.field_of(name, "_bits", value.to_bits() as usize),
            Operand::Float(view) => launch.buffer_of(name, "_values", &view.buffer).layout_of(
                name,
                "_map",
                &view.layout,
            ),
            Operand::Int8(Int8 { codes, grid }) => launch
                .buffer_of(name, "_codes", &codes.buffer)
                .layout_of(name, "_map", &codes.layout)
                .grid(name, grid),
        }
    })
}

fn to_words(
    gpu: &Arc<Gpu>,
    expr: Expr<Input>,
    shape: &[usize],
    sink: Sink,
) -> Result<Buffer, GpuError> {
    let mut layout = Layout::shared(shape);
    let result = Buffer::empty::<u32>(gpu, layout.len())?;
    launch(expr, &mut layout, sink).buffer("result", &result).for_each(gpu, layout.len())?;
    Ok(result)
}

/// The values of `expr` at each position of `shape`, in row-major order.
pub fn evaluate(gpu: &Arc<Gpu>, expr: Expr<Input>, shape: &[usize]) -> Result<Buffer, GpuError> {
    to_words(gpu, expr, shape, Sink::Floats)
}

/// For each position of `shape`, a word that is 1 if `expr` is nonzero there, and else 0.
pub fn test(gpu: &Arc<Gpu>, expr: Expr<Input>, shape: &[usize]) -> Result<Buffer, GpuError> {
    to_words(gpu, expr, shape, Sink::Mask)
}

/// The scales and zero points that cover `expr`, for each slot of a [`Layout::blocked`].
pub fn fit(
    gpu: &Arc<Gpu>,
    expr: Expr<Input>,
    mode: Mode,
    layout: Layout,
) -> Result<Grid<Buffer, Buffer>, GpuError> {
    gpu.admit(layout.len() as u64)?;
    let (mut merged, blocks) = (layout.clone(), layout.blocks());
    let extents = moves::zeros::<u32>(gpu, 2 * blocks)?;
    launch(expr, &mut merged, Sink::Extents)
        .field("len", layout.len())
        .layout_of("result", "_grid", &merged)
        .buffer("result", &extents)
        .for_each(gpu, layout.len().div_ceil(4))?;
    let (scales, zero_points) =
        (Buffer::empty::<f32>(gpu, blocks)?, Buffer::empty::<i8>(gpu, blocks)?);
    Launch::new(Shader::Fit)
        .field("len", blocks)
        .field("divisor", mode.steps().to_bits() as usize)
        .buffer("extents", &extents)
        .buffer("scales", &scales)
        .buffer("zero_points", &zero_points)
        .for_each(gpu, blocks.div_ceil(4))?;
    Ok(Grid { scales, zero_points: (mode == Mode::Affine).then_some(zero_points), layout })
}

/// The row-major codes of `expr` under `grid`, whose layout has the shape of the result.
pub fn quantize(
    gpu: &Arc<Gpu>,
    expr: Expr<Input>,
    mode: Mode,
    mut grid: Grid<Buffer, Buffer>,
) -> Result<Buffer, GpuError> {
    let (len, affine) = (grid.layout.len(), grid.zero_points.is_some());
    let result = Buffer::empty::<i8>(gpu, len)?;
    launch(expr, &mut grid.layout, Sink::Codes { affine })
        .field("len", len)
        .field("min_code", mode.min_code() as usize)
        .field("max_code", mode.max_code() as usize)
        .grid("result", &grid)
        .buffer("result", &result)
        .for_each(gpu, len.div_ceil(4))?;
    Ok(result)
}
