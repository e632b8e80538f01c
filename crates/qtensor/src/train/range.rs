//! A range that follows the values of a training run.

use burn_backend::{Backend, DType};
use burn_core as burn;
use burn_core::module::{Module, RunningState};
use burn_core::tensor::Tensor;

use super::FakeQuantize;
use super::fake::to_host;
use crate::error::OrPanic;
use crate::{Error, Mode, QBackend, Result, Scheme};

/// The moving averages of the least and greatest value of each batch. It is a burn module, so
/// records and checkpoints hold it.
#[derive(Module, Debug)]
pub struct MovingRange<B: Backend> {
    /// Both ends, which are NaN until the first batch.
    ends: RunningState<Tensor<B, 1>>,
    rate: f64,
}

impl<B: QBackend> MovingRange<B> {
    /// The first batch sets the range. Each later one moves it by `rate` of the way to its own.
    pub fn new(rate: f64, device: &B::Device) -> Result<Self> {
        if !(rate > 0.0 && rate <= 1.0) {
            return Err(Error::Setting(format!(
                "the rate of a moving range is {rate}, not above 0 and at most 1"
            )));
        }
        Ok(Self {
            ends: RunningState::new(Tensor::from_data([f32::NAN; 2], (device, DType::F32))),
            rate,
        })
    }

    /// Fake-quantizes `x` over the range. In training, `x` first moves the range.
    pub fn forward<const D: usize>(&self, x: Tensor<B, D>, mode: Mode) -> Tensor<B, D> {
        if B::ad_enabled(&x.device()) {
            self.observe(x.clone()).or_panic();
        }
        match self.range().or_panic() {
            Some((min, max)) => x.fake_quantize_in_range(mode, min, max).or_panic(),
            None => x.fake_quantize(&Scheme::new(mode)).or_panic(),
        }
    }

    /// The two ends, once a batch has been seen.
    pub fn range(&self) -> Result<Option<(f32, f32)>> {
        // Unlike `value`, a record takes in the latest updates of every thread.
        let ends = to_host(&self.ends.clone().into_record().val())?;
        Ok((!ends[0].is_nan()).then_some((ends[0], ends[1])))
    }

    pub(super) fn observe<const D: usize>(&self, x: Tensor<B, D>) -> Result<()> {
        if x.shape().num_elements() == 0 {
            return Ok(());
        }
        let (device, x) = (x.device(), x.detach());
        let batch = to_host(&Tensor::cat(vec![x.clone().min(), x.max()], 0))?;
        // One batch that overflowed must not spoil the range for good.
        if batch.iter().all(|end| end.is_finite()) {
            let (min, max) = self.range()?.unwrap_or((batch[0], batch[1]));
            let moved = |old: f32, new: f32| old + self.rate as f32 * (new - old);
            self.ends.update(Tensor::from_data(
                [moved(min, batch[0]), moved(max, batch[1])],
                (&device, DType::F32),
            ));
        }
        Ok(())
    }
}
