//! Gives a module all its parameters by path, without ever making its own.

use std::collections::HashMap;

use burn_backend::{DType, TensorData, TensorMetadata};
use burn_core::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn_core::tensor::{BasicOps, Bool, Int, Tensor};
use qtensor_core::Ranges;

use super::walk::{Fields, Layer, track_fields};
use crate::backend::{primitive, tensor};
use crate::kernels::Kernels;
use crate::quantized::Float;
use crate::{Error, Mode, QBackend, Result};

/// The value of one parameter.
#[derive(Clone)]
pub(crate) enum Entry<K: Kernels> {
    Float(Float<K>),
    /// An int or bool parameter.
    Other(TensorData),
}

/// A parameter's path, the kind of layer that it is the weight of, and its value if it was wanted.
pub(crate) type Listed<K> = (String, Option<Layer>, Option<Entry<K>>);

struct Lister<K: Kernels> {
    fields: Fields,
    reads_values: bool,
    found: Vec<Listed<K>>,
}

impl<K: Kernels> Lister<K> {
    fn note(&mut self, rank: usize, value: impl FnOnce() -> Entry<K>) {
        self.found.push((
            self.fields.path(),
            self.fields.layer(rank),
            self.reads_values.then(value),
        ));
    }
}

impl<B: QBackend> ModuleVisitor<B> for Lister<B::Kernels> {
    track_fields!();

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.note(D, || Entry::Float(primitive(&param.val())));
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<B, D, Int>>) {
        self.note(0, || Entry::Other(param.val().into_data()));
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<B, D, Bool>>) {
        self.note(0, || Entry::Other(param.val().into_data()));
    }
}

/// Every parameter of `module`. Lazy ones stay unmade unless `reads_values` is set.
pub(crate) fn list<B: QBackend>(
    module: &impl Module<B>,
    reads_values: bool,
) -> Vec<Listed<B::Kernels>> {
    let mut lister = Lister { fields: Fields::default(), reads_values, found: Vec::new() };
    module.visit(&mut lister);
    lister.found
}

struct Filler<'a, B: QBackend> {
    fields: Fields,
    entries: HashMap<String, Entry<B::Kernels>>,
    device: &'a B::Device,
    outcome: Result<()>,
}

impl<B: QBackend> Filler<'_, B> {
    /// The entry for the current parameter, if `convert` takes it and it has this shape.
    fn take<const D: usize, T: BasicOps<B>>(
        &mut self,
        expected: [usize; D],
        convert: impl FnOnce(Entry<B::Kernels>) -> Option<Tensor<B, D, T>>,
    ) -> Option<Tensor<B, D, T>> {
        let path = self.fields.path();
        let entry = self.entries.remove(&path).ok_or(Error::Missing).and_then(|entry| {
            let shape = match &entry {
                Entry::Float(value) => value.shape(),
                Entry::Other(data) => data.shape.clone(),
            };
            if shape[..] != expected {
                return Err(Error::Shapes(shape.to_vec(), expected.into()));
            }
            convert(entry).ok_or_else(|| {
                Error::Invalid(format!("its type does not suit a {} parameter", T::name()))
            })
        });
        entry
            .map_err(|error| {
                self.outcome =
                    std::mem::replace(&mut self.outcome, Ok(())).and(Err(error.at(&path)))
            })
            .ok()
    }

    fn other<const D: usize, T: BasicOps<B>>(
        &mut self,
        expected: [usize; D],
        suits: fn(&DType) -> bool,
    ) -> Option<Tensor<B, D, T>> {
        let device = self.device;
        self.take(expected, |entry| match entry {
            Entry::Other(data) if suits(&data.dtype) => {
                // An int keeps its width where the backend has it.
                let dtype = Some(data.dtype)
                    .filter(|&dtype| !dtype.is_bool() && B::supports_dtype(device, dtype));
                Some(match dtype {
                    Some(dtype) => Tensor::from_data(data, (device, dtype)),
                    None => Tensor::from_data(data, device),
                })
            }
            _ => None,
        })
    }
}

impl<B: QBackend> ModuleMapper<B> for Filler<'_, B> {
    track_fields!();

    fn map_float<const D: usize>(&mut self, mut param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        if !param.is_initialized() {
            // A lazy parameter knows only the shape that burn stores it in. Loading one repeated
            // code shows the shape that it has in memory.
            let one = Tensor::<B, D>::zeros([1; D], self.device);
            let code = primitive(&one)
                .to_int8(Mode::Symmetric, Ranges::Fresh(qtensor_core::Layout::shared(&[1; D])));
            let (id, shape) = (param.id, param.lazy_shape());
            param = param.transform_for_load(tensor::<B, D>(code).expand(shape), id);
        }
        let wants_gradient = param.val().is_require_grad();
        let value = self.take(param.val().dims(), |entry| match entry {
            Entry::Float(value) => Some(super::walk::parameter(value, wants_gradient)),
            Entry::Other(_) => None,
        });
        value.into_iter().fold(param, |param, value| param.map(|_| value))
    }

    fn map_int<const D: usize>(
        &mut self,
        param: Param<Tensor<B, D, Int>>,
    ) -> Param<Tensor<B, D, Int>> {
        let value = self.other(param.val().dims(), |dtype| dtype.is_int() || dtype.is_uint());
        value.into_iter().fold(param, |param, value| param.map(|_| value))
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<B, D, Bool>>,
    ) -> Param<Tensor<B, D, Bool>> {
        let value = self.other(param.val().dims(), DType::is_bool);
        value.into_iter().fold(param, |param, value| param.map(|_| value))
    }
}

/// `module`, with each parameter replaced by its entry. Every entry must be used.
pub(crate) fn fill<B: QBackend, M: Module<B>>(
    module: M,
    entries: HashMap<String, Entry<B::Kernels>>,
    device: &B::Device,
) -> Result<M> {
    let mut filler = Filler::<B> { fields: Fields::default(), entries, device, outcome: Ok(()) };
    let module = module.map(&mut filler);
    filler.outcome?;
    filler.entries.into_keys().min().map_or(Ok(module), |path| Err(Error::Unused.at(&path)))
}
