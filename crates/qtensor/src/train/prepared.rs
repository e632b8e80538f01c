//! A module whose layers round in training as they will in inference.

use std::sync::Arc;

use burn_backend::{Backend, DType, Shape, TensorMetadata};
use burn_core as burn;
use burn_core::module::{Module, ModuleMapper, Param};
use burn_core::tensor::Tensor;

use super::MovingRange;
use super::fake::{in_place_of, surrogate, to_host};
use crate::backend::{primitive, tensor};
use crate::error::OrPanic;
use crate::kernels::Dense;
use crate::model::walk::{self, Layer, Site};
use crate::model::{Choice, quantize_as, quantize_weight};
use crate::quantized::{Call, Float, Kept, Observer, Probe, Quantized};
use crate::{Activations, Config, Error, Mode, QBackend, Result};

/// What training adapts beside the weights. By default, scales follow the weights, and inputs are
/// rounded as the [`Config`] says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Training {
    /// Lets the optimizer learn each weight's scales (LSQ). The schemes must be symmetric.
    pub learned_scales: bool,
    /// Rounds each layer's input over a [`MovingRange`] of this rate, such as 0.01, which then
    /// becomes the layer's static range.
    pub moving_ranges: Option<f64>,
}

/// A float module in quantization-aware training. Optimize and record it like any burn module.
#[derive(Module, Debug)]
pub struct Prepared<B: Backend, M> {
    module: M,
    /// One for each float parameter of `module`.
    sites: Vec<Adapted<B>>,
    #[module(skip)]
    plan: Vec<Option<Choice>>,
}

#[derive(Module, Debug)]
struct Adapted<B: Backend> {
    scales: Option<LearnedScales<B>>,
    range: Option<MovingRange<B>>,
}

/// Scales as a multiple of the first ones. They stay positive, steps on them are relative to their
/// size, and weight decay pulls them to where they began.
#[derive(Module, Debug)]
struct LearnedScales<B: Backend> {
    first: Param<Tensor<B, 1>>,
    log_factor: Param<Tensor<B, 1>>,
}

impl<B: Backend> LearnedScales<B> {
    fn value(&self) -> Tensor<B, 1> {
        (self.first.val().detach() * self.log_factor.val().exp()).clamp_min(f32::MIN_POSITIVE)
    }
}

/// Wraps a float module for quantization-aware training. It fails where
/// [`quantize`](crate::quantize) would.
pub fn prepare<B: QBackend, M: Module<B>>(
    module: M,
    config: &Config,
    training: Training,
) -> Result<Prepared<B, M>> {
    let sites = walk::sites(&module);
    let mut plan = config.plan(&sites)?;
    // Weights that are int8 already are a frozen base, and stay as they are.
    plan.iter_mut()
        .zip(&sites)
        .filter(|(_, site)| site.value.codes().is_some())
        .for_each(|(choice, _)| *choice = None);
    if plan.iter().all(Option::is_none) {
        return Err(Error::NothingToQuantize);
    }
    let adapt = |(site, choice): (&Site<B>, &Option<Choice>)| {
        let Some(choice) = choice else { return Ok(Adapted { scales: None, range: None }) };
        if training.learned_scales && choice.scheme.mode == Mode::Affine {
            return Err(Error::Setting("only a symmetric scheme can learn its scales".into())
                .at(&site.path));
        }
        let device = site.value.device();
        let first = Tensor::from_data(
            &quantize_weight(site, choice.clone())?.scales()?[..],
            (&device, DType::F32),
        );
        let scales = training.learned_scales.then(|| LearnedScales {
            log_factor: Param::from_tensor(first.zeros_like()),
            first: Param::from_tensor(first).set_require_grad(false),
        });

        let range = training
            .moving_ranges
            .filter(|_| choice.rounds_input(site.layer))
            .map(|rate| MovingRange::new(rate, &device));
        Ok(Adapted { scales, range: range.transpose()? })
    };
    Ok(Prepared { sites: sites.iter().zip(&plan).map(adapt).collect::<Result<_>>()?, module, plan })
}

