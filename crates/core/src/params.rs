//! The number rules: from values to a scale and zero point, to codes, and back.

use crate::SchemeError;

/// How a range of real values is laid over the int8 codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Codes -128..=127 span the range, and a zero point marks 0.
    Affine,
    /// Codes -127..=127 span `-max|x|..=max|x|`.
    Symmetric,
    /// Symmetric over -128..=127, so that the largest value is half a step off: burn's `Q8F`.
    SymmetricFull,
    /// Symmetric over the codes that fewer bits hold, such as -7..=7. Each still takes a byte.
    Narrow(Bits),
}

/// The width of a [narrow](Mode::Narrow) code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are numbers")]
pub enum Bits {
    Four = 4,
    Five,
    Six,
    Seven,
}

impl Mode {
    /// The number of steps that span a range: its width if affine, else its larger half.
    #[inline(always)]
    pub fn steps(self) -> f32 {
        match self {
            Self::Affine => 255.0,
            Self::Symmetric | Self::Narrow(_) => self.max_code().into(),
            Self::SymmetricFull => 127.5,
        }
    }

    /// The lowest code that quantizing gives.
    #[inline(always)]
    pub fn min_code(self) -> i8 {
        if matches!(self, Self::Affine | Self::SymmetricFull) { i8::MIN } else { -self.max_code() }
    }

    /// The highest code that quantizing gives.
    #[inline(always)]
    pub fn max_code(self) -> i8 {
        if let Self::Narrow(bits) = self { i8::MAX >> (8 - bits as u8) } else { i8::MAX }
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Affine => "affine",
            Self::Symmetric => "symmetric",
            Self::SymmetricFull => "symmetric full-range",
            Self::Narrow(bits) => return write!(f, "symmetric {}-bit", *bits as u8),
        })
    }
}

/// The range of some values, widened to hold 0.
///
/// It keeps the bits of both ends. Floats of one sign are ordered as their bits are, so two
/// integer maxima find the range in any order, and NaN and infinity win without a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The unsigned maximum of the bits, which is the lowest value.
    pub low: u32,
    /// The signed maximum of the bits, which is the highest value.
    pub high: i32,
}

impl Extent {
    /// The range of no values.
    pub const ZERO: Self = Self { low: (-0.0f32).to_bits(), high: 0 };

    /// The range of `values`.
    pub fn of(values: impl IntoIterator<Item = f32>) -> Self {
        values.into_iter().fold(Self::ZERO, Self::with)
    }

    /// This range, widened to hold `value`.
    #[inline(always)]
    pub fn with(self, value: f32) -> Self {
        self.union(Self { low: value.to_bits(), high: value.to_bits().cast_signed() })
    }

    /// The range that holds both.
    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.max(other.high) }
    }

    /// The largest magnitude, which is not finite if any value was not.
    #[inline(always)]
    pub fn magnitude(self) -> f32 {
        f32::from_bits((self.low & !Self::ZERO.low).max(self.high.cast_unsigned()))
    }
}

/// The scale and zero point of one block: `value = (code - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    /// The distance between two neighbouring codes. NaN marks a block that held NaN or infinity.
    pub scale: f32,
    /// The code of the value 0.
    pub zero_point: i8,
}

impl Params {
    /// Checks a scale and zero point that a user gave.
    pub fn new(mode: Mode, scale: f32, zero_point: i8) -> Result<Self, SchemeError> {
        if !(scale.is_normal() && scale > 0.0) {
            return Err(SchemeError::Scale(scale));
        }
        if mode != Mode::Affine && zero_point != 0 {
            return Err(SchemeError::ZeroPoint(zero_point));
        }
        Ok(Self { scale, zero_point })
    }

    /// The parameters that cover a range that a user gave.
    pub fn for_range(mode: Mode, min: f32, max: f32) -> Result<Self, SchemeError> {
        if !(min.is_finite() && max.is_finite() && min <= max) {
            return Err(SchemeError::Range { min, max });
        }
        Ok(Self::covering(mode, Extent::of([min, max])))
    }

    /// The parameters that cover `extent`.
    #[inline(always)]
    pub fn covering(mode: Mode, extent: Extent) -> Self {
        let magnitude = extent.magnitude();
        let depth = -f32::from_bits(extent.low);
        let height = f32::from_bits(extent.high.cast_unsigned());
        let (width, steps) = match mode {
            Mode::Affine if (height + depth).is_finite() => (height + depth, mode.steps()),
            Mode::Affine => (height * 0.5 + depth * 0.5, mode.steps() * 0.5),
            _ => (magnitude, mode.steps()),
        };
        let scale = if width == 0.0 { 1.0 } else { (width / steps).max(f32::MIN_POSITIVE) };
        let zero_point =
            if mode == Mode::Affine { low_byte(depth / scale).wrapping_add(i8::MIN) } else { 0 };
        if magnitude.is_finite() {
            Self { scale, zero_point }
        } else {
            Self { scale: f32::NAN, zero_point: 0 }
        }
    }

    /// The code nearest to `value`. NaN gives the zero point.
    pub fn quantize(self, mode: Mode, value: f32) -> i8 {
        // The cast saturates, and turns NaN into 0.
        let steps = (value / self.scale).round_ties_even() as i16;
        steps
            .saturating_add(self.zero_point.into())
            .clamp(mode.min_code().into(), mode.max_code().into()) as i8
    }

    /// The value that `code` stands for.
    pub fn dequantize(self, code: i8) -> f32 {
        f32::from(i16::from(code) - i16::from(self.zero_point)) * self.scale
    }
}

/// The low byte of a small positive `value`, rounded to even. Unlike a cast, this vectorizes.
#[inline(always)]
fn low_byte(value: f32) -> i8 {
    const UNIT_SPACING: f32 = (1 << 23) as f32;
    (value + UNIT_SPACING).to_bits() as i8
}
