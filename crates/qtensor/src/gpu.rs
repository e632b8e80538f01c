//! The GPU backend: the WGSL kernels, joined to burn-wgpu.

use std::marker::PhantomData;
use std::sync::Arc;

use burn_backend::ops::IntTensorOps;
use burn_backend::tensor::IntTensor;
use burn_backend::{BoolDType, BoolStore, DType, ExecutionError, IntDType, Shape, read_sync};
use burn_wgpu::{CubeBackend, CubeTensor, WgpuDevice, WgpuRuntime};
use qtensor_backend_gpu::{self as gpu, Buffer, GpuError};
use qtensor_core::{Expr, Int8, Layout, Lhs, Part, Ranges, View};

use crate::error::OrPanic;
use crate::kernels::{Input, Kernels, Storage, Stored};
use crate::{Int8Backend, Mode};

/// The int8 backend for GPUs, through wgpu: Vulkan, Metal or DX12.
pub type Gpu = Int8Backend<GpuKernels>;

/// burn's `Wgpu` alias changes type when any crate turns on `fusion`, and this does not.
type Inner = CubeBackend<WgpuRuntime, f32, i32, u32>;
type Tensor = CubeTensor<WgpuRuntime>;

/// The WGSL kernels.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuKernels;

/// Elements of type `T` on a GPU.
#[derive(Clone, Debug)]
pub struct Elements<T>(Buffer, PhantomData<T>);

impl<T> Elements<T> {
    #[track_caller]
    fn new(buffer: Result<Buffer, GpuError>) -> Self {
        Self(buffer.or_panic(), PhantomData)
    }

    fn wrap(buffer: &Buffer) -> Self {
        Self(buffer.clone(), PhantomData)
    }

    fn buffer(&self) -> Buffer {
        self.0.clone()
    }
}

fn open(device: &WgpuDevice) -> Arc<gpu::Gpu> {
    gpu::Gpu::open(device).or_panic()
}

fn execution(error: GpuError) -> ExecutionError {
    ExecutionError::WithContext { reason: error.to_string() }
}

fn buffers(operand: Input<GpuKernels>) -> gpu::Input {
    operand.map(Elements::buffer, Elements::buffer)
}

impl<T: bytemuck::Pod + std::fmt::Debug + Send + Sync> Storage<Inner> for Elements<T> {
    type Element = T;

    fn upload(elements: Vec<T>, device: &WgpuDevice) -> Self {
        Self::new(Buffer::upload(&open(device), &elements))
    }

    fn download(view: &View<Self>) -> Result<Vec<T>, ExecutionError> {
        let (len, target) = (view.layout.len(), Layout::contiguous(&view.layout.shape()));
        let copy = gpu::assemble::<T>(
            view.buffer.0.gpu(),
            len,
            &[Part { source: view.map(Self::buffer), target }],
        );
        copy.and_then(|copy| copy.download(len)).map_err(execution)
    }

    fn assemble(len: usize, parts: &[Part<Self>], device: &WgpuDevice) -> Self {
        let parts: Vec<_> = parts.iter().map(|part| part.map(Self::buffer)).collect();
        Self::new(gpu::assemble::<T>(&open(device), len, &parts))
    }

    fn gather(source: View<Self>, axis: usize, indices: IntTensor<Inner>, shape: &[usize]) -> Self {
        let is_word = matches!(indices.dtype, DType::I32 | DType::U32);
        let mut indices =
            Buffer::view(if is_word { indices } else { Inner::int_cast(indices, IntDType::I32) })
                .or_panic();
        indices.layout.expand(shape);
        Self::new(gpu::gather::<T>(source.map(Self::buffer), axis, indices))
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn address(&self) -> usize {
        self.0.address()
    }
}

impl Kernels for GpuKernels {
    type Inner = Inner;
    type Bytes = Elements<i8>;
    type Floats = Elements<f32>;

    const ROW_ALIGN: usize = gpu::ROW_ALIGN;

    fn name(device: &WgpuDevice) -> String {
        format!("WGSL on {}", open(device).name())
    }

    fn admit(bytes: usize, device: &WgpuDevice) -> Result<(), ExecutionError> {
        gpu::Gpu::open(device).and_then(|gpu| gpu.admit(bytes as u64)).map_err(execution)
    }

    async fn read<T>(
        device: WgpuDevice,
        read: impl Future<Output = Result<T, ExecutionError>> + Send,
    ) -> Result<T, ExecutionError> {
        gpu::Gpu::open(&device).and_then(|gpu| gpu.checked(|| read_sync(read))).map_err(execution)
    }

    fn view(tensor: Tensor) -> View<Elements<f32>> {
        Buffer::view(tensor).or_panic().map(Elements::wrap)
    }

    fn evaluate(expr: Expr<Input<Self>>, shape: Shape, device: &WgpuDevice) -> Tensor {
        gpu::evaluate(&open(device), expr.map(buffers), &shape).or_panic().into_tensor(
            shape,
            DType::F32,
            device,
        )
    }

    fn test(
        expr: Expr<Input<Self>>,
        shape: Shape,
        dtype: BoolDType,
        device: &WgpuDevice,
    ) -> Tensor {
        let words = gpu::test(&open(device), expr.map(buffers), &shape).or_panic();
        match dtype {
            BoolStore::U32 => words.into_tensor(shape, dtype.into(), device),
            _ => Inner::int_not_equal_elem(
                words.into_tensor(shape, DType::U32, device),
                0.into(),
                dtype,
            ),
        }
    }

    fn quantize(
        expr: Expr<Input<Self>>,
        mode: Mode,
        ranges: Ranges<Elements<i8>, Elements<f32>>,
        device: &WgpuDevice,
    ) -> Stored<Self> {
        let (gpu, expr) = (open(device), expr.map(buffers));
        let grid = match ranges {
            Ranges::Given(grid) => grid.map(Elements::buffer, Elements::buffer),
            Ranges::Fresh(layout) => gpu::fit(&gpu, expr.clone(), mode, layout).or_panic(),
        };
        let buffer = gpu::quantize(&gpu, expr, mode, grid.clone()).or_panic();
        let codes = View { buffer, layout: Layout::contiguous(&grid.layout.shape()) };
        Int8 { codes, grid }.map(Elements::wrap, Elements::wrap)
    }

    fn matmul(
        lhs: Lhs<Elements<i8>, Elements<f32>>,
        rhs: Stored<Self>,
        bias: Option<Elements<f32>>,
        shape: Shape,
        device: &WgpuDevice,
    ) -> Tensor {
        let lhs = Lhs { operand: buffers(lhs.operand), rounding: lhs.rounding };
        let rhs = rhs.map(Elements::buffer, Elements::buffer);
        gpu::matmul(&open(device), lhs, rhs, bias.map(|it| it.0), &shape).or_panic().into_tensor(
            shape,
            DType::F32,
            device,
        )
    }
}
