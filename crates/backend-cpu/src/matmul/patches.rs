//! A convolution's patches as the rows of a product. For an integer one, each task rounds the part of
//! the images that it needs, and the tile reads the patches from there in place.

use std::ops::Range;

use qtensor_core::{Params, Window};

use super::band::Band;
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

    /// How many pixels of the result a task should take, if its band may hold `budget` values.
    pub fn pixels_in(&self, budget: usize) -> usize {
        let Self { channels, window, result: [height, width], .. } = *self;
        let fitting = (budget / (channels * window.stride[0] * window.stride[1])).clamp(6, 2048);
        // Neighbouring bands overlap. With fewer pixels, the overlap would be most of the work.
        let overlap = |axis: usize| (window.extent(axis) - 1) / window.stride[axis];
        fitting.max(if height > 1 { overlap(0) * width } else { overlap(1) })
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
        let (count, inputs) = (pixels.len(), self.channels / self.groups);
        let band = Band::new(self, pixels);
        rows.reset(count, band.len(), cuts);
        let offset = |row: usize| band.offset(row / inputs) + row % inputs;
        rows.offsets.extend(cuts.runs.iter().map(|run| offset(run.rows.start)));
        band.each_line(
            #[inline(always)]
            |line| {
                let params = params[line.image];
                rounding::saturating(s, line.values, params, &mut rows.bytes[line.start()..]);
                line.pad(&mut rows.bytes, rounding::zero_byte(params));
            },
        );
        band.patch_starts(|image, starts| {
            let done = rows.starts.len();
            rows.starts.extend(starts);
            for pieces in rows.pieces.chunks_mut(count) {
                pieces[done..rows.starts.len()].fill(Piece::new(params[image]));
            }
        });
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
}
