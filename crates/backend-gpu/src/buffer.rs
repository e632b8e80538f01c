//! Memory on a device.

use std::sync::Arc;

use burn_backend::{DType, Shape};
use burn_wgpu::{CubeTensor, WgpuDevice, WgpuRuntime};
use bytemuck::Pod;
use cubecl::server::Handle;
use qtensor_core::{Layout, View};

use crate::{Gpu, GpuError};

/// A buffer that all its clones share. Codes are packed four to a word.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) handle: Arc<Handle>,
}

/// Shaders read up to 16 bytes at once, and cannot bind an empty buffer.
fn padded(gpu: &Gpu, bytes: usize) -> Result<usize, GpuError> {
    gpu.admit(bytes as u64).map(|()| bytes.max(1).next_multiple_of(16))
}

impl Buffer {
    /// Room for `len` elements, whose values are not defined.
    pub(crate) fn empty<T>(gpu: &Arc<Gpu>, len: usize) -> Result<Self, GpuError> {
        let handle = gpu.client.empty(padded(gpu, len.saturating_mul(size_of::<T>()))?);
        Ok(Self { gpu: gpu.clone(), handle: handle.into() })
    }

    /// A copy of `elements`.
    pub fn upload<T: Pod>(gpu: &Arc<Gpu>, elements: &[T]) -> Result<Self, GpuError> {
        let mut bytes = vec![0; padded(gpu, size_of_val(elements))?];
        bytes[..size_of_val(elements)].copy_from_slice(bytemuck::cast_slice(elements));
        let handle = gpu.client.create(burn_backend::Bytes::from_bytes_vec(bytes));
        Ok(Self { gpu: gpu.clone(), handle: handle.into() })
    }

    /// The first `len` elements.
    pub fn download<T: Pod>(&self, len: usize) -> Result<Vec<T>, GpuError> {
        let bytes = self.gpu.checked(|| self.gpu.client.read_one((*self.handle).clone()))?;
        Ok(bytemuck::pod_collect_to_vec(&bytes[..len * size_of::<T>()]))
    }

    /// The elements of one of burn's tensors, in place.
    pub fn view(tensor: CubeTensor<WgpuRuntime>) -> Result<View<Self>, GpuError> {
        let strides = tensor.meta.strides().iter().map(|&stride| stride as isize);
        let layout = Layout::strided(tensor.meta.shape(), strides, 0);
        Ok(View {
            buffer: Self { gpu: Gpu::open(&tensor.device)?, handle: tensor.handle.into() },
            layout,
        })
    }

    /// The buffer as one of burn's tensors, in row-major order.
    pub fn into_tensor(
        self,
        shape: Shape,
        dtype: DType,
        device: &WgpuDevice,
    ) -> CubeTensor<WgpuRuntime> {
        let handle = Arc::unwrap_or_clone(self.handle);
        CubeTensor::new_contiguous(self.gpu.client.clone(), device.clone(), shape, handle, dtype)
    }

    /// Its device.
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.handle.size_in_used() as usize
    }

    /// Equal for a buffer and its clones alone.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.handle).addr()
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes on {})", self.bytes(), self.gpu.name())
    }
}
