//! Codes and floats in host memory.

use std::sync::Arc;

use burn_backend::tensor::IntTensor;
use burn_backend::{ExecutionError, Shape};
use qtensor_backend_cpu::{self as cpu, Buffer, Values};
use qtensor_core::{Int8, Layout, Operand, Part, View};

use super::host::Host;
use crate::kernels::Storage;

/// The storage of one of `B`'s f32 tensors.
#[derive(Clone, Debug)]
pub struct Floats<B: Host>(pub(super) B::Memory);

impl<B: Host> Floats<B> {
    fn new(values: Values<f32>) -> Self {
        let shape = Shape::new([values.len()]);
        Self(B::view(&B::tensor(values, shape)).buffer)
    }

    pub(super) fn slice(&self) -> &[f32] {
        B::slots(&self.0)
    }
}

fn with_indices<B: Host, T>(
    indices: IntTensor<B>,
    shape: &[usize],
    gather: impl FnOnce(&View<&[i64]>) -> T,
) -> T {
    let data = B::indices(indices);
    let layout = Layout::contiguous(&data.shape).expanded(shape);
    let values: Vec<i64> = if layout.is_empty() { Vec::new() } else { data.iter().collect() };
    gather(&View { buffer: &values, layout })
}

impl<B: Host> Storage<B> for Floats<B> {
    type Element = f32;

    fn upload(elements: Vec<f32>, _: &B::Device) -> Self {
        Self::new(elements.into())
    }

    fn download(view: &View<Self>) -> Result<Vec<f32>, ExecutionError> {
        Ok(cpu::copy(&view.map(Self::slice)).into_vec())
    }

    fn assemble(len: usize, parts: &[Part<Self>], _: &B::Device) -> Self {
        let parts = parts.iter().map(|part| part.map(Self::slice));
        Self::new(cpu::assemble(len, &parts.collect::<Vec<_>>()))
    }

    fn gather(source: View<Self>, axis: usize, indices: IntTensor<B>, shape: &[usize]) -> Self {
        let values = with_indices::<B, _>(indices, shape, |at| {
            cpu::gather(source.map(Self::slice), axis, at)
        });
        Self::new(values)
    }

    fn bytes(&self) -> usize {
        size_of_val(self.slice())
    }

    fn address(&self) -> usize {
        self.slice().as_ptr().addr()
    }
}

fn bytes(plain: &Arc<Vec<i8>>) -> &[i8] {
    plain
}

impl<B: Host> Storage<B> for Buffer {
    type Element = i8;

    fn upload(elements: Vec<i8>, _: &B::Device) -> Self {
        Self::new(elements)
    }

    fn download(view: &View<Self>) -> Result<Vec<i8>, ExecutionError> {
        Ok(cpu::copy(&view.buffer.plain(&view.layout).map(bytes)).into_vec())
    }

    fn assemble(len: usize, parts: &[Part<Self>], _: &B::Device) -> Self {
        let sources: Vec<_> =
            parts.iter().map(|part| part.source.buffer.plain(&part.source.layout)).collect();
        let parts = sources
            .iter()
            .zip(parts)
            .map(|(source, part)| Part { source: source.map(bytes), target: part.target.clone() });
        Self::new(cpu::assemble(len, &parts.collect::<Vec<_>>()).into_vec())
    }

    fn gather(source: View<Self>, axis: usize, indices: IntTensor<B>, shape: &[usize]) -> Self {
        Self::new(with_indices::<B, _>(indices, shape, |at| {
            source.buffer.gather(source.layout, axis, at).into_vec()
        }))
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    fn address(&self) -> usize {
        self.address()
    }
}

/// An operand whose codes are held in plain memory.
pub(super) struct Plain<B: Host>(Operand<Arc<Vec<i8>>, Floats<B>>);

impl<B: Host> Plain<B> {
    pub fn new(operand: Operand<Buffer, Floats<B>>) -> Self {
        Self(match operand {
            Operand::Scalar(value) => Operand::Scalar(value),
            Operand::Float(view) => Operand::Float(view),
            Operand::Int8(Int8 { codes, grid }) => Operand::Int8(Int8 {
                codes: codes.buffer.plain(&codes.layout),
                grid: cpu::plain_grid(grid),
            }),
        })
    }

    pub fn slices(&self) -> Operand<&[i8], &[f32]> {
        self.0.map(bytes, Floats::slice)
    }
}
