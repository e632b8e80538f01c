//! Views: moves that change a layout and leave its buffer alone. A move that a layout cannot
//! express gives `None`, and the functions here say which finer blocks would express it.

use crate::{Axis, Dims, Layout, collapse};

/// The positions `first, first + step, ...` along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first position taken, which is the highest if the step is negative.
    pub first: usize,
    /// The number of positions.
    pub len: usize,
    /// The distance from one position to the next.
    pub step: isize,
}

impl Span {
    /// `len` neighbours from `first` up.
    pub fn run(first: usize, len: usize) -> Self {
        Self { first, len, step: 1 }
    }

    /// A whole axis, backwards.
    pub fn reversed(len: usize) -> Self {
        Self { first: len.saturating_sub(1), len, step: -1 }
    }
}

impl Axis {
    fn sliced(self, span: Span) -> Option<Self> {
        let last = span.first.wrapping_add_signed(span.len.saturating_sub(1) as isize * span.step);
        if self.step(span.first) == self.step(last) {
            return Some(Self::shared(span.len));
        }
        let distance = span.step.unsigned_abs();
        if distance.is_multiple_of(self.block) {
            return Some(Self::new(span.len, 1, self.stride * (span.step / self.block as isize)));
        }
        let into_block = span.first % self.block;
        let skipped = if span.step > 0 { into_block } else { self.block - 1 - into_block };
        (self.block.is_multiple_of(distance) && skipped < distance)
            .then(|| Self::new(span.len, self.block / distance, self.stride * span.step.signum()))
    }

    /// The largest block that can be sliced by `span` and does not straddle this axis's blocks.
    pub fn block_for(self, span: Span) -> usize {
        match span.step {
            _ if self.sliced(span).is_some() => self.run(),
            1 => gcd(self.block, span.first),
            -1 => gcd(self.block, span.first + 1),
            step => gcd(self.block, step.unsigned_abs()),
        }
    }

    /// This axis as an outer one and an inner one of length `inner`.
    fn split(self, inner: usize) -> Option<(Self, Self)> {
        let outer = self.len / inner;
        if !self.len.is_multiple_of(inner) {
            None
        } else if outer == 1 {
            Some((Self::shared(1), self))
        } else if self.block.is_multiple_of(inner) {
            Some((Self::new(outer, self.block / inner, self.stride), Self::shared(inner)))
        } else {
            inner.is_multiple_of(self.block).then(|| {
                (Self::new(outer, 1, self.step(inner)), Self::new(inner, self.block, self.stride))
            })
        }
    }
}

impl Layout {
    /// The axes in the given order.
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { axes: order.iter().map(|&axis| self.axes[axis]).collect(), offset: self.offset }
    }

    /// The layout that [`permuted`](Self::permuted) would turn into this one.
    pub fn unpermuted(&self, order: &[usize]) -> Self {
        let mut layout = self.clone();
        order.iter().zip(&self.axes).for_each(|(&place, &axis)| layout.axes[place] = axis);
        layout
    }

    /// The boxes that follow each other along `axis` with these lengths, in a contiguous layout.
    pub fn split(
        &self,
        axis: usize,
        lens: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Self> {
        lens.scan(0, move |end, len| {
            *end += len;
            Some(self.sliced(axis, Span::run(*end - len, len)).expect("a dense axis can be sliced"))
        })
    }

    /// Two axes exchanged.
    pub fn swapped(&self, first: usize, second: usize) -> Self {
        let mut layout = self.clone();
        layout.axes.swap(first, second);
        layout
    }

    /// Broadcasts to `shape`, which may add leading axes. Axes that change must be shared.
    #[inline]
    pub fn expand(&mut self, shape: &[usize]) {
        while self.rank() < shape.len() {
            self.axes.insert(0, Axis::shared(1));
        }
        for (axis, &len) in self.axes.iter_mut().zip(shape) {
            assert!(
                axis.len == len || axis.is_shared(),
                "cannot broadcast an axis of size {} to {len}",
                axis.len
            );
            axis.len = len;
        }
    }

    /// A copy that is [expanded](Self::expand).
    pub fn expanded(&self, shape: &[usize]) -> Self {
        let mut layout = self.clone();
        layout.expand(shape);
        layout
    }

    /// The positions of `span` along `axis`.
    pub fn sliced(&self, axis: usize, span: Span) -> Option<Self> {
        let mut layout = self.clone();
        layout.axes[axis] = self.axes[axis].sliced(span)?;
        layout.offset = self.offset.wrapping_add_signed(self.axes[axis].step(span.first));
        Some(layout)
    }

    /// `windows` windows of `size` positions, `step` apart along `axis`, with a new last axis.
    pub fn unfolded(&self, axis: usize, windows: usize, size: usize, step: usize) -> Option<Self> {
        let Axis { block, stride, .. } = self.axes[axis];
        let mut layout = self.clone();
        layout.axes[axis] = Axis::new(windows, 1, stride * step as isize);
        layout.axes.push(Axis::new(size, 1, stride));
        (block == 1).then_some(layout)
    }

    /// The same positions, in row-major order, under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::shared(shape) };
        if self.is_empty() {
            return Some(layout);
        }
        let mut source = self.clone();
        collapse(&mut [&mut source]);
        let mut rest = Axis::shared(1);
        for axis in layout.axes.iter_mut().rev().filter(|axis| axis.len > 1) {
            while rest.len == 1 {
                rest = source.axes.pop()?;
            }
            (rest, *axis) = rest.split(axis.len)?;
        }
        Some(layout)
    }
}

/// The largest block that is one row-major run in a tensor of this shape, tiles it evenly, and has
/// a size that divides `run`.
pub fn flat_run(shape: &[usize], mut run: usize) -> Dims {
    let mut block = Dims::from_elem(1, shape.len());
    for (size, &len) in block.iter_mut().zip(shape).rev() {
        *size = gcd(run, len);
        run = if *size == len { run / len } else { 1 };
    }
    block
}

impl Layout {
    /// The largest `n` for which each aligned row-major run of `n` positions shares one slot.
    pub fn run_len(&self) -> usize {
        let mut run = 1;
        for axis in self.axes.iter().rev() {
            run *= gcd(axis.run(), axis.len);
            if !axis.is_shared() {
                break;
            }
        }
        run
    }
}

/// The largest block that straddles no slot and no seam when `parts` are joined along `axis`.
pub fn cat_block(parts: &[&Layout], axis: usize) -> Dims {
    let block = |index: usize| {
        let axes = parts.iter().map(|part| part.axes[index]);
        let blocks = axes.clone().filter(|axis| !axis.is_shared()).map(|axis| axis.block);
        let seams = if index == axis { parts.len() - 1 } else { 0 };
        let lens = axes.take(seams).map(|axis| axis.len);
        blocks.chain(lens).reduce(gcd).unwrap_or(parts[0].axes[index].len).max(1)
    };
    (0..parts[0].rank()).map(block).collect()
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
