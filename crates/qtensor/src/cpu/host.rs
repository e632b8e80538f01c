//! Backends whose tensors live in host memory, where the kernels can read them in place.

use std::sync::Arc;

use burn_backend::tensor::{BoolTensor, FloatTensor, IntTensor};
use burn_backend::{Backend, Bytes, DType, Shape, TensorData, TensorMetadata};
use burn_flex::Flex;
use qtensor_backend_cpu::Values;
use qtensor_core::{Layout, View};

/// A backend that [`CpuKernels`](super::CpuKernels) can wrap.
pub trait Host: Backend {
    /// Keeps a tensor's values alive.
    type Memory: Clone + std::fmt::Debug + Send + Sync;

    /// The values of an f32 tensor.
    fn view(tensor: &FloatTensor<Self>) -> View<Self::Memory>;

    /// A row-major tensor that takes over `values`.
    fn tensor(values: Values<f32>, shape: Shape) -> FloatTensor<Self>;

    /// All the slots of `memory`.
    fn slots(memory: &Self::Memory) -> &[f32];

    /// All the slots of an f32 tensor, if nothing else shares them.
    fn own_slots(_tensor: &mut FloatTensor<Self>) -> Option<&mut [f32]> {
        None
    }

    /// Whether `Self` has a fast loop for element-wise work on one or two float tensors, as they lie.
    fn vectorizes(_first: &FloatTensor<Self>, _second: Option<&FloatTensor<Self>>) -> bool {
        true
    }

    /// The number of values in a float tensor.
    fn len(tensor: &FloatTensor<Self>) -> usize {
        tensor.shape().num_elements()
    }

    /// The values of a bool tensor.
    fn flags(tensor: BoolTensor<Self>) -> TensorData {
        burn_backend::read_sync(Self::bool_into_data(tensor))
            .expect("host memory can always be read")
    }

    /// The values of an int tensor.
    fn indices(tensor: IntTensor<Self>) -> TensorData {
        burn_backend::read_sync(Self::int_into_data(tensor))
            .expect("host memory can always be read")
    }
}

impl Host for Flex {
    type Memory = Arc<Bytes>;

    fn view(tensor: &FloatTensor<Self>) -> View<Arc<Bytes>> {
        let theirs = tensor.layout();
        let layout = Layout::strided(
            theirs.shape(),
            theirs.strides().iter().copied(),
            theirs.start_offset(),
        );
        View { buffer: tensor.data_arc(), layout }
    }

    fn tensor(values: Values<f32>, shape: Shape) -> FloatTensor<Self> {
        burn_flex::FlexTensor::new(
            super::lend::lend(values),
            burn_flex::Layout::contiguous(shape),
            DType::F32,
        )
    }

    fn own_slots(tensor: &mut FloatTensor<Self>) -> Option<&mut [f32]> {
        tensor.try_storage_mut()
    }

    /// Both must be row-major, and the second the same size, one row, or one value for each row.
    #[inline]
    fn vectorizes(first: &FloatTensor<Self>, second: Option<&FloatTensor<Self>>) -> bool {
        let suits = |second: &FloatTensor<Self>| {
            let (ours, theirs) = (first.layout().shape(), second.layout().shape());
            let same = ours.iter().zip(theirs.iter()).take_while(|(x, y)| x == y).count();
            let is_one_row =
                || ours.last() == theirs.last() && theirs.last() == Some(&Self::len(second));
            second.is_contiguous() && (theirs[same..].iter().all(|&len| len == 1) || is_one_row())
        };
        first.is_contiguous() && second.is_none_or(suits)
    }

    #[inline]
    fn len(tensor: &FloatTensor<Self>) -> usize {
        tensor.layout().shape().iter().product()
    }

    fn slots(memory: &Arc<Bytes>) -> &[f32] {
        // An empty tensor's pointer need not be aligned.
        if memory.is_empty() { &[] } else { bytemuck::cast_slice(memory) }
    }
}

#[cfg(feature = "ndarray")]
impl Host for burn_ndarray::NdArray {
    type Memory = burn_ndarray::SharedArray<f32>;

    fn view(tensor: &FloatTensor<Self>) -> View<Self::Memory> {
        let burn_ndarray::NdArrayTensor::F32(storage) = tensor.clone() else {
            unreachable!("kernels are only given f32")
        };
        let mut array = storage.into_shared();
        // ndarray only shows its memory if the array has no gaps.
        if array.as_slice_memory_order().is_none() || array.strides().iter().any(|&it| it < 0) {
            array = array.as_standard_layout().into_owned().into_shared();
        }
        View {
            layout: Layout::strided(array.shape(), array.strides().iter().copied(), 0),
            buffer: array,
        }
    }

    fn tensor(values: Values<f32>, shape: Shape) -> FloatTensor<Self> {
        let (block, start) = values.into_block();
        let values =
            ndarray::Array1::from_vec(block).slice_axis_move(ndarray::Axis(0), (start..).into());
        values
            .into_shape_with_order(&shape[..])
            .expect("the values fill the shape")
            .into_shared()
            .into()
    }

    fn slots(memory: &Self::Memory) -> &[f32] {
        memory.as_slice_memory_order().expect("`view` leaves no gaps")
    }
}
