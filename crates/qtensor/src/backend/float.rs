//! Float ops. Moves and element-wise arithmetic work on codes. The others expand their operands.

use burn_backend::ops::unfold::calculate_unfold_windows;
use burn_backend::ops::{FloatTensorOps, GridSampleOptions};
use burn_backend::tensor::{BoolTensor, IndexingUpdateOp, IntTensor};
use burn_backend::{
    BoolDType, DType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice,
    TensorData, TensorMetadata,
};
use qtensor_core::{Binary, Expr, Span, Unary};

use super::Int8Backend;
use crate::error::OrPanic;
use crate::kernels::{Device, Kernels, Term};
use crate::quantized::{Float, Plan, Quantized, Step};

macro_rules! expr {
    (Power, $lhs:ident, $rhs:ident: Scalar) => {
        // Small whole powers are common, and products are faster and more exact than `pow`.
        match $rhs.elem() {
            2.0 => Expr::Unary(Unary::Square, Term::Tensor(&$lhs)),
            3.0 => Expr::Unary(Unary::Cube, Term::Tensor(&$lhs)),
            power => Expr::Binary(Binary::Pow, Term::Tensor(&$lhs), Term::Scalar(power)),
        }
    };
    ($op:ident, $lhs:ident, $rhs:ident: F) => {
        Expr::Binary(Binary::$op, Term::Tensor(&$lhs), Term::Tensor(&$rhs))
    };
    ($op:ident, $lhs:ident, $rhs:ident: Scalar) => {
        Expr::Binary(Binary::$op, Term::Tensor(&$lhs), Term::Scalar($rhs.elem()))
    };
}

/// After a bar comes the op's part in a fused pattern, which is tried first.
macro_rules! binary {
    ($($name:ident($rhs:tt) => $op:ident $(| $fuse:expr)?;)*) => {$(
        fn $name(lhs: Float<K>, rhs: op_type!($rhs)) -> Float<K> {
            $(
                let fuse: fn(&Float<K>, &op_type!($rhs)) -> Option<Float<K>> = $fuse;
                if let Some(fused) = fuse(&lhs, &rhs) {
                    return fused;
                }
            )?
            Float::computed(expr!($op, lhs, rhs: $rhs))
                .unwrap_or_else(|| Float::Dense(K::Inner::$name(lhs.dense(), to_inner!(rhs: $rhs))))
        }
    )*};
}

macro_rules! comparisons {
    ($($name:ident($rhs:tt) => $op:ident,)*) => {$(
        fn $name(lhs: Float<K>, rhs: op_type!($rhs), dtype: BoolDType) -> BoolTensor<Self> {
            match Plan::new(expr!($op, lhs, rhs: $rhs)) {
                Some(plan) => plan.test(dtype),
                None => K::Inner::$name(lhs.dense(), to_inner!(rhs: $rhs), dtype),
            }
        }
    )*};
}

macro_rules! creations {
    ($($name:ident($($arg:ident: $type:ty)?);)*) => {$(
        fn $name(shape: Shape, $($arg: $type,)? device: &Device<K>, dtype: FloatDType) -> Float<K> {
            K::admit(shape.num_elements().saturating_mul(DType::from(dtype).size()), device).or_panic();
            Float::Dense(K::Inner::$name(shape, $($arg,)? device, dtype))
        }
    )*};
}

