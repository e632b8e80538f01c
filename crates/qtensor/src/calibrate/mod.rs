//! Calibration: watching an unchanged float model run, to quantize it better.

mod histogram;

use std::sync::{Arc, Mutex, PoisonError};

use burn_backend::{DType, TensorData};
use burn_core::module::Module;

pub(crate) use self::histogram::Histogram;
pub use self::histogram::RangeMethod;
use crate::kernels::{Dense, Kernels};
use crate::model::walk::{self, Layer};
use crate::model::{Seen, quantize_copy};
use crate::quantized::{Call, Observer, Probe, Quantized, read};
use crate::{Config, Error, QBackend, Result};

/// What [`Config::calibrate`] does with the inputs that it sees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calibration {
    /// The share of each `Linear` layer's input channels, the loudest, whose weights stay in
    /// float. The default is 1/64, which adds about 6% to the layer's size.
    pub protect: f64,
    /// Gives each layer one fixed input range. By default each row finds its own at run time,
    /// which is more accurate.
    pub static_ranges: Option<RangeMethod>,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { protect: 1.0 / 64.0, static_ranges: None }
    }
}

impl Config {
    /// Runs `samples` on a view of the float `model`, and adds what each layer's inputs teach to
    /// this config. With static ranges and protected channels both, `samples` runs twice.
    ///
    /// ```
    /// # use burn::nn::{Linear, LinearConfig};
    /// # use burn::tensor::{Distribution, Tensor};
    /// use qtensor::{Calibration, Config, Cpu};
    ///
    /// # let model: Linear<Cpu> = LinearConfig::new(128, 32).init(&Default::default());
    /// # let batches = [Tensor::<Cpu, 2>::random([8, 128], Distribution::Default, &Default::default())];
    /// let config = Config::default().calibrate(&model, Calibration::default(), |model| {
    ///     for batch in &batches {
    ///         model.forward(batch.clone());
    ///     }
    /// })?;
    /// let model = qtensor::quantize(model, &config)?;
    /// # Ok::<(), qtensor::Error>(())
    /// ```
    pub fn calibrate<B: QBackend, M: Module<B>>(
        mut self,
        model: &M,
        calibration: Calibration,
        mut samples: impl FnMut(&M),
    ) -> Result<Self> {
        let Calibration { protect, static_ranges } = calibration;
        if !(0.0..1.0).contains(&protect) {
            return Err(Error::Setting(format!(
                "the share of channels to protect is {protect}, not in 0..1"
            )));
        }
        if let Some(RangeMethod::Percentile(percent)) = static_ranges
            && !(percent > 50.0 && percent <= 100.0)
        {
            return Err(Error::Setting(format!(
                "percentile {percent} is not above 50 and at most 100"
            )));
        }
        self.seen.clear();
        let (mut twins, mut recorders) = (walk::sites(model).into_iter(), Vec::new());
        let watched = walk::replace(quantize_copy(model, &self)?, |site| {
            let (Some(twin), Some(weight)) = (twins.next(), site.value.codes()) else {
                return Ok(None);
            };
            let recorder = Arc::new(Recorder {
                is_linear: site.layer == Some(Layer::Linear),
                state: Mutex::default(),
            });
            recorders.push((site.path, weight.shape()[0], recorder.clone()));
            Ok(Some(
                Quantized {
                    probe: Some(Probe { twin: twin.value.dense(), observer: recorder }),
                    ..weight.clone()
                }
                .into(),
            ))
        })?;

        samples(&watched);
        let mut protects_any = false;
        for (path, width, recorder) in &recorders {
            let mut state = recorder.lock();
            state.failure.take().map_or(Ok(()), |error| Err(error.at(path)))?;
            let mut channels: Vec<_> = (0..state.energy.len() as i32).collect();
            channels
                .sort_by(|&a, &b| state.energy[b as usize].total_cmp(&state.energy[a as usize]));
            channels.truncate(if channels.len() == *width {
                (*width as f64 * protect) as usize
            } else {
                0
            });
            channels.sort_unstable();
            protects_any |= !channels.is_empty();
            state.kept = channels;
        }
        if protects_any && static_ranges.is_some() {
            // The ranges should not be widened by channels that will not be rounded.
            recorders.iter().for_each(|(.., recorder)| recorder.lock().histogram = None);
            samples(&watched);
        }
        for (path, width, recorder) in recorders {
            let State { histogram: Some(histogram), kept, .. } =
                std::mem::take(&mut *recorder.lock())
            else {
                continue;
            };
            self.seen.insert(
                path,
                Seen { width, kept, range: static_ranges.map(|method| histogram.range(method)) },
            );
        }
        if self.seen.is_empty() {
            Err(Error::Setting("the samples reached no layer to calibrate".into()))
        } else {
            Ok(self)
        }
    }
}

#[derive(Debug)]
struct Recorder {
    is_linear: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The sum of squares of each input channel of a `Linear` layer.
    energy: Vec<f64>,
    /// Of all values but those of the kept channels.
    histogram: Option<Histogram>,
    kept: Vec<i32>,
    failure: Option<Error>,
}

impl Recorder {
    fn lock(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, input: TensorData) -> Result<()> {
        let width = input.shape.last().copied().unwrap_or(1);
        let mut values: Vec<f32> = input.convert_dtype(DType::F32).into_vec()?;
        if values.iter().any(|value| !value.is_finite()) {
            return Err(Error::Setting(
                "a calibration sample gave this layer NaN or infinity".into(),
            ));
        }
        let State { energy, histogram, kept, .. } = &mut *self.lock();
        if self.is_linear {
            energy.resize(width, 0.0);
            for row in values.chunks_mut(width) {
                energy.iter_mut().zip(&*row).for_each(|(sum, &x)| *sum += f64::from(x).powi(2));
                kept.iter()
                    .filter(|&&channel| (channel as usize) < width)
                    .for_each(|&channel| row[channel as usize] = 0.0);
            }
        }
        histogram.get_or_insert_default().add(values);
        Ok(())
    }
}

impl<K: Kernels> Observer<K> for Recorder {
    fn see(&self, call: Call<'_, K>, _actual: &dyn Fn() -> Dense<K>) -> Dense<K> {
        let input = call
            .input
            .map(read::<K>)
            .filter(|input| input.as_ref().map_or(true, |it| it.num_elements() > 0));
        if let Some(Err(error)) = input.map(|input| self.record(input?)) {
            self.lock().failure = Some(error);
        }
        (call.exact)()
    }
}
