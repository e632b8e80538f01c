//! Writes a module.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use burn_backend::{BoolStore, DType, TensorData};
use burn_core::module::Module;
use safetensors::tensor::TensorView;

use super::format::{self, Manifest, Weight};
use crate::kernels::Kernels;
use crate::model::fill::{Entry, list};
use crate::model::ties::Ties;
use crate::model::walk::Layer;
use crate::quantized::read;
use crate::quantized::{HostInt8, Quantized};
use crate::{Error, QBackend, Result};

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
    let write = |bytes: Vec<u8>| {
        let mut file = AtomicWriteFile::open(&path)?;
        file.write_all(&bytes)?;
        Ok(file.commit()?)
    };
    serialize(module).and_then(write).map_err(|error| error.in_file(path.as_ref()))
}

fn serialize<B: QBackend>(module: &impl Module<B>) -> Result<Vec<u8>> {
    let mut contents = Contents::default();
    let mut ties = Ties::default();
    for (path, layer, entry) in list(module, true) {
        let outcome = match entry {
            Some(Entry::Float(value)) => {
                let value = if layer == Some(Layer::Linear) { value.transposed() } else { value };
                match value.codes() {
                    Some(weight) => contents.add_weight(&path, weight, &mut ties),
                    None => read::<B::Kernels>(value.dense())
                        .and_then(|data| contents.add(path.clone(), data)),
                }
            }
            Some(Entry::Other(data)) if data.dtype.is_bool() => {
                contents.add(path.clone(), data.convert_dtype(DType::Bool(BoolStore::U8)))
            }
            Some(Entry::Other(data)) => contents.add(path.clone(), data),
            None => Ok(()),
        };
        outcome.map_err(|error| error.at(&path))?;
    }
    let Contents { tensors, weights } = contents;
    let manifest = serde_json::to_string(&Manifest { version: format::VERSION, weights })
        .map_err(Error::invalid)?;
    let views = tensors.iter().map(|(name, (dtype, data))| {
        Ok((name, TensorView::new(*dtype, data.shape.to_vec(), data.as_bytes())?))
    });
    let bytes = views.collect::<Result<Vec<_>, _>>().and_then(|views| {
        safetensors::serialize(views, Some(HashMap::from([(format::KEY.into(), manifest)])))
    });
    let bytes = bytes.map_err(Error::invalid)?;
    super::reader::header_len(&bytes[..8], bytes.len() as u64)?;
    Ok(bytes)
}

#[derive(Default)]
struct Contents {
    tensors: BTreeMap<String, (safetensors::Dtype, TensorData)>,
    weights: BTreeMap<String, Weight>,
}

fn file_type(dtype: DType) -> Result<safetensors::Dtype> {
    format::to_file(dtype)
        .ok_or_else(|| Error::Invalid(format!("type {} cannot be stored", dtype.name())))
}

impl Contents {
    fn add(&mut self, name: String, data: TensorData) -> Result<()> {
        super::reader::check_shape(&data.shape)?;
        match self.tensors.insert(name.clone(), (file_type(data.dtype)?, data)) {
            Some(_) => Err(Error::Invalid(format!("two tensors would be named `{name}`"))),
            None => Ok(()),
        }
    }

    fn add_weight<K: Kernels>(
        &mut self,
        path: &str,
        weight: &Quantized<K>,
        ties: &mut Ties<K, String>,
    ) -> Result<()> {
        let tied_to = ties
            .find(weight)
            .and_then(|(earlier, is_transposed)| (!is_transposed).then(|| earlier.clone()));
        let (block, dtype) =
            (weight.data.grid.layout.block_shape().to_vec(), file_type(weight.dtype.into())?);
        let is_tied = tied_to.is_some();
        self.weights.insert(
            path.into(),
            Weight { mode: weight.mode, block, activations: weight.activations, dtype, tied_to },
        );
        if is_tied {
            return Ok(());
        }
        ties.add(weight, path.into());
        let host = weight.download()?;
        host.check()?;
        let (HostInt8 { shape, codes, scales, zero_points, kept, .. }, grid) =
            (host, weight.per_block().shape());
        self.add(path.into(), TensorData::new(codes, &shape[..]))?;
        self.add(path.to_owned() + format::SCALE, TensorData::new(scales, &grid[..]))?;
        if !zero_points.is_empty() {
            self.add(
                path.to_owned() + format::ZERO_POINT,
                TensorData::new(zero_points, &grid[..]),
            )?;
        }
        let Some(kept) = kept else { return Ok(()) };
        if kept.axis != 1 || shape.len() != 2 {
            return Err(Error::Invalid("its float channels do not lie along its inputs".into()));
        }
        let count = kept.channels.len();
        self.add(path.to_owned() + format::KEPT_CHANNELS, TensorData::new(kept.channels, [count]))?;
        self.add(
            path.to_owned() + format::KEPT_VALUES,
            TensorData::new(kept.values, [count, shape[0]]),
        )
    }
}
