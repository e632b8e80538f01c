//! Matrix products: which kernel serves which operands, shape and adapter. The choice never
//! changes whether or how rows are rounded.

use std::sync::Arc;

use qtensor_core::{
    Axis, Expr, Int8, Layout, Lhs, MAX_SEGMENT, Operand, Params, Part, Rounding, Span, View,
};
use qtensor_wgsl::{Method, Shader};

use crate::launch::{Launch, TUNING};
use crate::{Buffer, Gpu, GpuError, elementwise, moves};

/// Kernels read 16 bytes at once, so a line of codes that starts elsewhere must be copied first.
pub const ROW_ALIGN: usize = 16;
/// Up to this many rows, reading the codes takes longer than multiplying them.
const FEW_ROWS: usize = 8;
/// The sums that pick a row's outliers stay within 32 bits up to this depth.
const MOST_DEPTH: usize = 1 << 22;
/// The same for an emulated adapter, whose loops are cut short. The tile that adds outliers turns
/// most often, and is given a quarter of it.
const MOST_EMULATED_DEPTH: usize = 160_000;

/// `lhs @ rhs + bias`. Both sides have the leading axes of `shape`, the shape of the result.
pub fn matmul(
    gpu: &Arc<Gpu>,
    lhs: Lhs<Buffer, Buffer>,
    rhs: Int8<Buffer, Buffer>,
    bias: Option<Buffer>,
    shape: &[usize],
) -> Result<Buffer, GpuError> {
    let (batch, &[rows, columns]) = shape.split_last_chunk().expect("a product has two axes");
    let Int8 { mut codes, mut grid } = rhs;
    codes.layout.axes.swap(batch.len(), batch.len() + 1);
    grid.layout.axes.swap(batch.len(), batch.len() + 1);
    let (batches, depth) = (batch.iter().product::<usize>(), codes.layout.inner().len);
    if batches * rows * columns * depth == 0 {
        let row = |buffer| Operand::Float(View { buffer, layout: Layout::contiguous(&[columns]) });
        return elementwise::evaluate(
            gpu,
            Expr::Read(bias.map_or(Operand::Scalar(0.0), row)),
            shape,
        );
    }

    let limit = if gpu.is_emulated { MOST_EMULATED_DEPTH } else { MOST_DEPTH };
    if depth > limit {
        return Err(GpuError::TooDeep { depth, limit });
    }

    let lhs_axis = match &lhs.operand {
        Operand::Int8(tensor) => tensor.grid.layout.inner(),
        _ => Axis::shared(depth),
    };
    let segment = common_segment([lhs_axis, grid.layout.inner()]);
    let prefers_dots = gpu.has_packed_dot() && !TUNING.get().float_dots && depth <= limit / 4;
    let method = match &lhs.operand {
        _ if !segment.is_multiple_of(ROW_ALIGN) => Method::Floats,
        Operand::Int8(tensor) => Method::Codes { affine: tensor.grid.zero_points.is_some() },
        _ if rows <= FEW_ROWS => Method::FewRows(rows.div_ceil(rows.div_ceil(4)) as u32),
        _ if lhs.rounding != Rounding::None && prefers_dots => Method::Rounded,
        _ => Method::Floats,
    };

    let (codes, result) =
        (aligned::<i8>(codes)?, Buffer::empty::<f32>(gpu, batches * rows * columns)?);
    let shader =
        Shader::Product { method, rhs_affine: grid.zero_points.is_some(), biased: bias.is_some() };
    let mut launch = Launch::new(shader)
        .field("rows", rows)
        .field("depth", depth)
        .field("columns", columns)
        .buffer("result", &result)
        .buffer("rhs", &codes.buffer)
        .layout_of("rhs", "_map", &codes.layout)
        .grid("rhs", &grid);
    if let Some(bias) = &bias {
        launch = launch.buffer("bias", bias);
    }
    if matches!(method, Method::Rounded | Method::Codes { .. }) {
        launch = launch.field("segment", segment);
    }
    let (launch, left) = left_side(gpu, launch, lhs, method, &[batch, &[rows, depth]].concat())?;
    let (height, width) =
        if let Method::FewRows(height) = method { (height as usize, 8) } else { (64, 64) };
    let workgroups = batches * rows.div_ceil(height) * columns.div_ceil(width);
    launch
        .buffer("lhs", &left.buffer)
        .layout_of("lhs", "_map", &left.layout)
        .run(gpu, workgroups)?;
    Ok(result)
}