impl<B: QBackend, M: Module<B>> Prepared<B, M> {
    /// The module with this step's weights rounded. Call its `forward`: it runs on the int8
    /// kernels, and gradients reach the float weights.
    ///
    /// # Panics
    /// If training has made a weight or a scale NaN or infinite.
    pub fn rounded(&self) -> M {
        let (sites, choices) = (walk::sites(&self.module), self.choices().or_panic());
        self.module.clone().map(&mut Rounder(sites.into_iter().zip(choices).zip(&self.sites)))
    }

    /// The module with its float weights.
    pub fn float(&self) -> &M {
        &self.module
    }

    /// The int8 module, which computes what [`rounded`](Self::rounded) does in evaluation.
    pub fn convert(self) -> Result<M> {
        let choices = self.choices()?;
        quantize_as(self.module, choices)
    }

    /// The plan, with the scales and ranges as they stand.
    fn choices(&self) -> Result<Vec<Option<Choice>>> {
        let mut choices = self.plan.clone();
        for (choice, Adapted { scales, range }) in choices.iter_mut().zip(&self.sites) {
            let Some(choice) = choice else { continue };
            choice.scales = scales.as_ref().map(|scales| to_host(&scales.value())).transpose()?;
            if let Some((min, max)) = range.as_ref().map_or(Ok(None), MovingRange::range)? {
                choice.activations = Activations::Int8InRange { min, max };
            }
        }
        Ok(choices)
    }
}

/// Rounds each parameter that the iterator has a choice for.
struct Rounder<I>(I);

impl<'a, B: QBackend, I> ModuleMapper<B> for Rounder<I>
where
    I: Iterator<Item = ((Site<B>, Option<Choice>), &'a Adapted<B>)>,
{
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        match self.0.next() {
            Some(((site, Some(choice)), adapted)) => {
                param.map(|float| adapted.round(float, &site, choice).or_panic())
            }
            _ => param,
        }
    }
}

impl<B: QBackend> Adapted<B> {
    fn round<const D: usize>(
        &self,
        float: Tensor<B, D>,
        site: &Site<B>,
        choice: Choice,
    ) -> Result<Tensor<B, D>> {
        let scheme = choice.scheme.clone();
        // Products take a matrix in either order, and one use would not repay transposing it.
        let weight =
            quantize_weight(site, choice)?.stored_for(site.layer.filter(|&it| it != Layer::Linear));
        if !B::ad_enabled(&float.device()) {
            return Ok(tensor(weight));
        }
        let probe = self.range.clone().map(|range| Probe {
            twin: primitive(&float).dense(),
            observer: Arc::new(RangeObserver { range, kept: weight.kept.clone() }),
        });
        let original = match &self.scales {
            Some(scales) => {
                surrogate(float, &tensor(weight.clone()), &scheme, scales.value(), &[])?
            }
            None => float,
        };
        Ok(in_place_of(Quantized { probe, ..weight }.into(), original))
    }
}

/// Moves a layer's range, for the next step to use.
#[derive(Debug)]
struct RangeObserver<B: QBackend> {
    range: MovingRange<B>,
    kept: Option<Arc<Kept<B::Kernels>>>,
}

impl<B: QBackend> Observer<B::Kernels> for RangeObserver<B> {
    fn see(
        &self,
        call: Call<'_, B::Kernels>,
        actual: &dyn Fn() -> Dense<B::Kernels>,
    ) -> Dense<B::Kernels> {
        if let Some(input) = call.input {
            let input =
                Float::Dense(self.kept.iter().fold(input, |input, kept| kept.masked(input)));
            let flat = Shape::new([input.shape().num_elements()]);
            self.range.observe(tensor::<B, 1>(input.reshaped(flat))).or_panic();
        }
        actual()
    }
}
