//! The CPU backends: the SIMD kernels, joined to a backend that keeps its tensors in host memory.

mod elementwise;
mod floats;
mod fused;
mod host;
mod lend;
mod storage;

use std::marker::PhantomData;

use burn_backend::tensor::{BoolTensor, FloatTensor};
use burn_backend::{BoolDType, ExecutionError, Shape, TensorData, TensorMetadata};
use qtensor_backend_cpu::{self as cpu, Buffer, Isa};
use qtensor_core::{Expr, Grid, Int8, Layout, Lhs, Ranges, Span, View, Window};

use self::fused::FusedKernels;
use self::host::Host;
use self::storage::{Floats, Plain};
use crate::kernels::{Fused, Input, Kernels, Storage, Stored, Term};
use crate::{Int8Backend, Mode};

/// The int8 backend for CPUs, over burn-flex.
pub type Cpu = Int8Backend<CpuKernels<burn_flex::Flex>>;

/// The int8 backend for CPUs, over burn-ndarray.
#[cfg(feature = "ndarray")]
pub type CpuNdArray = Int8Backend<CpuKernels<burn_ndarray::NdArray>>;

/// The SIMD kernels, on the tensors of backend `B`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuKernels<B>(PhantomData<B>);

impl<B: Host> Kernels for CpuKernels<B> {
    type Inner = B;
    type Bytes = Buffer;
    type Floats = Floats<B>;

    const FUSED: Option<&'static dyn Fused<Self>> = Some(&FusedKernels);

    fn name(_: &B::Device) -> String {
        let threads = cpu::threads();
        format!("{}, {threads} thread{}", Isa::current(), if threads == 1 { "" } else { "s" })
    }

    fn admit(_: usize, _: &B::Device) -> Result<(), ExecutionError> {
        let failure =
            |error| ExecutionError::WithContext { reason: format!("QTENSOR_ISA: {error}") };
        Isa::try_current().map(drop).map_err(failure)
    }

    fn release_memory() {
        cpu::release_memory();
    }

    fn view(tensor: FloatTensor<B>) -> View<Floats<B>> {
        let View { buffer, layout } = B::view(&tensor);
        View { buffer: Floats(buffer), layout }
    }

    fn evaluate(expr: Expr<Input<Self>>, shape: Shape, _: &B::Device) -> FloatTensor<B> {
        B::tensor(cpu::evaluate(expr.map(Plain::new).as_ref().map(Plain::slices), &shape), shape)
    }

    fn test(
        expr: Expr<Input<Self>>,
        shape: Shape,
        dtype: BoolDType,
        device: &B::Device,
    ) -> BoolTensor<B> {
        let values = cpu::test(expr.map(Plain::new).as_ref().map(Plain::slices), &shape);
        B::bool_from_data(
            TensorData::new(values.into_vec(), shape).convert_dtype(dtype.into()),
            device,
        )
    }

    fn quantize(
        expr: Expr<Input<Self>>,
        mode: Mode,
        ranges: Ranges<Buffer, Floats<B>>,
        device: &B::Device,
    ) -> Stored<Self> {
        let expr = expr.map(Plain::new);
        let slices = || expr.as_ref().map(Plain::slices);
        let grid = match ranges {
            Ranges::Given(grid) => grid,
            Ranges::Fresh(layout) => {
                let Grid { scales, zero_points, layout } = cpu::fit(slices(), mode, layout);
                Grid {
                    scales: Floats::upload(scales, device),
                    zero_points: zero_points.map(Buffer::new),
                    layout,
                }
            }
        };
        let codes = cpu::quantize(
            slices(),
            mode,
            &cpu::plain_grid(grid.clone()).map(|it| &it[..], Floats::slice),
        );
        Int8 {
            codes: View {
                buffer: Buffer::new(codes.into_vec()),
                layout: Layout::contiguous(&grid.layout.shape()),
            },
            grid,
        }
    }

    fn matmul(
        lhs: Lhs<Buffer, Floats<B>>,
        rhs: Stored<Self>,
        bias: Option<Floats<B>>,
        shape: Shape,
        _: &B::Device,
    ) -> FloatTensor<B> {
        let operand = Plain::new(lhs.operand);
        let lhs = Lhs { operand: operand.slices(), rounding: lhs.rounding };
        let values = cpu::matmul(
            lhs,
            rhs.map(|it| it, Floats::slice),
            bias.as_ref().map(Floats::slice),
            &shape,
        );
        B::tensor(values, shape)
    }

    fn matmul_float(lhs: FloatTensor<B>, rhs: FloatTensor<B>) -> FloatTensor<B> {
        floats::matmul::<B>(&lhs, &rhs).unwrap_or_else(|| B::float_matmul(lhs, rhs))
    }

    fn reshape(tensor: FloatTensor<B>, shape: Shape) -> FloatTensor<B> {
        match floats::row_major_copy::<B>(&tensor) {
            Some(values) => B::tensor(values, shape),
            None => B::float_reshape(tensor, shape),
        }
    }

    fn cat(parts: Vec<FloatTensor<B>>, axis: usize) -> FloatTensor<B> {
        floats::cat::<B>(&parts, axis).unwrap_or_else(|| B::float_cat(parts, axis))
    }

    /// Our convolutions leave the channels last, which burn-flex would undo one value at a time.
    #[inline]
    fn in_row_order(tensor: FloatTensor<B>) -> FloatTensor<B> {
        if tensor.rank() < 3 || B::vectorizes(&tensor, None) {
            return tensor;
        }
        let shape = tensor.shape();
        Self::reshape(tensor, shape)
    }

    fn overwrite(
        tensor: &mut FloatTensor<B>,
        spans: &[Span],
        value: &FloatTensor<B>,
    ) -> Option<()> {
        floats::overwrite::<B>(tensor, spans, value)
    }

    #[inline]
    fn elementwise(expr: Expr<Term<&FloatTensor<B>>>) -> Option<FloatTensor<B>> {
        elementwise::evaluate::<B>(expr)
    }

    fn max_pool(
        x: &FloatTensor<B>,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
    ) -> Option<FloatTensor<B>> {
        floats::max_pool::<B>(x, Window { kernel, stride, padding, dilation: [1, 1] })
    }

    fn mean_pool(x: &FloatTensor<B>) -> Option<FloatTensor<B>> {
        floats::mean_pool::<B>(x)
    }

    fn softmax(tensor: FloatTensor<B>, axis: usize) -> FloatTensor<B> {
        floats::softmax::<B>(&tensor, axis).unwrap_or_else(|| B::softmax(tensor, axis))
    }

    fn layer_norm(
        tensor: FloatTensor<B>,
        gamma: FloatTensor<B>,
        beta: Option<FloatTensor<B>>,
        epsilon: f64,
    ) -> FloatTensor<B> {
        floats::layer_norm::<B>(&tensor, &gamma, beta.as_ref(), epsilon as f32)
            .unwrap_or_else(|| B::layer_norm(tensor, gamma, beta, epsilon))
    }
}
