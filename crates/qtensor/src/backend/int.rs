//! Int ops, all forwarded.

use std::ops::Range;

use burn_backend::ops::IntTensorOps;
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{
    BoolDType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
};

use super::Int8Backend;
use crate::kernels::{Device, Kernels};

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> IntTensorOps<Self> for Int8Backend<K> {
    read!(int_into_data(I), int_device);

    forward! {
        int_empty(shape: Shape, device: Device, dtype: IntDType) -> I;
        int_from_data(data: TensorData, device: Device) -> I;
        int_device(tensor: (&I)) -> (Device<K>);
        int_to_device(tensor: I, device: Device) -> I;
        int_reshape(tensor: I, shape: Shape) -> I;
        int_slice(tensor: I, slices: (&[Slice])) -> I;
        int_slice_assign(tensor: I, slices: (&[Slice]), value: I) -> I;
        int_into_float(tensor: I, out_dtype: FloatDType) -> F;
        int_mask_where(tensor: I, mask: M, value: I) -> I;
        int_mask_fill(tensor: I, mask: M, value: Scalar) -> I;
        int_gather(dim: usize, tensor: I, indices: I) -> I;
        int_scatter_add(dim: usize, tensor: I, indices: I, value: I) -> I;
        int_scatter_nd(data: I, indices: I, values: I, reduction: IndexingUpdateOp) -> I;
        int_gather_nd(data: I, indices: I) -> I;
        int_select(tensor: I, dim: usize, indices: I) -> I;
        int_select_add(tensor: I, dim: usize, indices: I, value: I) -> I;
        int_repeat_dim(tensor: I, dim: usize, times: usize) -> I;
        int_cat(tensors: (Vec<I>), dim: usize) -> I;
        int_equal(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_not_equal(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_equal_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_not_equal_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_greater(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_greater_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_greater_equal(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_greater_equal_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_lower(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_lower_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_lower_equal(lhs: I, rhs: I, out_dtype: BoolDType) -> M;
        int_lower_equal_elem(lhs: I, rhs: Scalar, out_dtype: BoolDType) -> M;
        int_add(lhs: I, rhs: I) -> I;
        int_add_scalar(lhs: I, rhs: Scalar) -> I;
        int_powi(lhs: I, rhs: I) -> I;
        int_powi_scalar(lhs: I, rhs: Scalar) -> I;
        int_powi_scalar_impl(lhs: I, rhs: Scalar) -> I;
        int_clamp_min(tensor: I, min: Scalar) -> I;
        int_clamp_max(tensor: I, max: Scalar) -> I;
        int_clamp(tensor: I, min: Scalar, max: Scalar) -> I;
        int_sub(lhs: I, rhs: I) -> I;
        int_sub_scalar(lhs: I, rhs: Scalar) -> I;
        int_mul(lhs: I, rhs: I) -> I;
        int_mul_scalar(lhs: I, rhs: Scalar) -> I;
        int_div(lhs: I, rhs: I) -> I;
        int_div_scalar(lhs: I, rhs: Scalar) -> I;
        int_remainder(lhs: I, rhs: I) -> I;
        int_remainder_scalar(lhs: I, rhs: Scalar) -> I;
        int_matmul(lhs: I, rhs: I) -> I;
        int_neg(tensor: I) -> I;
        int_zeros(shape: Shape, device: Device, dtype: IntDType) -> I;
        int_ones(shape: Shape, device: Device, dtype: IntDType) -> I;
        int_full(shape: Shape, fill_value: Scalar, device: Device, dtype: IntDType) -> I;
        int_sum(tensor: I) -> I;
        int_sum_dim(tensor: I, dim: usize) -> I;
        int_prod(tensor: I) -> I;
        int_prod_dim(tensor: I, dim: usize) -> I;
        int_mean(tensor: I) -> I;
        int_mean_dim(tensor: I, dim: usize) -> I;
        int_cumsum(tensor: I, dim: usize) -> I;
        int_cumprod(tensor: I, dim: usize) -> I;
        int_cummin(tensor: I, dim: usize) -> I;
        int_cummax(tensor: I, dim: usize) -> I;
        int_argmax(tensor: I, dim: usize) -> I;
        int_argtopk(tensor: I, dim: usize, k: usize) -> I;
        int_topk(tensor: I, dim: usize, k: usize) -> I;
        int_argmin(tensor: I, dim: usize) -> I;
        int_max(tensor: I) -> I;
        int_max_dim(tensor: I, dim: usize) -> I;
        int_max_dim_with_indices(tensor: I, dim: usize) -> (I, I);
        int_max_abs(tensor: I) -> I;
        int_max_abs_dim(tensor: I, dim: usize) -> I;
        int_min(tensor: I) -> I;
        int_min_dim(tensor: I, dim: usize) -> I;
        int_min_dim_with_indices(tensor: I, dim: usize) -> (I, I);
        int_abs(tensor: I) -> I;
        int_transpose(tensor: I) -> I;
        int_swap_dims(tensor: I, dim1: usize, dim2: usize) -> I;
        int_permute(tensor: I, axes: (&[usize])) -> I;
        int_flip(tensor: I, axes: (&[usize])) -> I;
        int_random(shape: Shape, distribution: Distribution, device: Device, dtype: IntDType) -> I;
        int_arange_step(range: (Range<i64>), step: usize, device: Device, dtype: IntDType) -> I;
        int_arange(range: (Range<i64>), device: Device, dtype: IntDType) -> I;
        int_any(tensor: I, out_dtype: BoolDType) -> M;
        int_any_dim(tensor: I, dim: usize, out_dtype: BoolDType) -> M;
        int_all(tensor: I, out_dtype: BoolDType) -> M;
        int_all_dim(tensor: I, dim: usize, out_dtype: BoolDType) -> M;
        int_sign(tensor: I) -> I;
        int_expand(tensor: I, shape: Shape) -> I;
        int_sort(tensor: I, dim: usize, descending: bool) -> I;
        int_sort_with_indices(tensor: I, dim: usize, descending: bool) -> (I, I);
        int_argsort(tensor: I, dim: usize, descending: bool) -> I;
        bitwise_and(lhs: I, rhs: I) -> I;
        bitwise_and_scalar(lhs: I, rhs: Scalar) -> I;
        bitwise_or(lhs: I, rhs: I) -> I;
        bitwise_or_scalar(lhs: I, rhs: Scalar) -> I;
        bitwise_xor(lhs: I, rhs: I) -> I;
        bitwise_xor_scalar(lhs: I, rhs: Scalar) -> I;
        bitwise_not(tensor: I) -> I;
        bitwise_left_shift(lhs: I, rhs: I) -> I;
        bitwise_left_shift_scalar(lhs: I, rhs: Scalar) -> I;
        bitwise_right_shift(lhs: I, rhs: I) -> I;
        bitwise_right_shift_scalar(lhs: I, rhs: Scalar) -> I;
        int_cast(tensor: I, dtype: IntDType) -> I;
        int_unfold(tensor: I, dim: usize, size: usize, step: usize) -> I;
    }
}
