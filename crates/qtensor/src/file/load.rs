//! Reads a file into a module.

use std::collections::HashMap;
use std::path::Path;

use burn_backend::ops::FloatTensorOps;
use burn_backend::{DType, TensorData, TensorMetadata};
use burn_core::module::Module;
use qtensor_file::{Index, Layer, Reader, Weight};

use crate::kernels::{Device, Kernels};
use crate::model::fill::{Entry, fill, list};
use crate::quantized::{Float, Quantized};
use crate::{Error, QBackend, Result};

/// Gives `module` the parameters that [`save`](crate::save) wrote, bit for bit, on any backend.
///
/// `module` is fresh from its `init`: its own float parameters are never made. A file that is
/// damaged, is of a newer version, or does not fit the module is an error that names the file and
/// the tensor.
pub fn load<B: QBackend, M: Module<B>>(
    module: M,
    path: impl AsRef<Path>,
    device: &B::Device,
) -> Result<M> {
    let layers = list(&module, false).into_iter().map(|(path, layer, _)| (path, layer)).collect();
    let entries = entries::<B::Kernels>(path.as_ref(), &layers, device);
    entries
        .and_then(|entries| fill(module, entries, device))
        .map_err(|error| error.in_file(path.as_ref()))
}

/// Whether this is a safetensors file that qtensor wrote, as opposed to a float checkpoint.
pub fn is_quantized_file(path: impl AsRef<Path>) -> Result<bool> {
    Ok(Reader::open(path.as_ref()).map_err(|error| error.in_file(path.as_ref()))?.is_quantized())
}

fn entries<K: Kernels>(
    path: &Path,
    layers: &HashMap<String, Option<Layer>>,
    device: &Device<K>,
) -> Result<HashMap<String, Entry<K>>> {
    let reader = &Reader::open(path)?;
    let Index { weights, plain: others } = reader.index()?;
    let mut users = HashMap::<_, Vec<_>>::new();
    for (path, weight) in &weights {
        users.entry(weight.owner(path)).or_default().push((
            path,
            weight,
            *layers.get(path).ok_or_else(|| Error::Unused.at(path))?,
        ));
    }
    // Packing a weight briefly holds it twice, so the largest goes first, while little else is here.
    let mut owners: Vec<_> = users.into_iter().collect();
    owners.sort_by_key(|&(owner, _)| (std::cmp::Reverse(reader.bytes_of(owner)), owner));

    let mut entries = HashMap::new();
    for (owner, users) in owners {
        let host = reader.weight(owner, &weights[owner])?;
        let stored = Quantized::<K>::upload(host, device).map_err(|error| error.at(owner))?;
        let layer_of = |layer: Option<Layer>| {
            layer.filter(|layer| layer.order().len() == stored.shape().len())
        };
        let is_linear = |layer| layer_of(layer) == Some(Layer::Linear);
        let first = layer_of(
            users.iter().map(|user| user.2).max_by_key(|&layer| is_linear(layer)).flatten(),
        );
        let is_transposed = is_linear(first);
        let users: Vec<_> = users
            .into_iter()
            .map(|(path, weight, layer)| (path, weight, is_linear(layer)))
            .collect();
        let shared = stored.oriented(is_transposed).stored_for(first);
        drop(stored);
        for (path, weight, is_linear) in users {
            let value = with_settings(shared.oriented(is_linear != is_transposed), weight)
                .map_err(|error| error.at(path))?;
            if is_linear {
                value.warm_up();
            }
            entries.insert(path.clone(), Entry::Float(value.into()));
        }
    }
    for name in others {
        let layer = layers.get(&name).filter(|_| !entries.contains_key(&name)).ok_or(Error::Unused);
        let entry = layer
            .and_then(|&layer| plain(reader, &name, layer, device))
            .map_err(|error| error.at(&name))?;
        entries.insert(name, entry);
    }
    Ok(entries)
}

fn with_settings<K: Kernels>(value: Quantized<K>, weight: &Weight) -> Result<Quantized<K>> {
    let dtype = weight.float_type::<DType>()?.into();
    Ok(Quantized { dtype, activations: weight.activations, ..value })
}

fn plain<K: Kernels>(
    reader: &Reader,
    name: &str,
    layer: Option<Layer>,
    device: &Device<K>,
) -> Result<Entry<K>> {
    let (dtype, shape) = reader.describe(name)?;
    K::admit(reader.bytes_of(name), device)?;
    let mut data = TensorData::full_dtype(shape, 0, qtensor_file::from_file(dtype)?);
    reader.read(name, &mut data.bytes)?;
    if !data.dtype.is_float() {
        return Ok(Entry::Other(data));
    }
    if !<K::Inner as burn_backend::Backend>::supports_dtype(device, data.dtype) {
        return Err(Error::Invalid(format!("this backend has no type {}", data.dtype.name())));
    }
    let value = Float::Dense(K::Inner::float_from_data(data, device));
    if layer != Some(Layer::Linear) || value.rank() != 2 {
        return Ok(Entry::Float(value));
    }
    // Row-major, as burn makes its own weights.
    let transposed = value.transposed();
    let shape = transposed.shape();
    Ok(Entry::Float(transposed.reshaped([shape.num_elements()].into()).reshaped(shape)))
}
