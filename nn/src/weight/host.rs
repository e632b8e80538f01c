//! A weight in host memory, in the order that the CPU kernels read it.

use burn::tensor::{Int, Tensor};
use qtensor_backend_cpu::{self as cpu, Buffer, Element};
use qtensor_core::{Dims, Expr, Grid, Int8, Layout, Operand, View};

use super::list;
use crate::{HostInt8, flex};

pub struct OnHost(Int8<Buffer, Vec<f32>>);

/// Row-major `values` and their layout, stored again with the axes in the given order.
fn stored_in<T: Element>(order: &[usize], values: Vec<T>, layout: &Layout) -> View<Vec<T>> {
    let moved = layout.permuted(order);
    let (block, shape) = (moved.block_shape(), moved.shape());
    let stored = Layout::blocked(&shape, &block).unpermuted(order);
    if stored == *layout || layout.is_empty() {
        return View { buffer: values, layout: layout.clone() };
    }
    let buffer = cpu::copy(&View { buffer: &values[..], layout: moved.per_block(&block) });
    View { buffer: buffer.into_vec(), layout: stored }
}

/// The axes with a convolution's channels last.
fn channels_last(rank: usize) -> Dims {
    (0..rank).filter(|&axis| axis != 1).chain((rank > 1).then_some(1)).collect()
}

impl OnHost {
    pub fn new(host: HostInt8) -> Self {
        let (layout, mut order) = (host.grid_layout(), channels_last(host.shape.len()));
        let View { buffer, layout: stored } =
            stored_in(&order, host.codes, &Layout::contiguous(&host.shape));
        let codes = View { buffer: Buffer::new(buffer), layout: stored };
        // Kernels read the scales of neighbouring outputs together.
        order.rotate_left(1);
        let zero_points = Some(host.zero_points).filter(|all| !all.is_empty());
        let zero_points =
            zero_points.map(|all| Buffer::new(stored_in(&order, all, &layout).buffer));
        let View { buffer: scales, layout } = stored_in(&order, host.scales, &layout);
        Self(Int8 { codes, grid: Grid { scales, zero_points, layout } })
    }

    pub fn bytes(&self) -> usize {
        let Int8 { codes, grid } = &self.0;
        codes.buffer.bytes()
            + size_of_val(&grid.scales[..])
            + grid.zero_points.as_ref().map_or(0, Buffer::bytes)
    }

    /// The right side of a linear layer's product.
    pub fn matrix(&self) -> Int8<&Buffer, &[f32]> {
        let mut matrix = self.0.map(|it| it, Vec::as_slice);
        matrix.codes.layout.axes.swap(0, 1);
        matrix.grid.layout.axes.swap(0, 1);
        matrix
    }

    /// That of each group of a convolution, unless its blocks do not suit a matrix.
    pub fn matrices(&self, groups: usize) -> Option<Int8<&Buffer, &[f32]>> {
        let mut matrices = self.0.map(|it| it, Vec::as_slice);
        for layout in [&mut matrices.codes.layout, &mut matrices.grid.layout] {
            let shape = [groups, layout.axes[0].len / groups, layout.shape()[1..].iter().product()];
            *layout =
                layout.permuted(&channels_last(layout.rank())).reshaped(&shape)?.swapped(1, 2);
        }
        Some(matrices)
    }

    /// The row-major codes, scales and zero points.
    pub fn lists(&self) -> (Vec<i8>, Vec<f32>, Vec<i8>) {
        let Int8 { codes, grid } = &self.0;
        let bytes =
            |buffer: &Buffer, layout| cpu::copy(&buffer.plain(layout).map(|it| &it[..])).into_vec();
        let blocks = grid.layout.per_block(&grid.layout.block_shape());
        (
            bytes(&codes.buffer, &codes.layout),
            cpu::copy(&View { buffer: &grid.scales[..], layout: blocks.clone() }).into_vec(),
            grid.zero_points.as_ref().map_or(Vec::new(), |all| bytes(all, &blocks)),
        )
    }

    /// On burn-flex, the values at all or some of the indices along axis 0, as rows.
    pub fn lines(&self, chosen: Option<Tensor<1, Int>>) -> Tensor<2> {
        let picked = chosen.map(|chosen| self.select(&list(chosen.into_data())));
        let tensor = picked.as_ref().unwrap_or(&self.0).map(|it| it, Vec::as_slice);
        let (shape, plain) = (tensor.codes.layout.shape(), cpu::plain(tensor));
        let values =
            cpu::evaluate(Expr::Read(Operand::Int8(plain.map(|it| &it[..], |&it| it))), &shape);
        flex::tensor(values, [shape[0], shape[1..].iter().product()])
    }

    fn select(&self, indices: &[i64]) -> Int8<Buffer, Vec<f32>> {
        let Int8 { codes, grid } = &self.0;
        let picks = |source: &Layout| {
            let mut layout = Layout::shared(&source.shape());
            layout.axes[0] = Layout::contiguous(&[indices.len()]).inner();
            View { buffer: indices, layout }
        };
        let bytes = |buffer: &Buffer, source: &Layout| {
            Buffer::new(buffer.gather(source.clone(), 0, &picks(source)).into_vec())
        };
        let (shape, mut block) = (picks(&codes.layout).layout.shape(), grid.layout.block_shape());
        block[0] = 1;
        let blocks = grid.layout.per_block(&block);
        Int8 {
            codes: View {
                buffer: bytes(&codes.buffer, &codes.layout),
                layout: Layout::contiguous(&shape),
            },
            grid: Grid {
                zero_points: grid.zero_points.as_ref().map(|all| bytes(all, &blocks)),
                scales: cpu::gather(
                    View { buffer: &grid.scales[..], layout: blocks.clone() },
                    0,
                    &picks(&blocks),
                )
                .into_vec(),
                layout: Layout::blocked(&shape, &block),
            },
        }
    }
}
