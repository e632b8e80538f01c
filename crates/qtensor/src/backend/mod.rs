//! The burn backend: a wrapper that keeps quantized tensors as codes, and forwards the rest.

#[macro_use]
mod forward;

mod activation;
#[cfg(feature = "autodiff")]
mod autodiff;
mod bool;
mod burn_quantized;
mod float;
mod int;
mod module;
mod qtensor;

use std::marker::PhantomData;

use burn_backend::ops::{
    BoolTensorOps, FloatTensorOps, IntTensorOps, QTensorOps, TransactionOps, TransactionPrimitive,
    TransactionPrimitiveData,
};
use burn_backend::tensor::FloatTensor;
use burn_backend::{
    Backend, BackendTypes, DType, DTypeUsage, DTypeUsageSet, ExecutionError, TensorData,
    TensorPrimitive,
};
use burn_core::tensor::Tensor;

use self::burn_quantized::BurnQuantized;
use crate::error::OrPanic;
use crate::kernels::{Device, Kernels};
use crate::quantized::{Float, compute_held_layer};

/// The burn backend over a set of [`Kernels`]. [`Cpu`](crate::Cpu) is one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Int8Backend<K>(PhantomData<K>);

/// A backend that qtensor's functions work on. Use it as the bound of generic code.
pub trait QBackend: Backend {
    /// The kernels that it runs.
    type Kernels: Kernels<Inner: BackendTypes<Device = Self::Device>>;

    #[doc(hidden)]
    fn wrap(tensor: Float<Self::Kernels>) -> FloatTensor<Self>;
    #[doc(hidden)]
    fn unwrap(tensor: FloatTensor<Self>) -> Float<Self::Kernels>;

    /// The same values in another form, and in the same place in any graph of gradients.
    #[doc(hidden)]
    #[inline]
    fn map_value(
        tensor: FloatTensor<Self>,
        change: impl FnOnce(Float<Self::Kernels>) -> Float<Self::Kernels>,
    ) -> FloatTensor<Self> {
        Self::wrap(change(Self::unwrap(tensor)))
    }

    /// `value`, whose gradient goes to `original` on a backend that has gradients.
    #[doc(hidden)]
    fn in_place_of(value: Float<Self::Kernels>, _original: FloatTensor<Self>) -> FloatTensor<Self> {
        Self::wrap(value)
    }

    /// Says which int8 kernels run on `device`, such as `avx512-vnni, 2 threads`. It fails if none
    /// can, as on a machine without a GPU adapter.
    fn kernel_name(device: &Self::Device) -> crate::Result<String> {
        Self::Kernels::admit(0, device)?;
        Ok(Self::Kernels::name(device))
    }
}

impl<K: Kernels> QBackend for Int8Backend<K> {
    type Kernels = K;

    fn wrap(tensor: Float<K>) -> Float<K> {
        tensor
    }

    fn unwrap(tensor: Float<K>) -> Float<K> {
        tensor
    }
}

pub(crate) fn primitive<B: QBackend, const D: usize>(tensor: &Tensor<B, D>) -> Float<B::Kernels> {
    B::unwrap(tensor.clone().into_primitive().tensor())
}

pub(crate) fn tensor<B: QBackend, const D: usize>(
    primitive: impl Into<Float<B::Kernels>>,
) -> Tensor<B, D> {
    Tensor::from_primitive(TensorPrimitive::Float(B::wrap(primitive.into())))
}

impl<K: Kernels> BackendTypes for Int8Backend<K> {
    type Device = Device<K>;
    type FloatTensorPrimitive = Float<K>;
    type FloatElem = <K::Inner as BackendTypes>::FloatElem;
    type IntTensorPrimitive = <K::Inner as BackendTypes>::IntTensorPrimitive;
    type IntElem = <K::Inner as BackendTypes>::IntElem;
    type BoolTensorPrimitive = <K::Inner as BackendTypes>::BoolTensorPrimitive;
    type BoolElem = <K::Inner as BackendTypes>::BoolElem;
    type QuantizedTensorPrimitive = BurnQuantized<K>;
}

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> Backend for Int8Backend<K> {
    forward! {
        ad_enabled(device: (&Device<K>)) -> bool;
        seed(device: Device, seed: u64) -> ();
        device_count(type_id: u16) -> usize;
    }

    fn sync(device: &Device<K>) -> Result<(), ExecutionError> {
        compute_held_layer();
        burn_backend::read_sync(K::read(device.clone(), async { K::Inner::sync(device) }))
    }

    fn memory_cleanup(device: &Device<K>) {
        K::release_memory();
        K::Inner::memory_cleanup(device);
    }

    fn name(device: &Device<K>) -> String {
        format!("qtensor<{}>", K::Inner::name(device))
    }

    fn memory_persistent_allocations<
        Output: Send,
        Input: Send,
        Func: Fn(Input) -> Output + Send,
    >(
        device: &Device<K>,
        input: Input,
        func: Func,
    ) -> Output {
        K::Inner::memory_persistent_allocations(device, input, func)
    }

    fn staging<'a, Iter: Iterator<Item = &'a mut TensorData>>(data: Iter, device: &Device<K>) {
        K::Inner::staging(data, device);
    }

    fn supports_dtype(device: &Device<K>, dtype: DType) -> bool {
        match dtype {
            DType::QFloat(scheme) => burn_quantized::mode(&scheme).is_ok(),
            // burn asks this before it makes its first tensor on a device.
            _ => K::admit(0, device).map(|()| K::Inner::supports_dtype(device, dtype)).or_panic(),
        }
    }

    fn dtype_usage(device: &Device<K>, dtype: DType) -> DTypeUsageSet {
        match dtype {
            DType::QFloat(_) if Self::supports_dtype(device, dtype) => DTypeUsage::general(),
            DType::QFloat(_) => DTypeUsageSet::empty(),
            _ => K::admit(0, device).map(|()| K::Inner::dtype_usage(device, dtype)).or_panic(),
        }
    }
}

impl<K: Kernels> TransactionOps<Self> for Int8Backend<K> {
    async fn tr_execute(
        transaction: TransactionPrimitive<Self>,
    ) -> Result<TransactionPrimitiveData, ExecutionError> {
        let TransactionPrimitive { read_floats, read_qfloats, read_ints, read_bools, .. } =
            transaction;
        let floats: Vec<_> = read_floats.into_iter().map(Float::dense).collect();
        let device = (floats.first().map(K::Inner::float_device))
            .or_else(|| read_ints.first().map(K::Inner::int_device))
            .or_else(|| read_bools.first().map(K::Inner::bool_device));
        let inner = TransactionPrimitive::new(floats, Vec::new(), read_ints, read_bools);
        let mut data = match device {
            Some(device) => K::read(device, K::Inner::tr_execute(inner)).await?,
            None => TransactionPrimitiveData::default(),
        };
        for tensor in read_qfloats {
            data.read_qfloats.push(Self::q_into_data(tensor).await?);
        }
        Ok(data)
    }
}
