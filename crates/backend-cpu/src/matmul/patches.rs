//! A convolution's patches as the rows of a product. For an integer one, each task rounds the part of
//! the images that it needs, and the tile reads the patches from there in place.

use std::ops::Range;

use qtensor_core::{Params, Window};

use super::cuts::Cuts;
use super::rounding;
use super::rows::{Piece, Rows};
use crate::simd::Simd;

#[derive(Clone, Copy)]
pub struct Patches<'a> {
    /// Dense, with the axes image, row, column and channel.
    pub images: &'a [f32],
    pub size: [usize; 2],
    pub channels: usize,
    pub groups: usize,
    pub window: Window,
    pub result: [usize; 2],
}

impl Patches<'_> {
    /// How many of a patch's values are neighbours in the image.
    pub fn line(&self) -> usize {
        let is_whole = self.groups == 1 && self.window.dilation[1] == 1;
        self.channels / self.groups * if is_whole { self.window.kernel[1] } else { 1 }
    }

    /// Moves `rows` on from the channels of one group to those of the next.
    pub fn next_group(&self, rows: &mut Rows) {
        rows.offsets.iter_mut().for_each(|offset| *offset += self.channels / self.groups);
    }

    /// The positions in the padded image that some positions of the result read along an axis.
    fn reach(&self, axis: usize, results: Range<usize>) -> Range<usize> {
        let stride = self.window.stride[axis];
        results.start * stride..(results.end - 1) * stride + self.window.extent(axis)
    }

    /// Makes `rows` the patches of these pixels of the result, in the first group. `params` says
    /// how each image is rounded.
    #[inline(always)]
    pub fn round<S: Simd>(
        &self,
        s: S,
        pixels: Range<usize>,
        params: &[Params],
        cuts: &Cuts,
        rows: &mut Rows,
    ) {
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
            let inputs = channels / self.groups;
            let (tap, channel) = (run.rows.start / inputs, run.rows.start % inputs);
            tap / kernel[1] * dilation[0] * pitch
                + tap % kernel[1] * dilation[1] * channels
                + channel
        }));
        let mut end = 0;
        for image in images {
            let (start, done) = (end, rows.starts.len());
            for line in self.reach(0, lines_of(image)) {
                self.round_line(
                    s,
                    [image, line],
                    params[image],
                    columns.clone(),
                    &mut rows.bytes[end..],
                );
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
                pieces[done..rows.starts.len()].fill(Piece::new(params[image]));
            }
        }
    }

    /// Makes `floats` the patches of these pixels of the result, in one group.
    pub fn copy(&self, pixels: Range<usize>, group: usize, floats: &mut Vec<f32>) {
        let Self { size: [height, width], result: [rows, columns], channels, window, .. } = *self;
        let inputs = channels / self.groups;
        floats.clear();
        for pixel in pixels {
            let (line, column) = (pixel / columns, pixel % columns);
            for y in window.taps(0, line % rows, height) {
                for x in window.taps(1, column, width) {
                    match y.zip(x).map(|(y, x)| (line / rows * height + y) * width + x) {
                        Some(at) => {
                            floats.extend(&self.images[at * channels + group * inputs..][..inputs])
                        }
                        None => floats.resize(floats.len() + inputs, 0.0),
                    }
                }
            }
        }
    }

    /// Writes some columns of one line of a padded image.
    #[inline(always)]
    fn round_line<S: Simd>(
        &self,
        s: S,
        [image, line]: [usize; 2],
        params: Params,
        columns: Range<usize>,
        bytes: &mut [u8],
    ) {
        let Self { size: [height, width], channels, window, .. } = *self;
        let [top, left] = window.padding;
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