/// The longest run along the inner axis within which no scale changes and no sum overflows.
fn common_segment(axes: [Axis; 2]) -> usize {
    let blocks = || axes.iter().filter(|axis| !axis.is_shared()).map(|axis| axis.block);
    let most = blocks().fold(MAX_SEGMENT, usize::min);
    (1..=most / ROW_ALIGN)
        .rev()
        .map(|chunks| chunks * ROW_ALIGN)
        .find(|&run| blocks().all(|it| it.is_multiple_of(run)))
        .unwrap_or(1)
}

/// The left side as `method` reads it, and the launch with whatever else it needs for that.
fn left_side(
    gpu: &Arc<Gpu>,
    launch: Launch,
    lhs: Lhs<Buffer, Buffer>,
    method: Method,
    shape: &[usize],
) -> Result<(Launch, View<Buffer>), GpuError> {
    let input = aligned::<f32>(match (lhs.operand, method) {
        (Operand::Int8(Int8 { codes, grid }), Method::Codes { .. }) => {
            return Ok((launch.grid("lhs", &grid), aligned::<i8>(codes)?));
        }
        (Operand::Float(view), _) => view,
        (other, _) => View {
            buffer: elementwise::evaluate(gpu, Expr::Read(other), shape)?,
            layout: Layout::contiguous(shape),
        },
    })?;
    let given = match lhs.rounding {
        Rounding::None => return Ok((launch, input)),
        Rounding::PerRow => Params { scale: 0.0, zero_point: 0 },
        Rounding::Fixed(params) => params,
    };
    let depth = input.layout.inner().len;
    let (rows, pitch) = (input.layout.len() / depth, depth.next_multiple_of(32));
    let (floats, layout) = (Buffer::empty::<f32>(gpu, rows * pitch)?, padded(shape, pitch));
    let round = Launch::new(Shader::RoundRows { codes: method == Method::Rounded })
        .field("depth", depth)
        .field("pitch", pitch)
        .field("given_scale", given.scale.to_bits() as usize)
        .field("given_zero_point", given.zero_point as usize)
        .buffer("input", &input.buffer)
        .layout_of("input", "_map", &input.layout)
        .buffer("floats", &floats);
    if method != Method::Rounded {
        return round.run(gpu, rows).map(|()| (launch, View { buffer: floats, layout }));
    }
    let codes = Buffer::empty::<i8>(gpu, rows * pitch)?;
    let (marks, params) =
        (Buffer::empty::<[u32; 4]>(gpu, rows * pitch / 32)?, Buffer::empty::<[u32; 2]>(gpu, rows)?);
    let with_records =
        |launch: Launch| launch.buffer("marks", &marks).buffer("row_params", &params);
    with_records(round).buffer("codes", &codes).run(gpu, rows)?;
    Ok((
        with_records(launch).field("pitch", pitch).buffer("outliers", &floats),
        View { buffer: codes, layout },
    ))
}

/// Row-major, with lines that start `pitch` apart.
fn padded(shape: &[usize], pitch: usize) -> Layout {
    let (&len, leading) = shape.split_last().expect("a side of a product has axes");
    let roomy = Layout::contiguous(&[leading, &[pitch]].concat());
    roomy.sliced(leading.len(), Span::run(0, len)).expect("a dense axis can be sliced")
}

/// The same elements, with each line dense and starting on a multiple of 16 bytes.
fn aligned<T>(view: View<Buffer>) -> Result<View<Buffer>, GpuError> {
    let (unit, inner) = (ROW_ALIGN / size_of::<T>(), view.layout.inner());
    let outer = &view.layout.axes[..view.layout.rank() - 1];
    // Our own buffers of codes have room for a whole last chunk, but burn's tensors may not.
    if inner.is_dense()
        && (size_of::<T>() == 1 || inner.len.is_multiple_of(unit))
        && view.layout.offset.is_multiple_of(unit)
        && outer.iter().all(|axis| axis.block == 1 && axis.stride % unit as isize == 0)
    {
        return Ok(view);
    }
    let mut block = view.layout.block_shape();
    block[outer.len()] = 1;
    let source = View { layout: view.layout.per_block(&block), buffer: view.buffer.clone() };
    let pitch = inner.len.next_multiple_of(unit);
    let target = padded(&source.layout.shape(), pitch);
    let (len, layout) = (target.len() / inner.len * pitch, target.expanded(&view.layout.shape()));
    Ok(View {
        buffer: moves::assemble::<T>(&view.buffer.gpu, len, &[Part { source, target }])?,
        layout,
    })
}
