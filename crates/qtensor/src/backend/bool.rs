//! Bool ops, all forwarded.

use burn_backend::ops::BoolTensorOps;
use burn_backend::tensor::IntTensor;
use burn_backend::{
    BoolDType, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
};

use super::Int8Backend;
use crate::kernels::{Device, Kernels};

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> BoolTensorOps<Self> for Int8Backend<K> {
    read!(bool_into_data(M), bool_device);

    forward! {
        bool_empty(shape: Shape, device: Device, dtype: BoolDType) -> M;
        bool_zeros(shape: Shape, device: Device, dtype: BoolDType) -> M;
        bool_ones(shape: Shape, device: Device, dtype: BoolDType) -> M;
        bool_from_data(data: TensorData, device: Device) -> M;
        bool_into_int(tensor: M, out_dtype: IntDType) -> I;
        bool_into_float(tensor: M, out_dtype: FloatDType) -> F;
        bool_device(tensor: (&M)) -> (Device<K>);
        bool_to_device(tensor: M, device: Device) -> M;
        bool_reshape(tensor: M, shape: Shape) -> M;
        bool_slice(tensor: M, slices: (&[Slice])) -> M;
        bool_slice_assign(tensor: M, slices: (&[Slice]), value: M) -> M;
        bool_mask_where(tensor: M, mask: M, value: M) -> M;
        bool_mask_fill(tensor: M, mask: M, value: Scalar) -> M;
        bool_gather(dim: usize, tensor: M, indices: I) -> M;
        bool_scatter_or(dim: usize, tensor: M, indices: I, value: M) -> M;
        bool_select(tensor: M, dim: usize, indices: I) -> M;
        bool_select_or(tensor: M, dim: usize, indices: I, value: M) -> M;
        bool_repeat_dim(tensor: M, dim: usize, times: usize) -> M;
        bool_cat(tensors: (Vec<M>), dim: usize) -> M;
        bool_equal(lhs: M, rhs: M) -> M;
        bool_not_equal(lhs: M, rhs: M) -> M;
        bool_equal_elem(lhs: M, rhs: Scalar) -> M;
        bool_not_equal_elem(lhs: M, rhs: Scalar) -> M;
        bool_not(tensor: M) -> M;
        bool_and(lhs: M, rhs: M) -> M;
        bool_or(lhs: M, rhs: M) -> M;
        bool_xor(lhs: M, rhs: M) -> M;
        bool_transpose(tensor: M) -> M;
        bool_swap_dims(tensor: M, dim1: usize, dim2: usize) -> M;
        bool_permute(tensor: M, axes: (&[usize])) -> M;
        bool_flip(tensor: M, axes: (&[usize])) -> M;
        bool_any(tensor: M) -> M;
        bool_any_dim(tensor: M, dim: usize) -> M;
        bool_all(tensor: M) -> M;
        bool_all_dim(tensor: M, dim: usize) -> M;
        bool_argwhere(tensor: M, out_dtype: IntDType) -> (impl Future<Output = IntTensor<K::Inner>> + 'static + Send);
        bool_expand(tensor: M, shape: Shape) -> M;
        bool_unfold(tensor: M, dim: usize, size: usize, step: usize) -> M;
    }
}
