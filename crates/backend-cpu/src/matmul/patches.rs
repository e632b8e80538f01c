//! A convolution's patches as the rows of an integer product, read straight from the image.

use bytemuck::cast_slice_mut;
use qtensor_core::{Int8, Layout, collapse};

use super::packed::{DEPTH, Segment};
use super::rows::{Piece, Rows};

/// The axes that make up the rows. The others make up the inner axis.
const ROW_AXES: usize = 3;
/// Short runs are copied in chunks of this size. What spills over is overwritten by the next run.
const CHUNK: usize = 32;

pub struct Patches<'a> {
    tensor: &'a Int8<&'a [i8], &'a [f32]>,
    /// Each run of neighbouring codes: its place in the padded row, its distance from the patch's
    /// first slot, and its length.
    runs: Vec<(usize, isize, usize)>,
}

impl<'a> Patches<'a> {
    pub fn new(tensor: &'a Int8<&'a [i8], &'a [f32]>, segments: &[Segment]) -> Self {
        let mut patch = Layout { axes: tensor.codes.layout.axes[ROW_AXES..].into(), offset: 0 };
        collapse(&mut [&mut patch]);
        let len = if patch.inner().is_dense() { patch.inner().len } else { 1 };
        let mut runs = Vec::new();
        for Segment { rows, groups } in segments {
            let mut k = rows.start;
            while k < rows.end {
                let end = rows.end.min((k / len + 1) * len);
                runs.push((groups.start * DEPTH + k - rows.start, patch.slot(k) as isize, end - k));
                k = end;
            }
        }
        Self { tensor, runs }
    }

    /// Adds patch number `source` as row number `row`.
    #[inline(always)]
    pub fn add_to(&self, rows: &mut Rows, row: usize, source: usize, segments: usize) {
        let Int8 { codes, grid } = self.tensor;
        let first = codes.layout.leading_slot(ROW_AXES, source);
        let bytes: &mut [i8] = cast_slice_mut(&mut rows.words[row * rows.height..]);
        for &(place, distance, len) in &self.runs {
            let (from, to) =
                (&codes.buffer[first.wrapping_add_signed(distance)..], &mut bytes[place..]);
            let (from_chunks, to_chunks, count) =
                (from.as_chunks::<CHUNK>().0, to.as_chunks_mut::<CHUNK>().0, len.div_ceil(CHUNK));
            if count <= from_chunks.len().min(to_chunks.len()) {
                for (to, from) in to_chunks.iter_mut().zip(&from_chunks[..count]) {
                    let mut chunk = *from;
                    (0..CHUNK).for_each(|byte| chunk[byte] ^= i8::MIN);
                    *to = chunk;
                }
            } else {
                to.iter_mut().zip(&from[..len]).for_each(|(to, from)| *to = from ^ i8::MIN);
            }
        }
        let piece = Piece::of_codes(grid, grid.layout.leading_slot(ROW_AXES, source));
        rows.pieces.extend(std::iter::repeat_n(piece, segments));
    }
}
