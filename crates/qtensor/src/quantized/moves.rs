//! Moving data. Each move is exact: a view if strides can express it, else a copy of codes or of
//! scales, else, where the scales would outgrow f32, `None`, and the caller moves floats instead.

use burn_backend::ops::{FloatTensorOps, IntTensorOps};
use burn_backend::tensor::IntTensor;
use burn_backend::{Shape, TensorMetadata};
use qtensor_core::{Axis, Dims, Grid, Int8, Layout, Part, Span, View, cat_block, flat_run};

use super::{Float, Probe, Quantized};
use crate::Mode;
use crate::kernels::{Dense, Kernels, Storage};

type GridOf<K> = Grid<<K as Kernels>::Bytes, <K as Kernels>::Floats>;

/// Whether codes with a scale and a zero point for each block of `grid` take no more room than f32.
fn is_compact(grid: &Layout) -> bool {
    grid.is_empty() || grid.len() + 5 * grid.blocks() <= 4 * grid.len()
}

impl<K: Kernels> Float<K> {
    /// Moves codes if they can be, and else floats.
    pub(crate) fn moved(
        self,
        codes: impl FnOnce(&Quantized<K>) -> Option<Quantized<K>>,
        floats: impl FnOnce(Dense<K>) -> Dense<K>,
    ) -> Self {
        let moved = self.quantized().and_then(codes);
        self.moved_to(moved, floats)
    }

    fn moved_to(
        self,
        moved: Option<Quantized<K>>,
        floats: impl FnOnce(Dense<K>) -> Dense<K>,
    ) -> Self {
        match moved {
            Some(mut moved) => {
                moved.probe = moved.probe.map(|probe| Probe { twin: floats(probe.twin), ..probe });
                moved.into()
            }
            None => Self::Dense(floats(self.dense())),
        }
    }

    pub(crate) fn permuted(self, axes: &[usize]) -> Self {
        let (rank, inner) = (axes.len(), |it| K::Inner::float_permute(it, axes));
        let moved = self.codes().and_then(|codes| {
            let mut moved = codes.viewed(|layout| Some(layout.permuted(axes)))?;
            match (&codes.kept, &axes[rank.saturating_sub(2)..]) {
                (None, _) => {}
                (Some(kept), last) if last == [rank - 1, rank - 2] => {
                    moved.kept = Some(kept.transposed().into())
                }
                _ => return None,
            }
            Some(moved)
        });
        self.moved_to(moved, inner)
    }

    pub(crate) fn swapped(self, first: usize, second: usize) -> Self {
        if self.codes().is_none() {
            return Self::Dense(K::Inner::float_swap_dims(self.dense(), first, second));
        }
        let mut axes: Dims = (0..self.rank()).collect();
        axes.swap(first, second);
        self.permuted(&axes)
    }

    pub(crate) fn transposed(self) -> Self {
        let last = self.rank() - 1;
        self.swapped(last - 1, last)
    }

    pub(crate) fn reshaped(self, shape: Shape) -> Self {
        // Kept channels follow a matrix that only gains or loses leading axes.
        let keeps = |codes: &&Quantized<K>| {
            codes.kept.is_none() || shape.last_chunk::<2>() == codes.shape().last_chunk()
        };
        let moved = self.codes().filter(keeps).and_then(|codes| codes.reshaped(&shape));
        self.moved_to(moved, |it| K::reshape(it, shape))
    }
}

impl<K: Kernels> Quantized<K> {
    fn with(&self, codes: View<K::Bytes>, grid: GridOf<K>) -> Self {
        let (device, kept, probe) = (self.device.clone(), self.kept.clone(), self.probe.clone());
        Self { data: Int8 { codes, grid }, device, kept, probe, ..*self }
    }

    /// Applies one change to the layouts of both the codes and the grid.
    pub(crate) fn viewed(&self, change: impl Fn(&Layout) -> Option<Layout>) -> Option<Self> {
        let Int8 { codes, grid } = &self.data;
        let codes = View { buffer: codes.buffer.clone(), layout: change(&codes.layout)? };
        Some(self.with(codes, Grid { layout: change(&grid.layout)?, ..grid.clone() }))
    }

    /// The same scales and zero points, copied out to the finer blocks of shape `block`.
    fn refined(&self, grid: &GridOf<K>, block: &[usize]) -> Option<GridOf<K>> {
        let layout = Layout::blocked(&grid.layout.shape(), block);
        let source = grid.layout.per_block(block);
        is_compact(&layout).then(|| Grid {
            scales: Storage::copy(
                View { buffer: grid.scales.clone(), layout: source.clone() },
                &self.device,
            ),
            zero_points: (grid.zero_points.clone())
                .map(|buffer| Storage::copy(View { buffer, layout: source }, &self.device)),
            layout,
        })
    }

