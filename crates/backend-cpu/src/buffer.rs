//! Shared storage that the first matmul turns into its packed form, so that only one copy stays.

use std::sync::{Arc, PoisonError, RwLock};

use qtensor_core::{Axis, Grid, Int8, Layout, View};

use crate::matmul::{Cuts, Packed};
use crate::moves::{self, Slotted};
use crate::output::Dest;
use crate::tile::Slots;

/// Bytes that never change, shared by all clones.
#[derive(Clone)]
pub struct Buffer(Arc<RwLock<Form>>);

#[derive(Clone)]
enum Form {
    Plain(Arc<Vec<i8>>),
    Packed(Stored),
}

/// A packed matrix, and the layout of the buffer's slots that it was packed through.
#[derive(Clone)]
struct Stored {
    matrix: Arc<Packed>,
    layout: Layout,
}

impl Stored {
    fn is_row_major(&self) -> bool {
        self.layout.is_dense()
    }

    /// The row and the column of the matrix that a slot belongs to.
    fn place(&self, slot: usize) -> (usize, usize) {
        let (rows, columns) = (self.layout.axes[0].len, self.layout.axes[1].len);
        if self.is_row_major() {
            (slot / columns, slot % columns)
        } else {
            (slot % rows, slot / rows)
        }
    }
}

impl Slotted<i8> for &Stored {
    fn get(&self, slot: usize) -> i8 {
        let (row, column) = self.place(slot);
        self.matrix.get(row, column)
    }

    fn copy(&self, slots: Slots, mut dest: Dest<'_, i8>) {
        let (row, column) = self.place(slots.first);
        let (rows, columns) = (self.layout.axes[0], self.layout.axes[1]);
        let follows = |axis: Axis, from| {
            slots.axis.stride == axis.stride
                && slots.axis.block == 1
                && from + dest.len() <= axis.len
        };
        if follows(rows, row) {
            dest.fill_with(|index| self.matrix.get(row + index, column));
        } else if follows(columns, column) {
            self.matrix.copy_row(row, column, dest);
        } else {
            dest.fill_with(|index| self.get(slots.at(index)));
        }
    }
}

impl Buffer {
    /// Takes ownership of the elements.
    pub fn new(elements: Vec<i8>) -> Self {
        Self(Arc::new(RwLock::new(Form::Plain(Arc::new(elements)))))
    }

    fn form(&self) -> Form {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The memory that it holds, in bytes.
    pub fn bytes(&self) -> usize {
        match self.form() {
            Form::Plain(elements) => elements.capacity(),
            Form::Packed(stored) => stored.matrix.bytes(),
        }
    }

    /// Equal for two buffers exactly if they share their storage.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The positions of `layout` in plain memory. Only a packed buffer has to copy them.
    pub fn plain(&self, layout: &Layout) -> View<Arc<Vec<i8>>> {
        match self.form() {
            Form::Plain(buffer) => View { buffer, layout: layout.clone() },
            Form::Packed(stored) => {
                let (shape, block) = (layout.shape(), layout.block_shape());
                let source = View { buffer: &stored, layout: layout.per_block(&block) };
                let elements =
                    if layout.is_empty() { Vec::new() } else { moves::read_all(source).into_vec() };
                View { buffer: Arc::new(elements), layout: Layout::blocked(&shape, &block) }
            }
        }
    }

    /// For each position of `indices`, the element of `layout` there, but at that index along
    /// `axis`.
    ///
    /// # Panics
    /// If an index is out of bounds.
    pub fn gather(&self, layout: Layout, axis: usize, indices: &View<&[i64]>) -> crate::Values<i8> {
        match self.form() {
            Form::Plain(plain) => moves::gather(View { buffer: &plain[..], layout }, axis, indices),
            Form::Packed(stored) => {
                moves::gather_from(View { buffer: &stored, layout }, axis, indices)
            }
        }
    }

    /// The matrix at `layout`, packed for a product whose sides have these inner grid axes. If the
    /// matrix is the whole buffer, and packing adds little, it replaces the plain form.
    pub(crate) fn packed(&self, layout: &Layout, lhs: Axis, rhs: Axis, line: usize) -> Arc<Packed> {
        let segments = qtensor_core::segments(lhs, rhs);
        let form = self.form();
        if let Form::Packed(stored) = &form
            && stored.layout == *layout
            && stored.matrix.cuts().line == line
            && stored.matrix.cuts().segments.iter().map(|it| it.rows.clone()).eq(segments.clone())
        {
            return stored.matrix.clone();
        }
        let matrix = Arc::new(Packed::new(
            &self.plain(layout).map(|codes| &codes[..]),
            Cuts::new(segments, line),
        ));
        if let Form::Plain(plain) = form
            && plain.len() == layout.len()
            && (layout.is_dense() || layout.swapped(0, 1).is_dense())
            && matrix.bytes() <= plain.len() + plain.len() / 4
        {
            let stored = Stored { matrix: matrix.clone(), layout: layout.clone() };
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Form::Packed(stored);
        }
        matrix
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes)", self.bytes())
    }
}

/// The same grid, with its zero points in plain memory.
pub fn plain_grid<F>(grid: Grid<Buffer, F>) -> Grid<Arc<Vec<i8>>, F> {
    let plain = |zero_points: Buffer| match zero_points.form() {
        Form::Plain(plain) => plain,
        Form::Packed(_) => unreachable!("only codes are multiplied"),
    };
    Grid { scales: grid.scales, zero_points: grid.zero_points.map(plain), layout: grid.layout }
}

/// The same tensor, with its codes and zero points in plain memory.
pub fn plain<F>(tensor: Int8<&Buffer, F>) -> Int8<Arc<Vec<i8>>, F> {
    let Int8 { codes, grid: Grid { scales, zero_points, layout } } = tensor;
    let grid = plain_grid(Grid { scales, zero_points: zero_points.cloned(), layout });
    Int8 { codes: codes.buffer.plain(&codes.layout), grid }
}
