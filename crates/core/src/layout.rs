//! The map from a tensor's positions to a buffer's slots.
//!
//! One type serves codes, floats, scales and zero points: an axis has a stride, as usual, and also
//! a block, the number of neighbours that share a slot. Per-tensor scales have stride 0 everywhere.

use smallvec::SmallVec;

/// One size for each axis.
pub type Dims = SmallVec<[usize; 6]>;

/// One axis of a [`Layout`]. Position `i` adds `i / block * stride` to the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of positions.
    pub len: usize,
    /// How many neighbours share a slot. It is 1 where the stride is 0.
    pub block: usize,
    /// The distance between the slots of neighbouring blocks. It is 0 where there is one block.
    pub stride: isize,
}

impl Axis {
    /// An axis in its one canonical form.
    #[inline]
    pub fn new(len: usize, block: usize, stride: isize) -> Self {
        if stride == 0 || block >= len { Self::shared(len) } else { Self { len, block, stride } }
    }

    /// An axis whose positions all share one slot.
    #[inline]
    pub fn shared(len: usize) -> Self {
        Self { len, block: 1, stride: 0 }
    }

    /// Whether all positions share one slot.
    #[inline]
    pub fn is_shared(self) -> bool {
        self.stride == 0
    }

    /// Whether neighbouring positions are neighbouring slots.
    #[inline]
    pub fn is_dense(self) -> bool {
        self.len <= 1 || (self.block == 1 && self.stride == 1)
    }

    /// How many neighbours share a slot, counting a shared axis as one block.
    #[inline]
    pub fn run(self) -> usize {
        if self.is_shared() { self.len.max(1) } else { self.block }
    }

    /// What position `index` adds to the slot.
    #[inline]
    pub fn step(self, index: usize) -> isize {
        (if self.block == 1 { index } else { index / self.block }) as isize * self.stride
    }

    /// A user's index along this axis, which is axis number `axis` of its tensor.
    ///
    /// # Panics
    /// If the index is out of bounds.
    #[inline]
    pub fn checked(self, index: i64, axis: usize) -> usize {
        let len = self.len;
        assert!(
            (index as u64) < len as u64,
            "index {index} is out of bounds for axis {axis} of size {len}"
        );
        index as usize
    }

    /// This axis and the next one in, as a single axis.
    pub(crate) fn merged(self, inner: Self) -> Option<Self> {
        let len = self.len * inner.len;
        if inner.is_shared() {
            return Some(Self::new(len, self.block * inner.len, self.stride));
        }
        let continues = self.block == 1
            && inner.len.is_multiple_of(inner.block)
            && self.stride == inner.step(inner.len);
        (self.len == 1 || continues).then(|| Self::new(len, inner.block, inner.stride))
    }
}

/// Where each position of a tensor lives in a buffer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The axes, outermost first.
    pub axes: SmallVec<[Axis; 4]>,
    /// The slot of the first position.
    pub offset: usize,
}

impl Clone for Layout {
    // Every op clones several layouts, and the derived clone goes axis by axis.
    #[inline]
    fn clone(&self) -> Self {
        Self { axes: SmallVec::from_slice(&self.axes), offset: self.offset }
    }
}

impl Layout {
    /// Row-major, with a slot for each position.
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::blocked(shape, &Dims::from_elem(1, shape.len()))
    }

    /// Row-major, with a slot for each block.
    pub fn blocked(shape: &[usize], block: &[usize]) -> Self {
        let mut layout = Self::shared(shape);
        let mut stride = 1;
        for (axis, &block) in layout.axes.iter_mut().zip(block).rev() {
            *axis = Axis::new(axis.len, block, stride as isize);
            stride *= axis.len.div_ceil(block).max(1);
        }
        layout
    }

    /// One slot for all positions.
    #[inline]
    pub fn shared(shape: &[usize]) -> Self {
        Self { axes: shape.iter().map(|&len| Axis::shared(len)).collect(), offset: 0 }
    }

    /// The layout of an ordinary strided array.
    pub fn strided(
        shape: &[usize],
        strides: impl IntoIterator<Item = isize>,
        offset: usize,
    ) -> Self {
        let axes = shape.iter().zip(strides).map(|(&len, stride)| Axis::new(len, 1, stride));
        Self { axes: axes.collect(), offset }
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    /// The length of each axis.
    pub fn shape(&self) -> Dims {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// The number of positions.
    #[inline]
    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// Whether there are no positions.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The shape of the box of positions that share a slot.
    pub fn block_shape(&self) -> Dims {
        self.axes.iter().map(|axis| axis.run()).collect()
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.axes.iter().map(|axis| axis.len.div_ceil(axis.run()).max(1)).product()
    }

    /// The last axis, or a single position if there is none.
    #[inline]
    pub fn inner(&self) -> Axis {
        self.axes.last().copied().unwrap_or(Axis::shared(1))
    }

    /// Whether the positions, in row-major order, are consecutive slots.
    pub fn is_dense(&self) -> bool {
        let mut axes = self.axes.iter();
        axes.try_fold(Axis::shared(1), |outer, &axis| outer.merged(axis))
            .is_some_and(Axis::is_dense)
    }

    /// The slot of the position with this row-major index.
    #[inline]
    pub fn slot(&self, index: usize) -> usize {
        self.leading_slot(self.rank(), index)
    }

    /// The first slot of the sub-tensor with this row-major index among the first `rank` axes.
    #[inline]
    pub fn leading_slot(&self, rank: usize, mut index: usize) -> usize {
        let mut slot = self.offset as isize;
        if let Some((first, rest)) = self.axes[..rank].split_first() {
            for axis in rest.iter().rev() {
                slot += axis.step(index % axis.len);
                index /= axis.len;
            }
            slot += first.step(index);
        }
        slot as usize
    }

    /// The last two axes at one row-major index of the others.
    pub fn matrix(&self, batch: usize) -> Self {
        let leading = self.rank() - 2;
        Self { axes: self.axes[leading..].into(), offset: self.leading_slot(leading, batch) }
    }

    /// A layout with one position for each block of shape `block`, which must not straddle slots.
    /// Copying through it gives the buffer of [`Layout::blocked`].
    pub fn per_block(&self, block: &[usize]) -> Self {
        let axes = self.axes.iter().zip(block).map(|(axis, &block)| {
            Axis::new(axis.len.div_ceil(block).max(1), (axis.block / block).max(1), axis.stride)
        });
        Self { axes: axes.collect(), offset: self.offset }
    }
}

/// Merges neighbouring axes wherever all the layouts allow it, so that rows get long and a slot
/// takes few divisions. The layouts have one shape, and keep at least one axis.
pub fn collapse(layouts: &mut [&mut Layout]) {
    let mut last = 0;
    for next in 1..layouts[0].rank() {
        let merged = |layout: &Layout| layout.axes[last].merged(layout.axes[next]);
        let all_merge = layouts.iter().all(|layout| merged(layout).is_some());
        for layout in layouts.iter_mut() {
            match merged(layout) {
                Some(axis) if all_merge => layout.axes[last] = axis,
                _ => layout.axes[last + 1] = layout.axes[next],
            }
        }
        last += usize::from(!all_merge);
    }
    for layout in layouts {
        layout.axes.resize(last + 1, Axis::shared(1));
    }
}
