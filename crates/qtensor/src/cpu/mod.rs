//! The CPU backends: the SIMD kernels, joined to a backend that keeps its tensors in host memory.

mod host;
mod lend;
mod storage;

use std::marker::PhantomData;

use burn_backend::tensor::{BoolTensor, FloatTensor};
use burn_backend::{BoolDType, DType, ExecutionError, Shape, TensorData, TensorMetadata};
use qtensor_backend_cpu::{self as cpu, Buffer, Isa};
use qtensor_core::{Expr, Grid, Int8, Layout, Lhs, Operand, Ranges, Unary, View};

use self::host::Host;
use self::storage::{Floats, Plain};
use crate::kernels::{Input, Kernels, Storage, Stored};
use crate::quantized::broadcast;
use crate::{Int8Backend, Mode};

/// The int8 backend for CPUs, over burn-flex.
pub type Cpu = Int8Backend<CpuKernels<burn_flex::Flex>>;

/// The int8 backend for CPUs, over burn-ndarray.
#[cfg(feature = "ndarray")]
pub type CpuNdArray = Int8Backend<CpuKernels<burn_ndarray::NdArray>>;

/// The SIMD kernels, on the tensors of backend `B`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuKernels<B>(PhantomData<B>);

impl<B: Host> CpuKernels<B> {
    /// Runs `kernel` on the row-major values of `tensor`.
    fn on_rows(
        tensor: FloatTensor<B>,
        kernel: impl FnOnce(&[f32]) -> cpu::Values<f32>,
    ) -> FloatTensor<B> {
        let shape = tensor.shape();
        B::tensor(Self::with_values(tensor, kernel), shape)
    }

    fn with_values<T>(tensor: FloatTensor<B>, read: impl FnOnce(&[f32]) -> T) -> T {
        let view = Self::view(tensor);
        let view = view.map(Floats::slice);
        if view.layout.is_dense() {
            read(&view.buffer[view.layout.offset..][..view.layout.len()])
        } else {
            read(&cpu::copy(&view))
        }
    }
}

/// Whether our float kernels can take this tensor.
fn is_ours(tensor: &impl TensorMetadata) -> bool {
    tensor.dtype() == DType::F32 && tensor.shape().num_elements() > 0
}

impl<B: Host> Kernels for CpuKernels<B> {
    type Inner = B;
    type Bytes = Buffer;
    type Floats = Floats<B>;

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
        let lhs = Lhs { operand: operand.slices(), round_rows: lhs.round_rows };
        let values = cpu::matmul(
            lhs,
            rhs.map(|it| it, Floats::slice),
            bias.as_ref().map(Floats::slice),
            &shape,
        );
        B::tensor(values, shape)
    }

    fn matmul_float(lhs: FloatTensor<B>, rhs: FloatTensor<B>) -> FloatTensor<B> {
        let (lhs_shape, rhs_shape) = (lhs.shape(), rhs.shape());
        // Attention's many small products are where the inner backend loses time.
        if let (Some((lhs_batch, &[rows, depth])), Some((rhs_batch, &[_, columns]))) =
            (lhs_shape.split_last_chunk(), rhs_shape.split_last_chunk())
            && rhs_batch.iter().product::<usize>() > 1
            && columns >= 8
            && is_ours(&lhs)
            && is_ours(&rhs)
            && Isa::current() != Isa::Portable
        {
            let batch = broadcast(lhs_batch, rhs_batch);
            let with = |last: [usize; 2]| batch.iter().copied().chain(last).collect::<Shape>();
            let (mut lhs, mut rhs) = (Self::view(lhs), Self::view(rhs));
            lhs.layout.expand(&with([rows, depth]));
            rhs.layout.expand(&with([depth, columns]));
            let shape = with([rows, columns]);
            return B::tensor(
                cpu::matmul_float(lhs.map(Floats::slice), rhs.map(Floats::slice), &shape),
                shape,
            );
        }
        B::float_matmul(lhs, rhs)
    }

    fn reshape(tensor: FloatTensor<B>, shape: Shape) -> FloatTensor<B> {
        if !is_ours(&tensor) {
            return B::float_reshape(tensor, shape);
        }
        let view = B::view(&tensor);
        if view.layout.is_dense() {
            B::float_reshape(tensor, shape)
        } else {
            B::tensor(cpu::copy(&view.map(B::slots)), shape)
        }
    }

    fn gelu(tensor: FloatTensor<B>) -> FloatTensor<B> {
        if !is_ours(&tensor) {
            return B::gelu(tensor);
        }
        let shape = tensor.shape();
        Self::evaluate(
            Expr::Unary(Unary::Gelu, Operand::Float(Self::view(tensor))),
            shape,
            &Default::default(),
        )
    }

    fn softmax(tensor: FloatTensor<B>, axis: usize) -> FloatTensor<B> {
        if !is_ours(&tensor) || axis + 1 != tensor.rank() {
            return B::softmax(tensor, axis);
        }
        let row_len = tensor.shape()[axis];
        Self::on_rows(tensor, |values| cpu::softmax(values, row_len))
    }

    fn layer_norm(
        tensor: FloatTensor<B>,
        gamma: FloatTensor<B>,
        beta: Option<FloatTensor<B>>,
        epsilon: f64,
    ) -> FloatTensor<B> {
        let shape = tensor.shape();
        let fits = |param: &FloatTensor<B>| {
            is_ours(param) && param.shape()[..] == shape[shape.len() - 1..]
        };
        if !(is_ours(&tensor) && fits(&gamma) && beta.as_ref().is_none_or(fits)) {
            return B::layer_norm(tensor, gamma, beta, epsilon);
        }
        Self::with_values(gamma, |gamma| {
            let normalize = |beta: Option<&[f32]>| {
                Self::on_rows(tensor, |values| cpu::layer_norm(values, gamma, beta, epsilon as f32))
            };
            match beta {
                Some(beta) => Self::with_values(beta, |beta| normalize(Some(beta))),
                None => normalize(None),
            }
        })
    }
}
