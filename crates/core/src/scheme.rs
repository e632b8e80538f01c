//! What a user chooses: a mode, and which elements share a scale.

use crate::{Bits, Dims, Mode};

/// A scheme, scale or range that cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum SchemeError {
    #[error("axis {axis} does not exist in a tensor of rank {rank}")]
    Axis { axis: isize, rank: usize },
    #[error("a block size must be at least 1")]
    EmptyBlock,
    #[error("block shape {block:?} does not fit a tensor of rank {rank}")]
    BlockRank { block: Vec<usize>, rank: usize },
    #[error("scale {0:e} is not a finite, positive, normal f32")]
    Scale(f32),
    #[error("a symmetric scheme has zero point 0, not {0}")]
    ZeroPoint(i8),
    #[error("{min}..={max} is not a finite, ascending range")]
    Range { min: f32, max: f32 },
}

/// Which elements share one scale and zero point. Negative axes count from the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// All of them.
    Tensor,
    /// Those with the same index along this axis.
    Channel(isize),
    /// Runs of `size` neighbours along `axis`. The last run may be short.
    Block {
        /// The axis that the runs follow.
        axis: isize,
        /// The length of a run.
        size: usize,
    },
    /// Boxes of this shape. The last box along each axis may be short.
    Shape(Vec<usize>),
}

/// A way to quantize a tensor.
///
/// ```
/// # use qtensor_core::Scheme;
/// let scheme = Scheme::affine().per_block(-1, 32);
/// assert_eq!(scheme.block_shape(&[6, 40]).unwrap()[..], [1, 32]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheme {
    /// How values map to codes.
    pub mode: Mode,
    /// Which elements share a scale.
    pub granularity: Granularity,
}

impl Scheme {
    /// The given mode, per tensor.
    pub fn new(mode: Mode) -> Self {
        Self { mode, granularity: Granularity::Tensor }
    }

    /// Affine, per tensor.
    pub fn affine() -> Self {
        Self::new(Mode::Affine)
    }

    /// Symmetric, per tensor.
    pub fn symmetric() -> Self {
        Self::new(Mode::Symmetric)
    }

    /// Symmetric in fewer than 8 bits, per tensor.
    pub fn narrow(bits: Bits) -> Self {
        Self::new(Mode::Narrow(bits))
    }

    /// One scale for each index along `axis`.
    pub fn per_channel(self, axis: isize) -> Self {
        Self { granularity: Granularity::Channel(axis), ..self }
    }

    /// One scale for each run of `size` elements along `axis`.
    pub fn per_block(self, axis: isize, size: usize) -> Self {
        Self { granularity: Granularity::Block { axis, size }, ..self }
    }

    /// One scale for each box of the given shape.
    pub fn per_box(self, block: impl Into<Vec<usize>>) -> Self {
        Self { granularity: Granularity::Shape(block.into()), ..self }
    }

    /// The plainest scheme with this block shape on a tensor of this shape.
    pub fn describing(mode: Mode, shape: &[usize], block: &[usize]) -> Self {
        let axes_where = |test: fn(usize, usize) -> bool| -> Dims {
            (0..shape.len()).filter(|&axis| test(block[axis], shape[axis])).collect()
        };
        let split = axes_where(|block, len| block < len);
        let long = axes_where(|block, _| block > 1);
        let scheme = Self::new(mode);
        match (&split[..], &long[..]) {
            ([], _) => scheme,
            (&[axis], _) if block[axis] == 1 => scheme.per_channel(axis as isize),
            (_, &[axis]) => scheme.per_block(axis as isize, block[axis]),
            _ => scheme.per_box(block),
        }
    }

    /// The shape of one block in a tensor of this shape.
    pub fn block_shape(&self, shape: &[usize]) -> Result<Dims, SchemeError> {
        let rank = shape.len();
        let with = |mut block: Dims, axis: isize, size| {
            let index = if axis < 0 { axis + rank as isize } else { axis };
            *block.get_mut(index as usize).ok_or(SchemeError::Axis { axis, rank })? = size;
            Ok(block)
        };
        let whole: Dims = shape.iter().map(|&len| len.max(1)).collect();
        let block = match self.granularity {
            Granularity::Tensor => whole.clone(),
            Granularity::Channel(axis) => with(whole.clone(), axis, 1)?,
            Granularity::Block { axis, size } => with(Dims::from_elem(1, rank), axis, size)?,
            Granularity::Shape(ref block) if block.len() == rank => Dims::from_slice(block),
            Granularity::Shape(ref block) => {
                return Err(SchemeError::BlockRank { block: block.clone(), rank });
            }
        };
        if block.contains(&0) {
            return Err(SchemeError::EmptyBlock);
        }
        Ok(block.iter().zip(whole).map(|(&size, len)| size.min(len)).collect())
    }
}

impl std::fmt::Display for Scheme {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "int8 {} ", self.mode)?;
        match &self.granularity {
            Granularity::Tensor => write!(f, "per tensor"),
            Granularity::Channel(axis) => write!(f, "per channel on axis {axis}"),
            Granularity::Block { axis, size } => write!(f, "in blocks of {size} on axis {axis}"),
            Granularity::Shape(block) => write!(f, "in blocks of {block:?}"),
        }
    }
}
