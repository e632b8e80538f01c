//! From a float module to an int8 one, and back.

use burn_backend::{FloatDType, TensorMetadata};
use burn_core::module::{Module, ParamId};
use qtensor_core::{Layout, Ranges};

use super::config::{Choice, Config};
use super::walk::{self, Site};
use crate::error::OrPanic;
use crate::kernels::Kernels;
use crate::quantized::{Float, Kept, Quantized, cast, given_grid};
use crate::{Error, QBackend, Result};

/// Quantizes the weights of any burn module. Its `forward` then runs them in int8.
///
/// It fails if a pattern of `config` matches nothing, if nothing is left to quantize, or if a
/// weight holds NaN or infinity. To keep the float module, use [`quantize_copy`].
///
/// ```
/// use burn::nn::{Linear, LinearConfig};
/// use qtensor::{Config, Cpu, QTensorExt};
///
/// let model: Linear<Cpu> = LinearConfig::new(64, 32).init(&Default::default());
/// let model = qtensor::quantize(model, &Config::default())?;
/// assert!(model.weight.val().is_int8());
/// # Ok::<(), qtensor::Error>(())
/// ```
pub fn quantize<B: QBackend, M: Module<B>>(module: M, config: &Config) -> Result<M> {
    let choices = config.plan(&walk::sites(&module))?;
    quantize_as(module, choices)
}

/// `choices` has an entry for each float parameter.
pub(crate) fn quantize_as<B: QBackend, M: Module<B>>(
    module: M,
    choices: Vec<Option<Choice>>,
) -> Result<M> {
    let (mut choices, mut done) = (choices.into_iter(), Vec::new());
    let module = walk::replace(module, |site| {
        let Some(choice) = choices.next().flatten() else { return Ok(None) };
        let weight = quantize_weight(&site, choice)?.stored_for(site.layer);
        Ok(Some(share::<B>(site.id, weight, &mut done)?.into()))
    });
    // The float weights have just been dropped, and their memory should really go.
    B::Kernels::release_memory();
    module
}

/// As [`quantize`], but leaves `module` as it is. The two share the parameters that stay in float.
///
/// burn makes a fresh module's random parameters on first use, so quantizing a plain clone of one
/// would give a different model. This makes them first.
pub fn quantize_copy<B: QBackend, M: Module<B>>(module: &M, config: &Config) -> Result<M> {
    walk::sites(module);
    quantize(module.clone(), config)
}

/// Turns every quantized parameter back into plain floats.
pub fn dequantize<B: QBackend, M: Module<B>>(module: M) -> M {
    let expand =
        |site: Site<B>| Ok(site.value.codes().is_some().then(|| Float::Dense(site.value.dense())));
    walk::replace(module, expand).or_panic()
}

pub(crate) fn quantize_weight<B: QBackend>(
    site: &Site<B>,
    choice: Choice,
) -> Result<Quantized<B::Kernels>> {
    let Choice { scheme, activations, kept, scales } = choice;
    let shape = site.value.shape();
    let block = scheme.block_shape(&shape).map_err(|error| Error::from(error).at(&site.path))?;
    let (kept, rest) = match kept {
        Some((axis, channels)) => {
            let (kept, rest) = Kept::split(
                cast::<B::Kernels>(site.value.clone().dense(), FloatDType::F32),
                axis,
                channels,
            );
            (Some(kept.into()), Float::Dense(rest))
        }
        None => (None, site.value.clone()),
    };
    let layout = Layout::blocked(&shape, &block);
    let mut weight = rest.to_int8(scheme.mode, Ranges::Fresh(layout.clone()));
    if weight.scales()?.iter().any(|scale| scale.is_nan()) {
        return Err(Error::NotFinite(site.path.clone()));
    }
    if let Some(scales) = scales {
        let grid = given_grid::<B::Kernels>(scheme.mode, &scales, &[], layout, &weight.device);
        weight =
            rest.to_int8(scheme.mode, Ranges::Given(grid.map_err(|error| error.at(&site.path))?));
    }
    Ok(Quantized { activations, kept, dtype: site.value.dtype().into(), ..weight })
}

/// A parameter that a module uses twice, as it is or transposed, keeps one set of codes.
fn share<B: QBackend>(
    id: ParamId,
    weight: Quantized<B::Kernels>,
    done: &mut Vec<(ParamId, Quantized<B::Kernels>)>,
) -> Result<Quantized<B::Kernels>> {
    // An id survives `Param::map`, so it only says where to look.
    for (_, earlier) in done.iter().filter(|(other, _)| *other == id) {
        for candidate in [false, true].map(|is_transposed| earlier.oriented(is_transposed)) {
            if candidate.shape() == weight.shape() && candidate.download()? == weight.download()? {
                return Ok(candidate.with_settings_of(&weight));
            }
        }
    }
    done.push((id, weight.clone()));
    Ok(weight)
}
