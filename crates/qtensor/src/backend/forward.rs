//! Forwards burn's ops to the inner backend, from one line each.
//!
//! In a line, `F`, `I` and `M` are float, int and bool (mask) tensors, and `R` is a float tensor
//! that the op reads in row-major order. A type of more than one token goes in parentheses. Provided
//! methods are forwarded too, because inner backends override them for speed.

macro_rules! op_type {
    (F) => { $crate::quantized::Float<K> };
    (R) => { op_type!(F) };
    (I) => { burn_backend::tensor::IntTensor<K::Inner> };
    (M) => { burn_backend::tensor::BoolTensor<K::Inner> };
    (Device) => { &$crate::kernels::Device<K> };
    ((&$kind:ident)) => { &op_type!($kind) };
    ((Option<$kind:ident>)) => { Option<op_type!($kind)> };
    ((Vec<$kind:ident>)) => { Vec<op_type!($kind)> };
    (($first:ident, $second:ident)) => { (op_type!($first), op_type!($second)) };
    (($type:ty)) => { $type };
    ($type:ty) => { $type };
}

macro_rules! to_inner {
    ($value:ident: F) => {
        $value.dense()
    };
    ($value:ident: R) => {
        K::in_row_order($value.dense())
    };
    ($value:ident: (Option<F>)) => {
        $value.map($crate::quantized::Float::dense)
    };
    ($value:ident: Device) => {{
        $crate::error::OrPanic::or_panic(K::admit(0, $value));
        $value
    }};
    ($value:ident: $type:tt) => {
        $value
    };
}

macro_rules! from_inner {
    ($value:expr, F) => {
        $crate::quantized::Float::Dense($value)
    };
    ($value:expr, ($first:ident, $second:ident)) => {{
        let (first, second) = $value;
        (from_inner!(first, $first), from_inner!(second, $second))
    }};
    ($value:expr, (Wrapped<$type:ident>)) => {
        $crate::backend::module::Rewrap::<K>::rewrap($value)
    };
    ($value:expr, $type:tt) => {
        $value
    };
}

macro_rules! result_type {
    ((Wrapped<$type:ident>)) => { $type<Self> };
    ($type:tt) => { op_type!($type) };
}

macro_rules! forward {
    ($($name:ident($($arg:ident: $type:tt),*) -> $result:tt;)*) => {$(
        #[inline]
        fn $name($($arg: op_type!($type)),*) -> result_type!($result) {
            from_inner!(K::Inner::$name($(to_inner!($arg: $type)),*), $result)
        }
    )*};
}

/// Ops of one tensor that our kernels compute when it is quantized, or when they are faster.
macro_rules! unary {
    ($($name:ident => $op:ident,)*) => {$(
        fn $name(tensor: Float<K>) -> Float<K> {
            Float::computed(Expr::Unary(Unary::$op, Term::Tensor(&tensor)))
                .unwrap_or_else(|| Float::Dense(K::Inner::$name(tensor.dense())))
        }
    )*};
}

/// An op that brings a tensor to the host.
macro_rules! read {
    ($name:ident($type:tt), $device:ident) => {
        fn $name(
            tensor: op_type!($type),
        ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
            let tensor = to_inner!(tensor: $type);
            K::read(K::Inner::$device(&tensor), K::Inner::$name(tensor))
        }
    };
}
