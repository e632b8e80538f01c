//! burn-flex's tensors as the kernels' operands and results, with no copy either way.
#![allow(
    unsafe_code,
    reason = "burn's way to wrap memory is an unsafe trait method and constructor"
)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use burn::backend::Flex;
use burn::backend::flex::{self, FlexTensor};
use burn::tensor::{DType, Device, Tensor};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use qtensor_backend_cpu::Values;
use qtensor_core::{Layout, View};

pub fn is_flex(device: &Device) -> bool {
    device.clone().without_autodiff() == Device::flex()
}

/// The values of a tensor, in f32.
pub struct Floats(View<Arc<Bytes>>);

impl Floats {
    /// `tensor` is on burn-flex, without autodiff.
    pub fn of<const D: usize>(tensor: Tensor<D>) -> Self {
        let tensor =
            cast(tensor, DType::F32).try_into_primitive::<Flex>().unwrap_or_else(|error| {
                panic!("qtensor: this layer is on burn-flex, and so must its input be: {error:?}")
            });
        let theirs = tensor.layout();
        let layout = Layout::strided(
            theirs.shape(),
            theirs.strides().iter().copied(),
            theirs.start_offset(),
        );
        Self(View { buffer: tensor.data_arc(), layout })
    }

    pub fn view(&self) -> View<&[f32]> {
        // An empty tensor's pointer need not be aligned.
        self.0.map(|bytes| if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }
}

/// `tensor` as plain floats of this type.
pub fn cast<const D: usize>(tensor: Tensor<D>, dtype: DType) -> Tensor<D> {
    if tensor.dtype() == dtype { tensor } else { tensor.dequantize().cast(dtype) }
}

/// The float type of `tensor`, and its values in f32.
pub fn in_f32<const D: usize>(tensor: Tensor<D>) -> (DType, Tensor<D>) {
    let dtype = Some(tensor.dtype()).filter(DType::is_float).unwrap_or(DType::F32);
    (dtype, cast(tensor, DType::F32))
}

/// A row-major tensor whose memory goes back to the kernels when burn drops it.
pub fn tensor<const D: usize>(values: Values<f32>, shape: [usize; D]) -> Tensor<D> {
    let len = size_of_val(&*values);
    // SAFETY: all `len` bytes are initialized.
    let bytes = unsafe { Bytes::from_controller(Box::new(Lent(values)), len) };
    let layout = flex::Layout::contiguous(shape.into());
    Tensor::from_primitive::<Flex>(FlexTensor::new(bytes, layout, DType::F32))
}

struct Lent(Values<f32>);

impl AllocationController for Lent {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        Ok(self.0.raw_bytes())
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: the caller writes only initialized bytes.
        Ok(unsafe { self.0.raw_bytes_mut() })
    }
}
