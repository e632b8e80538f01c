//! Weights that are views of one set of codes, as a tied embedding and head are.

use super::walk::Layer;
use crate::kernels::{Kernels, Storage};
use crate::quantized::{Float, Quantized};

/// Something remembered about each weight so far.
pub(crate) struct Ties<K: Kernels, T>(Vec<(Quantized<K>, T)>);

impl<K: Kernels, T> Default for Ties<K, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Kernels, T> Ties<K, T> {
    pub fn add(&mut self, weight: &Quantized<K>, value: T) {
        self.0.push((weight.clone(), value));
    }

    /// The value of an earlier weight that `weight` is, and whether it is that one transposed.
    pub fn find(&self, weight: &Quantized<K>) -> Option<(&T, bool)> {
        let address = weight.data.codes.buffer.address();
        let identity = |it: &Quantized<K>| {
            (
                it.data.codes.layout.clone(),
                it.data.grid.layout.clone(),
                it.data.grid.scales.address(),
            )
        };
        let sharing =
            self.0.iter().filter(|(earlier, _)| earlier.data.codes.buffer.address() == address);
        sharing.into_iter().find_map(|(earlier, value)| {
            let is_transposed = [false, true]
                .into_iter()
                .find(|&it| identity(&earlier.oriented(it)) == identity(weight))?;
            Some((value, is_transposed))
        })
    }
}

impl<K: Kernels> Quantized<K> {
    /// The tensor, transposed if that is asked for and it is a matrix.
    pub(crate) fn oriented(&self, is_transposed: bool) -> Self {
        let tensor = Float::from(self.clone());
        let tensor =
            if is_transposed && self.shape().len() == 2 { tensor.transposed() } else { tensor };
        tensor.codes().expect("a transposed view keeps its codes").clone()
    }

    pub(crate) fn with_settings_of<L: Kernels>(self, other: &Quantized<L>) -> Self {
        Self { dtype: other.dtype, activations: other.activations, output: other.output, ..self }
    }

    /// The same weight, stored as its kind of layer reads it best.
    pub(crate) fn stored_for(self, layer: Option<Layer>) -> Self {
        layer.map_or(self.clone(), |layer| self.stored_as(layer.order()))
    }
}
