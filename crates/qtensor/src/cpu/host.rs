//! Backends whose tensors live in host memory, where the kernels can read them in place.

use burn_backend::tensor::{FloatTensor, IntTensor};
use burn_backend::{Backend, TensorData};
use burn_flex::Flex;
use qtensor_core::{Layout, View};

/// A backend that [`CpuKernels`](super::CpuKernels) can wrap.
pub trait Host: Backend {
    /// An f32 tensor with the same values, and where they lie in its [`memory`](Self::memory).
    fn view(tensor: FloatTensor<Self>) -> View<FloatTensor<Self>>;

    /// The storage of a tensor that [`view`](Self::view) gave.
    fn memory(tensor: &FloatTensor<Self>) -> &[f32];

    /// The values of an int tensor.
    fn indices(tensor: IntTensor<Self>) -> TensorData {
        burn_backend::read_sync(Self::int_into_data(tensor))
            .expect("host memory can always be read")
    }
}

impl Host for Flex {
    fn view(tensor: FloatTensor<Self>) -> View<FloatTensor<Self>> {
        let theirs = tensor.layout();
        let layout = Layout::strided(
            theirs.shape(),
            theirs.strides().iter().copied(),
            theirs.start_offset(),
        );
        View { buffer: tensor, layout }
    }

    fn memory(tensor: &FloatTensor<Self>) -> &[f32] {
        // An empty tensor's pointer need not be aligned.
        if tensor.bytes().is_empty() { &[] } else { tensor.storage() }
    }
}

#[cfg(feature = "ndarray")]
mod ndarray_backend {
    use burn_ndarray::{NdArray, NdArrayTensor};
    use ndarray::ArrayViewD;

    use super::*;

    fn array(tensor: &NdArrayTensor) -> ArrayViewD<'_, f32> {
        let NdArrayTensor::F32(storage) = tensor else {
            unreachable!("kernels are only given f32")
        };
        storage.view()
    }

    impl Host for NdArray {
        fn view(tensor: NdArrayTensor) -> View<NdArrayTensor> {
            let values = array(&tensor);
            // ndarray only shows its memory if the array has no gaps.
            if values.to_slice_memory_order().is_none() || values.strides().iter().any(|&it| it < 0)
            {
                let layout = Layout::contiguous(values.shape());
                return View {
                    buffer: values.as_standard_layout().into_owned().into_shared().into(),
                    layout,
                };
            }
            let layout = Layout::strided(values.shape(), values.strides().iter().copied(), 0);
            View { buffer: tensor, layout }
        }

        fn memory(tensor: &NdArrayTensor) -> &[f32] {
            array(tensor).to_slice_memory_order().expect("`view` leaves no gaps")
        }
    }
}
