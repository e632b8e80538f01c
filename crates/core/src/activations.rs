//! What a layer does with its input.

use crate::{Mode, Params, Rounding, SchemeError};

/// What a matrix product does with a float operand, when the other one is this quantized tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activations {
    /// It stays in f32. For a layer, this is weight-only quantization.
    #[default]
    Float,
    /// Each row is rounded to int8 over its own range, but for a few outliers that stay in f32. A
    /// convolution rounds each image over its own range.
    Int8,
    /// It is rounded to int8 over this range, which calibration finds. Other values saturate.
    Int8InRange {
        /// The lowest value to cover.
        min: f32,
        /// The highest value to cover.
        max: f32,
    },
}

impl Activations {
    /// Itself, unless its range is not finite and ascending.
    pub fn checked(self) -> Result<Self, SchemeError> {
        if let Self::Int8InRange { min, max } = self {
            Params::for_range(Mode::Affine, min, max)?;
        }
        Ok(self)
    }

    /// The parameters of a given range.
    pub fn params(self) -> Option<Params> {
        let Self::Int8InRange { min, max } = self else { return None };
        Params::for_range(Mode::Affine, min, max).ok()
    }

    /// What a product does with each row.
    pub fn rounding(self) -> Rounding {
        match self.params() {
            Some(params) => Rounding::Fixed(params),
            None if self == Self::Float => Rounding::None,
            None => Rounding::PerRow,
        }
    }
}
