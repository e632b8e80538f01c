//! What kernels take and give, on any device. `C` is a buffer of int8, and `F` one of f32.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Axis, Expr, Layout, Mode, Params, collapse};

/// A buffer, seen as a tensor.
#[derive(Clone, Debug)]
pub struct View<B> {
    /// The slots.
    pub buffer: B,
    /// The slot of each position.
    pub layout: Layout,
}

impl<B> View<B> {
    /// The same view of another form of the buffer.
    pub fn map<'a, U>(&'a self, convert: impl FnOnce(&'a B) -> U) -> View<U> {
        View { buffer: convert(&self.buffer), layout: self.layout.clone() }
    }
}

/// The scales and zero points of a tensor.
#[derive(Clone, Debug)]
pub struct Grid<C, F> {
    /// One scale for each block.
    pub scales: F,
    /// One zero point for each block, or none if all are 0.
    pub zero_points: Option<C>,
    /// For each position of the tensor, its slot in both buffers.
    pub layout: Layout,
}

impl<C, F> Grid<C, F> {
    /// The same grid over other forms of the buffers.
    pub fn map<'a, D, G>(
        &'a self,
        bytes: impl FnOnce(&'a C) -> D,
        floats: impl FnOnce(&'a F) -> G,
    ) -> Grid<D, G> {
        Grid {
            scales: floats(&self.scales),
            zero_points: self.zero_points.as_ref().map(bytes),
            layout: self.layout.clone(),
        }
    }
}

impl Grid<&[i8], &[f32]> {
    /// The scale and zero point in one slot.
    #[inline(always)]
    pub fn params(&self, slot: usize) -> Params {
        Params { scale: self.scales[slot], zero_point: self.zero_points.map_or(0, |all| all[slot]) }
    }
}

/// A quantized tensor.
#[derive(Clone, Debug)]
pub struct Int8<C, F> {
    /// One code for each position.
    pub codes: View<C>,
    /// What the codes stand for.
    pub grid: Grid<C, F>,
}

impl<C, F> Int8<C, F> {
    /// The same tensor over other forms of the buffers.
    pub fn map<'a, D, G>(
        &'a self,
        bytes: impl Fn(&'a C) -> D,
        floats: impl FnOnce(&'a F) -> G,
    ) -> Int8<D, G> {
        Int8 { codes: self.codes.map(&bytes), grid: self.grid.map(&bytes, floats) }
    }
}

/// An input of an element-wise operation or a matrix product.
#[derive(Clone, Debug)]
pub enum Operand<C, F> {
    /// One value for all positions.
    Scalar(f32),
    /// A float tensor.
    Float(View<F>),
    /// A quantized tensor.
    Int8(Int8<C, F>),
}

impl<C, F> Operand<C, F> {
    /// The same operand over other forms of the buffers.
    pub fn map<'a, D, G>(
        &'a self,
        bytes: impl Fn(&'a C) -> D,
        floats: impl FnOnce(&'a F) -> G,
    ) -> Operand<D, G> {
        match self {
            Self::Scalar(value) => Operand::Scalar(*value),
            Self::Float(view) => Operand::Float(view.map(floats)),
            Self::Int8(tensor) => Operand::Int8(tensor.map(bytes, floats)),
        }
    }

    /// The layouts that a view of this operand must change.
    pub fn layouts_mut(&mut self) -> impl Iterator<Item = &mut Layout> {
        let layouts = match self {
            Self::Scalar(_) => [None, None],
            Self::Float(view) => [Some(&mut view.layout), None],
            Self::Int8(Int8 { codes, grid }) => [Some(&mut codes.layout), Some(&mut grid.layout)],
        };
        layouts.into_iter().flatten()
    }
}

impl<C, F> Expr<Operand<C, F>> {
    /// Broadcasts the operands to the shape of `output`, and merges the axes that all allow.
    pub fn align(&mut self, output: &mut Layout) {
        let shape = output.shape();
        let mut layouts = SmallVec::<[_; 5]>::new();
        for layout in self.operands_mut().flat_map(Operand::layouts_mut) {
            layout.expand(&shape);
            layouts.push(layout);
        }
        layouts.push(output);
        collapse(&mut layouts);
    }
}

/// Where a quantized result gets its scales and zero points.
#[derive(Clone, Debug)]
pub enum Ranges<C, F> {
    /// From the values, one range for each slot of this [`Layout::blocked`].
    Fresh(Layout),
    /// From the caller.
    Given(Grid<C, F>),
}

impl<C, F> Ranges<C, F> {
    /// The layout of the result's grid, which has the result's shape.
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Fresh(layout) | Self::Given(Grid { layout, .. }) => layout,
        }
    }
}

/// One piece of a new buffer.
#[derive(Clone, Debug)]
pub struct Part<B> {
    /// The values.
    pub source: View<B>,
    /// Their slots in the new buffer: a box cut from a contiguous layout.
    pub target: Layout,
}

impl<B> Part<B> {
    /// The same piece, from another form of the buffer.
    pub fn map<'a, U>(&'a self, convert: impl FnOnce(&'a B) -> U) -> Part<U> {
        Part { source: self.source.map(convert), target: self.target.clone() }
    }
}

/// The left side of a matrix product.
#[derive(Clone, Debug)]
pub struct Lhs<C, F> {
    /// A float or quantized tensor.
    pub operand: Operand<C, F>,
    /// What happens to float rows first.
    pub rounding: Rounding,
}

/// How the float rows of a product are rounded to int8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// Not at all.
    None,
    /// Each over its own range, by the rule in [`outliers`](crate::outliers).
    PerRow,
    /// With these affine parameters. A row that holds NaN becomes NaN.
    Fixed(Params),
}

impl Rounding {
    /// The values that a row stands for once it is rounded.
    pub fn apply(self, row: &[f32]) -> Vec<f32> {
        match self {
            Self::None => row.to_vec(),
            Self::PerRow => crate::outliers::round_row(row),
            Self::Fixed(_) if row.iter().any(|x| x.is_nan()) => vec![f32::NAN; row.len()],
            Self::Fixed(params) => {
                row.iter().map(|&x| params.dequantize(params.quantize(Mode::Affine, x))).collect()
            }
        }
    }
}

/// The longest integer dot product that stays exact in i32: 32,768 * 255 * 255 < 2^31.
pub const MAX_SEGMENT: usize = 32_768;

/// Cuts the inner axis of a product so that no piece crosses a block of either side's grid, and no
/// piece's sum can overflow.
pub fn segments(lhs: Axis, rhs: Axis) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = move |start: usize| {
        let edges = [lhs.run(), rhs.run(), MAX_SEGMENT].map(|run| (start / run + 1) * run);
        edges.into_iter().fold(rhs.len, usize::min)
    };
    std::iter::successors(Some(0..end(0)), move |last| Some(last.end..end(last.end)))
        .take_while(|segment| !segment.is_empty())
}
