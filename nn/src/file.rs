//! Whole modules as qtensor's safetensors files.

use std::collections::HashMap;
use std::path::Path;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Bool, BoolStore, DType, Device, Int, Tensor, TensorData};
use qtensor_file::{Fields, Index, Layer, Reader, Writer};

use crate::weight::with_stand_in;
use crate::{Error, Result, Weight, handoff};

/// Writes every parameter of `module` to a safetensors file, with these layers' weights in int8.
///
/// The file is replaced in one step, so a crash or a full disk leaves the old one whole.
pub fn save(module: &impl Module, path: impl AsRef<Path>) -> Result<()> {
    let mut saver = Walker::new(Saver::default());
    handoff::during(|| module.visit(&mut saver));
    let path = path.as_ref();
    saver.outcome.and_then(|()| saver.state.file.write(path)).map_err(|error| error.in_file(path))
}

/// Gives `module` the parameters that [`save`] or the `qtensor` crate wrote, each on its device.
///
/// A file that is damaged, is of a newer version, or does not fit the module is an error that names
/// the file and the tensor.
pub fn load<M: Module>(module: M, path: impl AsRef<Path>) -> Result<M> {
    let load = |reader: Reader| {
        let mut loader =
            Walker::new(Loader { unread: reader.index()?, reader, loaded: HashMap::new() });
        let module = handoff::during(|| module.map(&mut loader));
        loader.outcome?;
        let Index { weights, plain } = loader.state.unread;
        weights.into_keys().chain(plain).next().map_or(Ok(module), |it| Err(Error::Unused.at(&it)))
    };
    Reader::open(path.as_ref()).and_then(load).map_err(|error| error.in_file(path.as_ref()))
}

/// Tracks the path, and stops at the first error.
struct Walker<S> {
    fields: Fields,
    state: S,
    outcome: Result<()>,
}

impl<S> Walker<S> {
    fn new(state: S) -> Self {
        Self { fields: Fields::default(), state, outcome: Ok(()) }
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut S, &str) -> Result<T>) -> Option<T> {
        self.outcome.as_ref().ok()?;
        let path = self.fields.path();
        let named =
            |error| if let Error::Parameter { .. } = error { error } else { error.at(&path) };
        step(&mut self.state, &path).map_err(|error| self.outcome = Err(named(error))).ok()
    }

    /// A file has a `Linear` weight transposed.
    fn in_file_order<const D: usize>(&self) -> [usize; D] {
        let is_linear = self.fields.layer(D) == Some(Layer::Linear);
        std::array::from_fn(|axis| if is_linear { 1 - axis } else { axis })
    }
}

#[derive(Default)]
struct Saver {
    file: Writer,
    /// The weights that have tensors of their own, by path.
    owners: Vec<(String, Weight)>,
}

impl Saver {
    fn add(&mut self, path: &str, data: TensorData) -> Result<()> {
        let is_bool = data.dtype().is_bool();
        let data = if is_bool { data.convert_dtype(DType::Bool(BoolStore::U8)) } else { data };
        self.file.add(path, data.dtype(), data.shape(), data.as_bytes())
    }

    fn add_weight(&mut self, path: &str, weight: Weight) -> Result<()> {
        let (activations, dtype) = (weight.activations(), weight.dtype());
        if let Some((owner, _)) = self.owners.iter().find(|(_, other)| weight.is_tied_to(other)) {
            return self.file.add_tie(path, owner, activations, dtype);
        }
        self.file.add_weight(path, &weight.to_host(), activations, dtype)?;
        self.owners.push((path.into(), weight));
        Ok(())
    }
}

impl ModuleVisitor for Walker<Saver> {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        if container_type == handoff::SIGNAL {
            self.attempt(|saver, path| saver.add_weight(path, handoff::take()));
        }
        self.fields.enter(name, container_type);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.fields.exit();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let values = param.val().dequantize().permute(self.in_file_order::<D>());
        self.attempt(|saver, path| saver.add(path, values.into_data()));
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.attempt(|saver, path| saver.add(path, param.val().into_data()));
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.attempt(|saver, path| saver.add(path, param.val().into_data()));
    }
}

