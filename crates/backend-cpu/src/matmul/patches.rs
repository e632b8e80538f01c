//! A convolution's patches as the rows of an integer product. Each task rounds the part of the
//! images that it needs, and the tile reads the patches from there in place.

use std::ops::Range;

use qtensor_core::{Params, Window};

use super::cuts::Cuts;
use super::rounding;
use super::rows::{Piece, Rows};
use crate::simd::Simd;

pub struct Patches<'a> {
    /// Dense, with the axes image, row, column and channel.
    pub images: &'a [f32],
    pub size: [usize; 2],
    pub channels: usize,
    pub window: Window,
    pub result: [usize; 2],
    /// How each image is rounded.
    pub params: &'a [Params],
}

impl Patches<'_> {
    /// How many of a patch's values are neighbours in the image.
    pub fn line(&self) -> usize {
        self.channels * if self.window.dilation[1] == 1 { self.window.kernel[1] } else { 1 }
    }

    /// The positions in the padded image that some positions of the result read along an axis.
    fn reach(&self, axis: usize, results: Range<usize>) -> Range<usize> {
        let stride = self.window.stride[axis];
        results.start * stride..(results.end - 1) * stride + self.window.extent(axis)
    }

    /// Makes `rows` the patches of these pixels of the result.
    #[inline(always)]
    pub fn round<S: Simd>(&self, s: S, pixels: Range<usize>, cuts: &Cuts, rows: &mut Rows) {
        let Self { channels, window: Window { kernel, stride, dilation, .. }, .. } = *self;
        let ([height, width], count) = (self.result, pixels.len());
        let lines = pixels.start / width..pixels.end.div_ceil(width);
        let left = pixels.start % width;
        let columns = self.reach(1, if lines.len() == 1 { left..left + count } else { 0..width });
        let pitch = columns.len() * channels;
        let images = lines.start / height..lines.end.div_ceil(height);
        let lines_of = |image: usize| {
            lines.start.saturating_sub(image * height)..height.min(lines.end - image * height)
        };

        let total: usize = images.clone().map(|image| self.reach(0, lines_of(image)).len()).sum();
        rows.reset(count, total * pitch, cuts);
        rows.offsets.extend(cuts.runs.iter().map(|run| {
            let (tap, channel) = (run.rows.start / channels, run.rows.start % channels);
            tap / kernel[1] * dilation[0] * pitch
                + tap % kernel[1] * dilation[1] * channels
                + channel
        }));
        let mut end = 0;
        for image in images {
            let (start, done) = (end, rows.starts.len());
            for line in self.reach(0, lines_of(image)) {
                self.round_line(s, image, line, columns.clone(), &mut rows.bytes[end..]);
                end += pitch;
            }
            for (index, line) in lines_of(image).enumerate() {
                let first = (image * height + line) * width;
                let within = pixels.start.saturating_sub(first)..width.min(pixels.end - first);
                let start = start + index * stride[0] * pitch;
                rows.starts
                    .extend(within.map(|x| start + (x * stride[1] - columns.start) * channels));
            }
            for pieces in rows.pieces.chunks_mut(count) {
                pieces[done..rows.starts.len()].fill(Piece::new(self.params[image]));
            }
        }
    }

    /// Writes some columns of one line of a padded image.
    #[inline(always)]
    fn round_line<S: Simd>(
        &self,
        s: S,
        image: usize,
        line: usize,
        columns: Range<usize>,
        bytes: &mut [u8],
    ) {
        let Self { size: [height, width], channels, window, .. } = *self;
        let ([top, left], params) = (window.padding, self.params[image]);
        let inside = columns.start.max(left)..columns.end.min(left + width);
        let mut filled = 0..0;
        if (top..top + height).contains(&line) && !inside.is_empty() {
            let first = (image * height + line - top) * width + inside.start - left;
            let values = &self.images[first * channels..][..inside.len() * channels];
            filled.start = (inside.start - columns.start) * channels;
            filled.end = filled.start + values.len();
            rounding::saturating(s, values, params, &mut bytes[filled.start..]);
        }
        bytes[..filled.start].fill(rounding::zero_byte(params));
        bytes[filled.end..columns.len() * channels].fill(rounding::zero_byte(params));
    }
}
