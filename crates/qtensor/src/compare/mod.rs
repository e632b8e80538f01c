//! Dequantize and compare: what a tensor or a model lost.

mod metrics;
mod report;

use std::sync::{Arc, Mutex, PoisonError};

use burn_backend::ops::FloatTensorOps;
use burn_backend::{TensorMetadata, read_sync};
use burn_core::module::Module;
use burn_core::tensor::Tensor;

pub use self::metrics::Metrics;
use self::metrics::Sums;
pub(crate) use self::report::table;
pub use self::report::{LayerReport, Report};
use crate::kernels::{Dense, Kernels};
use crate::model::walk;
use crate::quantized::{Observer, Probe, Quantized};
use crate::{Error, QBackend, Result};

/// Runs `forward` on a float model and on its quantized twin, and reports what the output and each
/// layer lost. See the [crate's example](crate).
pub fn compare<B: QBackend, M: Module<B>, const D: usize>(
    float: &M,
    quantized: &M,
    mut forward: impl FnMut(&M) -> Tensor<B, D>,
) -> Result<Report> {
    let mut twins = walk::sites(float).into_iter();
    let mut layers = Vec::new();
    let probed = walk::replace(quantized.clone(), |site| {
        let twin = twins
            .next()
            .filter(|twin| twin.path == site.path && twin.value.shape() == site.value.shape());
        let twin = twin.ok_or_else(|| Error::ModelsDiffer(site.path.clone()))?.value.dense();
        let Some(weight) = site.value.quantized() else { return Ok(None) };
        let (weights, outputs) = (Tally::default(), Arc::new(Tally::default()));
        Observer::<B::Kernels>::see(&weights, twin.clone(), site.value.clone().dense());
        layers.push((site.path, weights, outputs.clone()));
        Ok(Some(
            Quantized { probe: Some(Probe { twin, observer: outputs }), ..weight.clone() }.into(),
        ))
    })?;
    if let Some(extra) = twins.next() {
        return Err(Error::ModelsDiffer(extra.path));
    }
    let output = Metrics::between(&forward(float), &forward(&probed))?;
    let report = |(path, weight, output): (String, Tally, Arc<Tally>)| {
        let weight = weight.take()?.unwrap_or_default().metrics();
        Ok(LayerReport { path, weight, output: output.take()?.map(Sums::metrics) })
    };
    let mut layers = layers.into_iter().map(report).collect::<Result<Vec<_>>>()?;
    // A layer that gave NaN is the worst of all.
    let rank = |layer: &LayerReport| layer.loss().sqnr_db.max(f64::NEG_INFINITY);
    layers.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    Ok(Report { output, layers })
}

/// The sums over all the calls of one layer, or the first error in reading them.
#[derive(Debug, Default)]
struct Tally(Mutex<Option<Result<Sums>>>);

impl Tally {
    fn take(&self) -> Result<Option<Sums>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().transpose()
    }
}

impl<K: Kernels> Observer<K> for Tally {
    fn see(&self, exact: Dense<K>, actual: Dense<K>) {
        let [exact, actual] =
            [exact, actual].map(|tensor| read_sync(K::Inner::float_into_data(tensor)));
        let mut tally = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let sums = tally.take().unwrap_or(Ok(Sums::default()));
        *tally = Some(sums.and_then(|mut sums| sums.add(&exact?, &actual?).map(|()| sums)));
    }
}