struct Loader {
    reader: Reader,
    unread: Index,
    /// The weights so far, by the path of their owner.
    loaded: HashMap<String, Weight>,
}

fn check_shape(found: &[usize], expected: &[usize]) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Shapes(found.into(), expected.into())) }
}

impl Loader {
    /// The quantized parameter at `path`, if there is one.
    fn weight(&mut self, path: &str, shape: &[usize], device: &Device) -> Result<Option<Weight>> {
        let Some(entry) = self.unread.weights.remove(path) else { return Ok(None) };
        let weight = match self.loaded.get(entry.owner(path)) {
            Some(shared) => shared.clone().to_device(device),
            None => Weight::new(self.reader.weight(path, &entry)?, device)?,
        };
        check_shape(weight.shape(), shape)?;
        self.loaded.insert(entry.owner(path).into(), weight.clone());
        Ok(Some(weight.standing_for(entry.float_type()?).with_activations(entry.activations)?))
    }

    /// A tensor that is stored as it is.
    fn plain(
        &mut self,
        path: &str,
        expected: &[usize],
        suits: fn(&DType) -> bool,
    ) -> Result<TensorData> {
        self.unread.plain.take(path).ok_or(Error::Missing)?;
        let (dtype, shape) = self.reader.describe(path)?;
        check_shape(shape, expected)?;
        let ours = Some(qtensor_file::from_file(dtype)?).filter(suits);
        let ours = ours.ok_or_else(|| {
            Error::Invalid(format!("its type {dtype} does not suit the parameter"))
        })?;
        let mut data = TensorData::full_dtype(shape, 0, ours);
        TensorData::with_bytes_mut([&mut data], |mut bytes| self.reader.read(path, bytes[0]))?;
        Ok(data)
    }
}

/// Numbers keep their width where the device has it.
fn type_on(device: &Device, data: &TensorData, default: impl Into<DType>) -> DType {
    if device.supports_dtype(data.dtype()) { data.dtype() } else { default.into() }
}

impl ModuleMapper for Walker<Loader> {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        if container_type == handoff::SIGNAL {
            let old = handoff::take();
            let new = self.attempt(|loader, path| {
                match loader.weight(path, old.shape(), old.device())? {
                    None if loader.unread.plain.contains(path) => Err(Error::invalid(
                        "it is not quantized in this file, so it needs the stock layer",
                    )),
                    weight => weight.ok_or(Error::Missing),
                }
            });
            handoff::put(new.unwrap_or(old));
        }
        self.fields.enter(name, container_type);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.fields.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (order, device) = (self.in_file_order::<D>(), param.lazy_device().without_autodiff());
        let param = with_stand_in(param);
        let dims = param.dims();
        let shape = order.map(|axis| dims[axis]);
        let value = self.attempt(|loader, path| {
            Ok(match loader.weight(path, &shape, &device)? {
                Some(weight) => weight.dequantize::<D>(),
                None => {
                    let data = loader.plain(path, &shape, DType::is_float)?;
                    let dtype = type_on(&device, &data, device.settings().float_dtype);
                    Tensor::from_data(data, (&device, dtype))
                }
            })
        });
        let Some(value) = value else { return param };
        // Row-major, as burn makes its own weights.
        let value = value.permute(order).reshape([dims.iter().product::<usize>()]).reshape(dims);
        param.map(|old| match old.is_autodiff() {
            true => Tensor::from_inner(value).set_require_grad(old.is_require_grad()),
            false => value,
        })
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        let (device, is_int) = (param.lazy_device(), |it: &DType| it.is_int() || it.is_uint());
        let data = self.attempt(|loader, path| loader.plain(path, &param.lazy_shape(), is_int));
        data.into_iter().fold(param, |param, data| {
            let dtype = type_on(&device, &data, device.settings().int_dtype);
            param.map(|_| Tensor::from_data(data, (&device, dtype)))
        })
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        let data =
            self.attempt(|loader, path| loader.plain(path, &param.lazy_shape(), DType::is_bool));
        data.into_iter()
            .fold(param, |param, data| param.map(|old| Tensor::from_data(data, &old.device())))
    }
}
