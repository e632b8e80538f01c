//! Moves a whole model to another backend.

use std::collections::HashMap;

use burn_backend::TensorMetadata;
use burn_backend::ops::FloatTensorOps;
use burn_core::module::Module;

use super::fill::{Entry, fill, list};
use super::ties::Ties;
use crate::kernels::Kernels;
use crate::quantized::read;
use crate::quantized::{Float, Quantized};
use crate::{QBackend, Result};

/// Gives `target` the parameters of `source`, bit for bit, with their schemes and settings.
///
/// The two are the same model on any two backends. `target` is fresh from its `init`, and its own
/// parameters are never made.
///
/// ```
/// # use burn::nn::{Linear, LinearConfig};
/// # use qtensor::{Config, Cpu, Cpu as Gpu};
/// let config = LinearConfig::new(64, 32);
/// let on_cpu = qtensor::quantize(config.init::<Cpu>(&Default::default()), &Config::default())?;
/// let device = Default::default();
/// let on_gpu: Linear<Gpu> = qtensor::transfer(&on_cpu, config.init(&device), &device)?;
/// # Ok::<(), qtensor::Error>(())
/// ```
pub fn transfer<A: QBackend, B: QBackend, M: Module<B>>(
    source: &impl Module<A>,
    target: M,
    device: &B::Device,
) -> Result<M> {
    let (mut entries, mut ties) = (HashMap::new(), Ties::default());
    for (path, layer, entry) in list(source, true) {
        let moved = |value: Float<A::Kernels>,
                     ties: &mut Ties<_, Quantized<B::Kernels>>|
         -> Result<Float<B::Kernels>> {
            let Some(weight) = value.codes() else {
                B::Kernels::admit(value.shape().num_elements() * value.dtype().size(), device)?;
                let data = read::<A::Kernels>(value.dense())?;
                return Ok(Float::Dense(<B::Kernels as Kernels>::Inner::float_from_data(
                    data, device,
                )));
            };
            let moved = match ties.find(weight) {
                Some((earlier, is_transposed)) => {
                    earlier.oriented(is_transposed).with_settings_of(weight)
                }
                None => weight.transfer(device)?.stored_for(layer),
            };
            ties.add(weight, moved.clone());
            Ok(moved.into())
        };
        let entry = match entry {
            Some(Entry::Float(value)) => {
                Entry::Float(moved(value, &mut ties).map_err(|error| error.at(&path))?)
            }
            Some(Entry::Other(data)) => Entry::Other(data),
            None => continue,
        };
        entries.insert(path, entry);
    }
    fill(target, entries, device)
}
