//! Writes a module.

use std::path::Path;

use burn_backend::{BoolStore, DType, TensorData};
use burn_core::module::Module;
use qtensor_file::{Layer, Writer};

use crate::kernels::Kernels;
use crate::model::fill::{Entry, list};
use crate::model::ties::Ties;
use crate::quantized::{Quantized, read};
use crate::{QBackend, Result};

/// Writes every parameter of `module` to a safetensors file, with the quantized ones in int8.
///
/// The file is replaced in one step, so a crash or a full disk leaves the old one whole. A module
/// that [`load`](crate::load) would refuse, such as one with a NaN scale, is an error.
///
/// ```
/// # use burn::nn::{Linear, LinearConfig};
/// # use qtensor::{Config, Cpu};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let (config, device) = (LinearConfig::new(64, 32), Default::default());
/// let model = qtensor::quantize(config.init::<Cpu>(&device), &Config::default())?;
/// qtensor::save(&model, &path)?;
/// let model: Linear<Cpu> = qtensor::load(config.init(&device), &path, &device)?;
/// # Ok::<(), qtensor::Error>(())
/// ```
pub fn save<B: QBackend>(module: &impl Module<B>, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    contents(module).and_then(|file| Ok(file.write(path)?)).map_err(|error| error.in_file(path))
}

fn contents<B: QBackend>(module: &impl Module<B>) -> Result<Writer> {
    let (mut file, mut ties) = (Writer::default(), Ties::default());
    for (path, layer, entry) in list(module, true) {
        let outcome = match entry {
            Some(Entry::Float(value)) => {
                let value = if layer == Some(Layer::Linear) { value.transposed() } else { value };
                match value.codes() {
                    Some(weight) => add_weight(&mut file, &path, weight, &mut ties),
                    None => {
                        read::<B::Kernels>(value.dense()).and_then(|it| add(&mut file, &path, it))
                    }
                }
            }
            Some(Entry::Other(data)) => add(&mut file, &path, data),
            None => Ok(()),
        };
        outcome.map_err(|error| error.at(&path))?;
    }
    Ok(file)
}

fn add(file: &mut Writer, path: &str, data: TensorData) -> Result<()> {
    let data =
        if data.dtype.is_bool() { data.convert_dtype(DType::Bool(BoolStore::U8)) } else { data };
    Ok(file.add(path, data.dtype, &data.shape, data.as_bytes())?)
}

fn add_weight<K: Kernels>(
    file: &mut Writer,
    path: &str,
    weight: &Quantized<K>,
    ties: &mut Ties<K, String>,
) -> Result<()> {
    let (activations, dtype) = (weight.activations, DType::from(weight.dtype));
    if let Some((owner, false)) = ties.find(weight) {
        return Ok(file.add_tie(path, owner, activations, dtype)?);
    }
    ties.add(weight, path.into());
    Ok(file.add_weight(path, &weight.download()?, activations, dtype)?)
}
