//! burn's own quantized ops, as thin shims over the float ones. None is left to its default, which
//! would quantize the result again.

use burn_backend::ops::{FloatTensorOps, QTensorOps};
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive};
use burn_backend::{
    BoolDType, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
    TensorPrimitive,
};

use super::Int8Backend;
use super::burn_quantized::BurnQuantized;
use crate::error::OrPanic;
use crate::kernels::{Device, Kernels};
use crate::quantized::Float;

/// As in `forward!`, with `Q` for burn's quantized tensor.
macro_rules! shim_type {
    (Q) => { BurnQuantized<K> };
    (F) => { TensorPrimitive<Self> };
    ((Q, I)) => { (BurnQuantized<K>, op_type!(I)) };
    ($type:tt) => { op_type!($type) };
}

macro_rules! to_float {
    ($value:ident: Q, $scheme:ident) => {{
        $scheme.get_or_insert($value.scheme);
        $value.into_float()
    }};
    ($value:ident: $type:tt, $scheme:ident) => {
        $value
    };
}

macro_rules! from_float {
    ($value:ident: Q, $scheme:ident) => { BurnQuantized::holding($value, $scheme.unwrap_or_default()) };
    ($value:ident: F, $scheme:ident) => { TensorPrimitive::Float($value) };
    ($value:ident: (Q, I), $scheme:ident) => {{
        let (values, indices) = $value;
        (from_float!(values: Q, $scheme), indices)
    }};
    ($value:ident: $type:tt, $scheme:ident) => { $value };
}

