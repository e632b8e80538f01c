//! Copies that move elements without changing them. `T` is `i8`, or a type of four bytes.

use std::sync::Arc;

use qtensor_core::{Axis, Layout, Part, View, collapse};
use qtensor_wgsl::Shader;

use crate::launch::Launch;
use crate::{Buffer, Gpu, GpuError};

const fn per_word<T>() -> usize {
    size_of::<u32>() / size_of::<T>()
}

fn copy<T>(source: &View<Buffer>, result: &Buffer, scattered: bool, gathered: bool) -> Launch {
    Launch::new(Shader::Copy { per_word: per_word::<T>() as u32, scattered, gathered })
        .field("len", source.layout.len())
        .layout_of("source", "_map", &source.layout)
        .buffer("source", &source.buffer)
        .buffer("result", result)
}

pub(crate) fn zeros<T>(gpu: &Arc<Gpu>, len: usize) -> Result<Buffer, GpuError> {
    let buffer = Buffer::empty::<T>(gpu, len)?;
    Launch::new(Shader::Clear)
        .buffer("result", &buffer)
        .for_each(gpu, len.div_ceil(per_word::<T>()))?;
    Ok(buffer)
}

/// A buffer of `len` zeros, with each part written into it. The parts must not overlap.
pub fn assemble<T>(gpu: &Arc<Gpu>, len: usize, parts: &[Part<Buffer>]) -> Result<Buffer, GpuError> {
    let is_whole =
        matches!(parts, [Part { target, .. }] if target.len() == len && target.is_dense());
    let result = if is_whole { Buffer::empty::<T>(gpu, len) } else { zeros::<T>(gpu, len) }?;
    for Part { mut source, mut target } in parts.iter().cloned() {
        collapse(&mut [&mut source.layout, &mut target]);
        let launch = copy::<T>(&source, &result, !is_whole, false);
        let launch = if is_whole { launch } else { launch.layout_of("result", "_map", &target) };
        launch.for_each(gpu, target.len().div_ceil(per_word::<T>()))?;
    }
    Ok(result)
}

/// For each position of `indices`, the element of `source` there, but at that index along `axis`.
/// An index that is out of bounds fails this thread's next read.
pub fn gather<T>(
    mut source: View<Buffer>,
    axis: usize,
    mut indices: View<Buffer>,
) -> Result<Buffer, GpuError> {
    let (gpu, len) = (source.buffer.gpu.clone(), indices.layout.len());
    let along = std::mem::replace(
        &mut source.layout.axes[axis],
        Axis::shared(indices.layout.axes[axis].len),
    );
    collapse(&mut [&mut source.layout, &mut indices.layout]);
    let result = Buffer::empty::<T>(&gpu, len)?;
    copy::<T>(&source, &result, false, true)
        .buffer("indices", &indices.buffer)
        .layout_of("index", "_map", &indices.layout)
        .field("axis", axis)
        .layout_of("along", "", &Layout { axes: [along].into_iter().collect(), offset: 0 })
        .buffer("fault", &gpu.fault_record()?)
        .for_each(&gpu, len.div_ceil(per_word::<T>()))?;
    Ok(result)
}