    pub(crate) fn sliced(&self, spans: impl IntoIterator<Item = (usize, Span)>) -> Option<Self> {
        let Int8 { mut codes, mut grid } = self.data.clone();
        for (axis, span) in spans {
            codes.layout = codes.layout.sliced(axis, span)?;
            if grid.layout.sliced(axis, span).is_none() {
                let mut block = grid.layout.block_shape();
                block[axis] = grid.layout.axes[axis].block_for(span);
                grid = self.refined(&grid, &block)?;
            }
            grid.layout = grid.layout.sliced(axis, span)?;
        }
        Some(self.with(codes, grid))
    }

    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let Int8 { codes, grid } = &self.data;
        let reshaped = |grid: GridOf<K>, shape: &[usize]| {
            Some(Grid { layout: grid.layout.reshaped(shape)?, ..grid })
        };
        let grid = reshaped(grid.clone(), shape).or_else(|| {
            // Row-major runs mean the same under any shape, so find the longest that suit both.
            let run = flat_run(shape, grid.layout.run_len()).iter().product();
            let runs = self.refined(grid, &flat_run(&self.shape(), grid.layout.run_len()))?;
            let flat = reshaped(runs, &[grid.layout.len()])?;
            reshaped(self.refined(&flat, &[run])?, shape)
        })?;
        let view =
            codes.layout.reshaped(shape).filter(|it| it.axes.iter().all(|axis| axis.block == 1));
        let codes = match view {
            Some(layout) => View { buffer: codes.buffer.clone(), layout },
            None => View {
                buffer: Storage::copy(codes.clone(), &self.device),
                layout: Layout::contiguous(shape),
            },
        };
        Some(self.with(codes, grid))
    }

    /// The same tensor, with its codes stored as products read them best: in the given order of
    /// axes, of which all but the first make up the inner axis.
    pub(crate) fn stored_as(&self, order: &[usize]) -> Self {
        let source = View {
            buffer: self.data.codes.buffer.clone(),
            layout: self.data.codes.layout.permuted(order),
        };
        let mut target = Layout::contiguous(&source.layout.shape());
        let lines = target.axes[0].len;
        let pitch = (target.len() / lines.max(1)).next_multiple_of(K::ROW_ALIGN);
        target.axes[0] = Axis::new(lines, 1, pitch as isize);
        let mut codes = self.data.codes.clone();
        if source.layout != target {
            codes.layout = target.unpermuted(order);
            codes.buffer =
                Storage::assemble(lines * pitch, &[Part { source, target }], &self.device);
        }
        // Kernels read the scales of neighbouring outputs together.
        let (grid, block) = (&self.data.grid, self.data.grid.layout.block_shape());
        let is_row_major = grid.layout == Layout::blocked(&self.shape(), &block);
        let refined = if is_row_major { None } else { self.refined(grid, &block) };
        self.with(codes, refined.unwrap_or_else(|| grid.clone()))
    }

    pub(crate) fn repeated(&self, axis: usize, times: usize) -> Option<Self> {
        let mut shape = self.shape();
        shape[axis] *= times;
        let stacked = self.viewed(|layout| {
            let mut layout = layout.clone();
            layout.axes.insert(axis, Axis::shared(times));
            Some(layout)
        });
        stacked?.reshaped(&shape)
    }

    /// The slices along `axis` at the indices of a one-dimensional tensor.
    pub(crate) fn selected(&self, axis: usize, indices: IntTensor<K::Inner>) -> Option<Self> {
        let mut shape = self.shape();
        shape[axis] = indices.shape()[0];
        let broadcast: Shape =
            (0..shape.len()).map(|it| if it == axis { shape[it] } else { 1 }).collect();
        let indices = K::Inner::int_reshape(indices, broadcast);
        let grid = &self.data.grid;
        if grid.layout.axes[axis].is_shared() {
            return self.gathered(axis, indices, &shape);
        }
        let mut block = grid.layout.block_shape();
        block[axis] = 1;
        let layout = Layout::blocked(&shape, &block);
        if grid.layout.axes[axis].block > 1 && !is_compact(&layout) {
            return None;
        }
        let source = grid.layout.per_block(&block);
        let mut picked = source.shape();
        picked[axis] = shape[axis];
        let scales = View { buffer: grid.scales.clone(), layout: source.clone() };
        let zero_points = grid.zero_points.clone().map(|buffer| View { buffer, layout: source });
        let grid = Grid {
            scales: Storage::gather(scales, axis, indices.clone(), &picked),
            zero_points: zero_points
                .map(|view| Storage::gather(view, axis, indices.clone(), &picked)),
            layout,
        };
        Some(self.with(self.gather_codes(axis, indices, &shape), grid)).filter(|_| shape[axis] > 0)
    }

    pub(crate) fn gathered(
        &self,
        axis: usize,
        indices: IntTensor<K::Inner>,
        shape: &[usize],
    ) -> Option<Self> {
        let mut grid = self.data.grid.clone();
        let along = std::mem::replace(&mut grid.layout.axes[axis], Axis::shared(shape[axis]));
        along.is_shared().then(|| self.with(self.gather_codes(axis, indices, shape), grid))
    }

    fn gather_codes(
        &self,
        axis: usize,
        indices: IntTensor<K::Inner>,
        shape: &[usize],
    ) -> View<K::Bytes> {
        let buffer = Storage::gather(self.data.codes.clone(), axis, indices, shape);
        View { buffer, layout: Layout::contiguous(shape) }
    }

    /// `parts`, one after another along `axis`. None of them may be empty.
    pub(crate) fn joined(parts: &[&Self], axis: usize) -> Option<Self> {
        let first = *parts.first()?;
        let mut shape = first.shape();
        shape[axis] = parts.iter().map(|part| part.data.codes.layout.axes[axis].len).sum();
        let grids: Vec<_> = parts.iter().map(|part| &part.data.grid).collect();
        let grid = match common_grid::<K>(&grids, axis, shape[axis]) {
            Some(grid) => grid,
            None => first.joined_grid(&grids, axis, &shape)?,
        };
        let codes = parts
            .iter()
            .map(|part| (Some(part.data.codes.buffer.clone()), part.data.codes.layout.clone()));
        let codes =
            View { buffer: first.join(codes, axis, &shape)?, layout: Layout::contiguous(&shape) };
        let mode = match &grid.zero_points {
            Some(_) => Mode::Affine,
            None if parts.iter().all(|part| part.mode == first.mode) => first.mode,
            None => Mode::SymmetricFull,
        };
        Some(Self { mode, probe: None, ..first.with(codes, grid) })
    }

    fn joined_grid(&self, grids: &[&GridOf<K>], axis: usize, shape: &[usize]) -> Option<GridOf<K>> {
        let block = cat_block(&grids.iter().map(|grid| &grid.layout).collect::<Vec<_>>(), axis);
        let layout = Layout::blocked(shape, &block);
        let before: usize = grids.iter().map(|grid| grid.layout.blocks()).sum();
        if !is_compact(&layout)
            && (layout.blocks() > before || grids.iter().all(|it| is_compact(&it.layout)))
        {
            return None;
        }
        let slots = layout.per_block(&block).shape();
        let scales =
            grids.iter().map(|grid| (Some(grid.scales.clone()), grid.layout.per_block(&block)));
        let zero_points =
            grids.iter().map(|grid| (grid.zero_points.clone(), grid.layout.per_block(&block)));
        Some(Grid {
            scales: self.join(scales, axis, &slots)?,
            zero_points: self.join(zero_points, axis, &slots),
            layout,
        })
    }

    /// The buffer of shape `shape` that holds `pieces` in turn, with zeros where one has no buffer.
    /// There is none if no piece has one.
    fn join<S: Storage<K::Inner>>(
        &self,
        pieces: impl Iterator<Item = (Option<S>, Layout)> + Clone,
        axis: usize,
        shape: &[usize],
    ) -> Option<S> {
        let whole = Layout::contiguous(shape);
        let targets = whole.split(axis, pieces.clone().map(|(_, layout)| layout.axes[axis].len));
        let place = |((buffer, layout), target): ((Option<S>, _), _)| {
            Some(Part { source: View { buffer: buffer?, layout }, target })
        };
        let parts: Vec<_> = pieces.zip(targets).filter_map(place).collect();
        (!parts.is_empty()).then(|| S::assemble(whole.len(), &parts, &self.device))
    }
}

/// The grid that all parts already share along `axis`, as the pieces of one split tensor do.
fn common_grid<K: Kernels>(grids: &[&GridOf<K>], axis: usize, len: usize) -> Option<GridOf<K>> {
    let stretched = |grid: &GridOf<K>| {
        let mut layout = grid.layout.clone();
        let along = std::mem::replace(&mut layout.axes[axis], Axis::shared(len));
        let buffers = (grid.scales.address(), grid.zero_points.as_ref().map(Storage::address));
        along.is_shared().then_some((buffers, layout))
    };
    let first = stretched(grids[0])?;
    let all_equal = grids.iter().all(|grid| stretched(grid).as_ref() == Some(&first));
    all_equal.then(|| Grid { layout: first.1, ..grids[0].clone() })
}