/// With a negative step, burn takes a slice's range from its end.
fn spans(slices: &[Slice], shape: &[usize]) -> impl Iterator<Item = Span> {
    slices.iter().zip(shape).map(|(slice, &len)| {
        let range = slice.to_range(len);
        let first = if slice.step > 0 { range.start } else { range.end.saturating_sub(1) };
        Span { first, len: slice.output_size(len), step: slice.step }
    })
}

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> FloatTensorOps<Self> for Int8Backend<K> {
    unary! {
        float_neg => Neg,
        float_abs => Abs,
        float_sign => Sign,
        float_recip => Recip,
        float_sqrt => Sqrt,
        float_round => Round,
        float_floor => Floor,
        float_ceil => Ceil,
        float_trunc => Trunc,
        float_exp => Exp,
        float_log => Log,
        float_log1p => Log1p,
        float_erf => Erf,
        float_sin => Sin,
        float_cos => Cos,
        float_tan => Tan,
        float_asin => Asin,
        float_acos => Acos,
        float_atan => Atan,
        float_sinh => Sinh,
        float_cosh => Cosh,
        float_tanh => Tanh,
        float_asinh => Asinh,
        float_acosh => Acosh,
        float_atanh => Atanh,
    }

    binary! {
        float_add(F) => Add | |x, y| x.fused(Step::Add(y)).or_else(|| y.fused(Step::Add(x)));
        float_sub(F) => Sub | Float::fused_sub;
        float_mul(F) => Mul | |x, y| x.fused(Step::Mul(y));
        float_div(F) => Div | |x, y| x.fused(Step::Div(y));
        float_add_scalar(Scalar) => Add;
        float_sub_scalar(Scalar) => Sub;
        float_mul_scalar(Scalar) => Mul | |x, &y| x.fused(Step::MulScalar(y));
        float_div_scalar(Scalar) => Div | |x, &y| x.fused(Step::DivScalar(y));
        float_powf(F) => Pow;
        float_powf_scalar(Scalar) => Power;
        float_powi_scalar(Scalar) => Power;
        float_clamp_min(Scalar) => AtLeast;
        float_clamp_max(Scalar) => AtMost;
    }

    comparisons! {
        float_equal(F) => Equal,
        float_equal_elem(Scalar) => Equal,
        float_not_equal(F) => NotEqual,
        float_not_equal_elem(Scalar) => NotEqual,
        float_lower(F) => Lower,
        float_lower_elem(Scalar) => Lower,
        float_lower_equal(F) => LowerEqual,
        float_lower_equal_elem(Scalar) => LowerEqual,
        float_greater(F) => Greater,
        float_greater_elem(Scalar) => Greater,
        float_greater_equal(F) => GreaterEqual,
        float_greater_equal_elem(Scalar) => GreaterEqual,
    }

    fn float_clamp(tensor: Float<K>, min: Scalar, max: Scalar) -> Float<K> {
        Float::computed(Expr::Clamp(Term::Tensor(&tensor), min.elem(), max.elem()))
            .unwrap_or_else(|| Float::Dense(K::Inner::float_clamp(tensor.dense(), min, max)))
    }

    fn float_mask_fill(tensor: Float<K>, mask: BoolTensor<Self>, value: Scalar) -> Float<K> {
        (tensor.fused(Step::MaskFill(&mask, value))).unwrap_or_else(|| {
            Float::Dense(K::Inner::float_mask_fill(to_inner!(tensor: R), mask, value))
        })
    }

    fn float_matmul(lhs: Float<K>, rhs: Float<K>) -> Float<K> {
        lhs.matmul(rhs)
    }

    fn float_device(tensor: &Float<K>) -> Device<K> {
        tensor.device()
    }

    fn float_to_device(tensor: Float<K>, device: &Device<K>) -> Float<K> {
        match tensor.codes() {
            Some(codes) if codes.device == *device => tensor,
            Some(codes) => codes.transfer(device).or_panic().into(),
            None => Float::Dense(K::Inner::float_to_device(tensor.dense(), device)),
        }
    }

    fn float_cast(tensor: Float<K>, dtype: FloatDType) -> Float<K> {
        tensor.cast(dtype)
    }

    fn float_detach(tensor: Float<K>) -> Float<K> {
        tensor
    }

    fn float_set_require_grad(tensor: Float<K>, _require_grad: bool) -> Float<K> {
        tensor
    }

    fn float_is_require_grad(_tensor: &Float<K>) -> bool {
        false
    }

    fn float_reshape(tensor: Float<K>, shape: Shape) -> Float<K> {
        tensor.reshaped(shape)
    }

    fn float_transpose(tensor: Float<K>) -> Float<K> {
        tensor.transposed()
    }

    fn float_swap_dims(tensor: Float<K>, dim1: usize, dim2: usize) -> Float<K> {
        tensor.swapped(dim1, dim2)
    }

    fn float_permute(tensor: Float<K>, axes: &[usize]) -> Float<K> {
        tensor.permuted(axes)
    }

    fn float_expand(tensor: Float<K>, shape: Shape) -> Float<K> {
        tensor.moved(
            |it| it.viewed(|layout| Some(layout.expanded(&shape))),
            |it| K::Inner::float_expand(it, shape.clone()),
        )
    }

    fn float_unfold(tensor: Float<K>, dim: usize, size: usize, step: usize) -> Float<K> {
        let windows = calculate_unfold_windows(tensor.shape()[dim], size, step);
        tensor.moved(
            |it| it.viewed(|layout| layout.unfolded(dim, windows, size, step)),
            |it| K::Inner::float_unfold(it, dim, size, step),
        )
    }

    fn float_flip(tensor: Float<K>, axes: &[usize]) -> Float<K> {
        tensor.moved(
            |it| it.sliced(axes.iter().map(|&axis| (axis, Span::reversed(it.shape()[axis])))),
            |it| K::Inner::float_flip(it, axes),
        )
    }

    fn float_slice(tensor: Float<K>, slices: &[Slice]) -> Float<K> {
        tensor.moved(
            |it| it.sliced(spans(slices, &it.shape()).enumerate()),
            |it| K::Inner::float_slice(it, slices),
        )
    }

    fn float_slice_assign(tensor: Float<K>, slices: &[Slice], value: Float<K>) -> Float<K> {
        let (mut tensor, value) = (tensor.dense(), value.dense());
        let spans = Vec::from_iter(spans(slices, &tensor.shape()));
        Float::Dense(match K::overwrite(&mut tensor, &spans, &value) {
            Some(()) => tensor,
            None => K::Inner::float_slice_assign(tensor, slices, value),
        })
    }

    fn float_repeat_dim(tensor: Float<K>, dim: usize, times: usize) -> Float<K> {
        tensor.moved(|it| it.repeated(dim, times), |it| K::Inner::float_repeat_dim(it, dim, times))
    }

    fn float_select(tensor: Float<K>, dim: usize, indices: IntTensor<Self>) -> Float<K> {
        tensor.moved(
            |it| it.selected(dim, indices.clone()),
            |it| K::Inner::float_select(it, dim, indices.clone()),
        )
    }

    fn float_gather(dim: usize, tensor: Float<K>, indices: IntTensor<Self>) -> Float<K> {
        tensor.moved(
            |it| it.gathered(dim, indices.clone(), &indices.shape()),
            |it| K::Inner::float_gather(dim, it, indices.clone()),
        )
    }

    fn float_cat(tensors: Vec<Float<K>>, dim: usize) -> Float<K> {
        let parts: Option<Vec<_>> = tensors.iter().map(Float::quantized).collect();
        match parts.and_then(|parts| Quantized::joined(&parts, dim)) {
            Some(joined) => joined.into(),
            None => Float::Dense(K::cat(tensors.into_iter().map(Float::dense).collect(), dim)),
        }
    }

    fn float_from_data(data: TensorData, device: &Device<K>) -> Float<K> {
        K::admit(data.bytes.len(), device).or_panic();
        Float::Dense(K::Inner::float_from_data(data, device))
    }

    creations! {
        float_empty();
        float_zeros();
        float_ones();
        float_full(fill_value: Scalar);
        float_random(distribution: Distribution);
    }

    read!(float_into_data(R), float_device);

    forward! {
        float_into_int(tensor: R, out_dtype: IntDType) -> I;
        float_remainder(lhs: F, rhs: F) -> F;
        float_remainder_scalar(lhs: F, rhs: Scalar) -> F;
        float_cross(lhs: F, rhs: F, dim: usize) -> F;
        float_scatter_add(dim: usize, tensor: R, indices: I, value: R) -> F;
        float_scatter_nd(data: R, indices: I, values: F, reduction: IndexingUpdateOp) -> F;
        float_gather_nd(data: F, indices: I) -> F;
        float_select_add(tensor: R, dim: usize, indices: I, value: R) -> F;
        float_mask_where(tensor: R, mask: M, value: R) -> F;
        float_sum(tensor: F) -> F;
        float_sum_dim(tensor: R, dim: usize) -> F;
        float_prod(tensor: F) -> F;
        float_prod_dim(tensor: R, dim: usize) -> F;
        float_mean(tensor: F) -> F;
        float_mean_dim(tensor: R, dim: usize) -> F;
        float_cumsum(tensor: R, dim: usize) -> F;
        float_cumprod(tensor: R, dim: usize) -> F;
        float_cummin(tensor: R, dim: usize) -> F;
        float_cummax(tensor: R, dim: usize) -> F;
        float_powi(lhs: F, rhs: I) -> F;
        float_powi_scalar_impl(lhs: F, rhs: Scalar) -> F;
        float_powf_scalar_impl(tensor: F, value: Scalar) -> F;
        float_atan2(lhs: F, rhs: F) -> F;
        float_argmax(tensor: R, dim: usize, out_dtype: IntDType) -> I;
        float_argtopk(tensor: R, dim: usize, k: usize, out_dtype: IntDType) -> I;
        float_topk(tensor: R, dim: usize, k: usize) -> F;
        float_argmin(tensor: R, dim: usize, out_dtype: IntDType) -> I;
        float_max(tensor: F) -> F;
        float_max_dim(tensor: R, dim: usize) -> F;
        float_max_dim_with_indices(tensor: R, dim: usize, indices_dtype: IntDType) -> (F, I);
        float_min(tensor: F) -> F;
        float_min_dim(tensor: R, dim: usize) -> F;
        float_min_dim_with_indices(tensor: R, dim: usize, indices_dtype: IntDType) -> (F, I);
        float_max_abs(tensor: F) -> F;
        float_max_abs_dim(tensor: R, dim: usize) -> F;
        float_any(tensor: F, out_dtype: BoolDType) -> M;
        float_any_dim(tensor: R, dim: usize, out_dtype: BoolDType) -> M;
        float_all(tensor: F, out_dtype: BoolDType) -> M;
        float_all_dim(tensor: R, dim: usize, out_dtype: BoolDType) -> M;
        float_sort(tensor: R, dim: usize, descending: bool) -> F;
        float_sort_with_indices(tensor: R, dim: usize, descending: bool, indices_dtype: IntDType) -> (F, I);
        float_argsort(tensor: R, dim: usize, descending: bool, out_dtype: IntDType) -> I;
        float_grid_sample_2d(tensor: R, grid: F, options: GridSampleOptions) -> F;
        float_is_nan(tensor: F, out_dtype: BoolDType) -> M;
        float_is_inf(tensor: F, out_dtype: BoolDType) -> M;
    }
}
