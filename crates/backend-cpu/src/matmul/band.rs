//! The part of the padded images that some pixels of a convolution read. A task copies it line by
//! line, so that its tiles never test for an edge.

use std::iter::StepBy;
use std::ops::Range;

use qtensor_core::Window;

use super::patches::Patches;

/// The positions in the padded image that some positions of the result read along an axis.
fn reach(window: Window, axis: usize, results: Range<usize>) -> Range<usize> {
    let stride = window.stride[axis];
    results.start * stride..(results.end - 1) * stride + window.extent(axis)
}

pub struct Band<'a> {
    patches: &'a Patches<'a>,
    /// The pixels of the result, counted through all images.
    pixels: Range<usize>,
    /// The lines of the result that they lie on, counted likewise.
    lines: Range<usize>,
    /// The columns of the padded images that they read.
    columns: Range<usize>,
}

/// One line of a [`Band`].
pub struct BandLine<'a> {
    pub image: usize,
    /// Its place in the band.
    slots: Range<usize>,
    /// The slots of the padding on its left.
    margin: usize,
    /// What follows that. The rest is padding too.
    pub values: &'a [f32],
}

impl<'a> Band<'a> {
    pub fn new(patches: &'a Patches<'a>, pixels: Range<usize>) -> Self {
        let width = patches.result[1];
        let (lines, left) =
            (pixels.start / width..pixels.end.div_ceil(width), pixels.start % width);
        let columns = if lines.len() == 1 { left..left + pixels.len() } else { 0..width };
        Self { patches, pixels, lines, columns: reach(patches.window, 1, columns) }
    }

    fn pitch(&self) -> usize {
        self.columns.len() * self.patches.channels
    }

    /// Each image, with the lines of its result that are needed.
    fn images(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (Range { start, end }, height) = (self.lines.clone(), self.patches.result[0]);
        (start / height..end.div_ceil(height)).map(move |image| {
            (image, start.saturating_sub(image * height)..height.min(end - image * height))
        })
    }

    pub fn len(&self) -> usize {
        self.images()
            .map(|(_, lines)| reach(self.patches.window, 0, lines).len() * self.pitch())
            .sum()
    }

    /// The distance of a tap from the start of its patch.
    pub fn offset(&self, tap: usize) -> usize {
        let (window, channels) = (self.patches.window, self.patches.channels);
        tap / window.kernel[1] * window.dilation[0] * self.pitch()
            + tap % window.kernel[1] * window.dilation[1] * channels
    }

    /// Each line of the result: its image, and the slots at which the patches of its pixels start.
    pub fn patch_starts(&self, mut visit: impl FnMut(usize, StepBy<Range<usize>>)) {
        let Patches { result: [height, width], channels, window, .. } = *self.patches;
        let (step, mut top) = (window.stride[1] * channels, 0);
        for (image, lines) in self.images() {
            for (index, line) in lines.clone().enumerate() {
                let first = (image * height + line) * width;
                let within =
                    self.pixels.start.saturating_sub(first)..width.min(self.pixels.end - first);
                let start = top + index * window.stride[0] * self.pitch() + within.start * step
                    - self.columns.start * channels;
                visit(image, (start..start + within.len() * step).step_by(step));
            }
            top += reach(self.patches.window, 0, lines).len() * self.pitch();
        }
    }

    #[inline(always)]
    pub fn each_line(&self, mut write: impl FnMut(BandLine<'a>)) {
        let Patches { images, size: [height, width], channels, window, .. } = *self.patches;
        let ([top, left], mut start) = (window.padding, 0);
        let inside = self.columns.start.max(left)..self.columns.end.min(left + width);
        for (image, lines) in self.images() {
            for line in reach(self.patches.window, 0, lines) {
                let (mut margin, mut values) = (0, &[][..]);
                if (top..top + height).contains(&line) && !inside.is_empty() {
                    let first = (image * height + line - top) * width + inside.start - left;
                    margin = (inside.start - self.columns.start) * channels;
                    values = &images[first * channels..][..inside.len() * channels];
                }
                write(BandLine { image, slots: start..start + self.pitch(), margin, values });
                start += self.pitch();
            }
        }
    }
}

impl BandLine<'_> {
    /// Fills the line's padding in `band`.
    #[inline(always)]
    pub fn pad<T: Copy>(&self, band: &mut [T], zero: T) {
        let line = &mut band[self.slots.clone()];
        line[..self.margin].fill(zero);
        line[self.margin + self.values.len()..].fill(zero);
    }

    /// The slot of its first value.
    #[inline(always)]
    pub fn start(&self) -> usize {
        self.slots.start + self.margin
    }
}