macro_rules! shims {
    ($($name:ident = $float:ident($($arg:ident: $type:tt),*) -> $result:tt;)*) => {$(
        fn $name($($arg: shim_type!($type)),*) -> shim_type!($result) {
            let mut scheme: Option<QuantScheme> = None;
            let result = Self::$float($(to_float!($arg: $type, scheme)),*);
            from_float!(result: $result, scheme)
        }
    )*};
}

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> QTensorOps<Self> for Int8Backend<K> {
    fn q_from_data(data: TensorData, device: &Device<K>) -> BurnQuantized<K> {
        BurnQuantized::from_data(&data, device).or_panic()
    }

    async fn q_into_data(tensor: BurnQuantized<K>) -> Result<TensorData, ExecutionError> {
        match tensor.to_data()? {
            Some(data) => Ok(data),
            None => Self::float_into_data(tensor.into_float()).await,
        }
    }

    fn quantize(
        tensor: Float<K>,
        scheme: &QuantScheme,
        qparams: QuantizationParametersPrimitive<Self>,
    ) -> BurnQuantized<K> {
        BurnQuantized::quantize(tensor, scheme, Some(qparams.scales)).or_panic()
    }

    fn quantize_dynamic(tensor: Float<K>, scheme: &QuantScheme) -> BurnQuantized<K> {
        BurnQuantized::quantize(tensor, scheme, None).or_panic()
    }

    fn dequantize(tensor: BurnQuantized<K>, dtype: FloatDType) -> Float<K> {
        tensor.into_float().cast(dtype)
    }

    fn q_device(tensor: &BurnQuantized<K>) -> Device<K> {
        tensor.values.device()
    }

    fn q_to_device(tensor: BurnQuantized<K>, device: &Device<K>) -> BurnQuantized<K> {
        BurnQuantized { values: Self::float_to_device(tensor.values, device), ..tensor }
    }

    fn q_reshape(tensor: BurnQuantized<K>, shape: Shape) -> BurnQuantized<K> {
        tensor.reshaped(shape)
    }

    fn q_detach(tensor: BurnQuantized<K>) -> BurnQuantized<K> {
        tensor
    }

    fn q_set_require_grad(tensor: BurnQuantized<K>, _require_grad: bool) -> BurnQuantized<K> {
        tensor
    }

    fn q_is_require_grad(_tensor: &BurnQuantized<K>) -> bool {
        false
    }

    fn q_matmul(lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>) -> TensorPrimitive<Self> {
        TensorPrimitive::Float(lhs.tensor().matmul(rhs.tensor()))
    }

    fn q_cat(tensors: Vec<BurnQuantized<K>>, dim: usize) -> BurnQuantized<K> {
        let scheme = tensors[0].scheme;
        BurnQuantized::holding(
            Self::float_cat(tensors.into_iter().map(BurnQuantized::into_float).collect(), dim),
            scheme,
        )
    }

    shims! {
        q_expand = float_expand(tensor: Q, shape: Shape) -> Q;
        q_transpose = float_transpose(tensor: Q) -> Q;
        q_swap_dims = float_swap_dims(tensor: Q, dim1: usize, dim2: usize) -> Q;
        q_permute = float_permute(tensor: Q, axes: (&[usize])) -> Q;
        q_flip = float_flip(tensor: Q, axes: (&[usize])) -> Q;
        q_select = float_select(tensor: Q, dim: usize, indices: I) -> Q;
        q_slice = float_slice(tensor: Q, slices: (&[Slice])) -> Q;
        q_gather = float_gather(dim: usize, tensor: Q, indices: I) -> Q;
        q_repeat_dim = float_repeat_dim(tensor: Q, dim: usize, times: usize) -> Q;
        q_add = float_add(lhs: Q, rhs: Q) -> F;
        q_add_scalar = float_add_scalar(lhs: Q, rhs: Scalar) -> F;
        q_clamp_min = float_clamp_min(tensor: Q, min: Scalar) -> F;
        q_clamp_max = float_clamp_max(tensor: Q, max: Scalar) -> F;
        q_clamp = float_clamp(tensor: Q, min: Scalar, max: Scalar) -> F;
        q_sub = float_sub(lhs: Q, rhs: Q) -> F;
        q_sub_scalar = float_sub_scalar(lhs: Q, rhs: Scalar) -> F;
        q_mul = float_mul(lhs: Q, rhs: Q) -> F;
        q_mul_scalar = float_mul_scalar(lhs: Q, rhs: Scalar) -> F;
        q_div = float_div(lhs: Q, rhs: Q) -> F;
        q_div_scalar = float_div_scalar(lhs: Q, rhs: Scalar) -> F;
        q_neg = float_neg(tensor: Q) -> F;
        q_recip = float_recip(tensor: Q) -> F;
        q_sum = float_sum(tensor: Q) -> F;
        q_sum_dim = float_sum_dim(tensor: Q, dim: usize) -> F;
        q_prod = float_prod(tensor: Q) -> F;
        q_prod_dim = float_prod_dim(tensor: Q, dim: usize) -> F;
        q_mean = float_mean(tensor: Q) -> F;
        q_mean_dim = float_mean_dim(tensor: Q, dim: usize) -> F;
        q_cumsum = float_cumsum(tensor: Q, dim: usize) -> F;
        q_cumprod = float_cumprod(tensor: Q, dim: usize) -> F;
        q_cummin = float_cummin(tensor: Q, dim: usize) -> F;
        q_cummax = float_cummax(tensor: Q, dim: usize) -> F;
        q_exp = float_exp(tensor: Q) -> F;
        q_log = float_log(tensor: Q) -> F;
        q_log1p = float_log1p(tensor: Q) -> F;
        q_powf = float_powf(lhs: Q, rhs: Q) -> F;
        q_powi = float_powi(lhs: Q, rhs: I) -> F;
        q_powi_scalar = float_powi_scalar(lhs: Q, rhs: Scalar) -> F;
        q_powf_scalar = float_powf_scalar(tensor: Q, value: Scalar) -> F;
        q_sqrt = float_sqrt(tensor: Q) -> F;
        q_abs = float_abs(tensor: Q) -> Q;
        q_cos = float_cos(tensor: Q) -> F;
        q_sin = float_sin(tensor: Q) -> F;
        q_tan = float_tan(tensor: Q) -> F;
        q_cosh = float_cosh(tensor: Q) -> F;
        q_sinh = float_sinh(tensor: Q) -> F;
        q_tanh = float_tanh(tensor: Q) -> F;
        q_erf = float_erf(tensor: Q) -> F;
        q_argmax = float_argmax(tensor: Q, dim: usize, out_dtype: IntDType) -> I;
        q_argtopk = float_argtopk(tensor: Q, dim: usize, k: usize, out_dtype: IntDType) -> I;
        q_topk = float_topk(tensor: Q, dim: usize, k: usize) -> Q;
        q_argmin = float_argmin(tensor: Q, dim: usize, out_dtype: IntDType) -> I;
        q_max = float_max(tensor: Q) -> Q;
        q_max_dim = float_max_dim(tensor: Q, dim: usize) -> Q;
        q_max_dim_with_indices = float_max_dim_with_indices(tensor: Q, dim: usize, out_dtype: IntDType) -> (Q, I);
        q_min = float_min(tensor: Q) -> Q;
        q_min_dim = float_min_dim(tensor: Q, dim: usize) -> Q;
        q_min_dim_with_indices = float_min_dim_with_indices(tensor: Q, dim: usize, out_dtype: IntDType) -> (Q, I);
        q_max_abs = float_max_abs(tensor: Q) -> Q;
        q_max_abs_dim = float_max_abs_dim(tensor: Q, dim: usize) -> Q;
        q_any = float_any(tensor: Q, out_dtype: BoolDType) -> M;
        q_any_dim = float_any_dim(tensor: Q, dim: usize, out_dtype: BoolDType) -> M;
        q_all = float_all(tensor: Q, out_dtype: BoolDType) -> M;
        q_all_dim = float_all_dim(tensor: Q, dim: usize, out_dtype: BoolDType) -> M;
        q_sort = float_sort(tensor: Q, dim: usize, descending: bool) -> Q;
        q_sort_with_indices = float_sort_with_indices(tensor: Q, dim: usize, descending: bool, out_dtype: IntDType) -> (Q, I);
        q_argsort = float_argsort(tensor: Q, dim: usize, descending: bool, out_dtype: IntDType) -> I;
    }
}
