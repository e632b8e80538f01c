//! Reads a file into a module.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use burn_backend::TensorMetadata;
use burn_backend::ops::FloatTensorOps;
use burn_core::module::Module;

use super::format::{self, Weight};
use super::reader::Reader;
use crate::kernels::{Device, Kernels};
use crate::model::fill::{Entry, fill, list};
use crate::model::walk::Layer;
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
    let entries = Reader::open(path.as_ref())
        .and_then(|reader| entries::<B::Kernels>(&reader, &layers, device));
    entries
        .and_then(|entries| fill(module, entries, device))
        .map_err(|error| error.in_file(path.as_ref()))
}

/// Whether this is a safetensors file that qtensor wrote, as opposed to a float checkpoint.
pub fn is_quantized_file(path: impl AsRef<Path>) -> Result<bool> {
    Reader::open(path.as_ref())
        .map(|reader| reader.manifest_text().is_some())
        .map_err(|error| error.in_file(path.as_ref()))
}

fn entries<K: Kernels>(
    reader: &Reader,
    layers: &HashMap<String, Option<Layer>>,
    device: &Device<K>,
) -> Result<HashMap<String, Entry<K>>> {
    let weights = reader.manifest()?.weights;
    let mut unread: BTreeSet<_> = reader.names().into_iter().collect();
    let mut users = HashMap::<_, Vec<_>>::new();
    for (path, weight) in &weights {
        let owner = weight.tied_to.as_ref().unwrap_or(path);
        if weights.get(owner).is_none_or(|it| {
            it.tied_to.is_some() || (it.mode, &it.block) != (weight.mode, &weight.block)
        }) {
            return Err(Error::Invalid(format!(
                "it is tied to `{owner}`, which has no codes of its scheme"
            ))
            .at(path));
        }
        users.entry(owner).or_default().push((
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
        let (host, names) = reader.weight(owner, &weights[owner])?;
        names.iter().for_each(|name| _ = unread.remove(name));
        let stored = host.upload::<K>(device).map_err(|error| error.at(owner))?;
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
    for name in unread {
        let layer = layers.get(&name).filter(|_| !entries.contains_key(&name)).ok_or(Error::Unused);
        let entry = layer
            .and_then(|&layer| plain(reader, &name, layer, device))
            .map_err(|error| error.at(&name))?;
        entries.insert(name, entry);
    }
    Ok(entries)
}

fn with_settings<K: Kernels>(value: Quantized<K>, weight: &Weight) -> Result<Quantized<K>> {
    let dtype = format::from_file(weight.dtype).filter(|dtype| dtype.is_float());
    let dtype = dtype
        .ok_or_else(|| Error::Invalid(format!("{} is not a float type", weight.dtype)))?
        .into();
    Ok(Quantized { dtype, activations: weight.activations.checked()?, ..value })
}

fn plain<K: Kernels>(
    reader: &Reader,
    name: &str,
    layer: Option<Layer>,
    device: &Device<K>,
) -> Result<Entry<K>> {
    let data = reader.data(name)?;
    K::admit(data.bytes.len(), device)?;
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
