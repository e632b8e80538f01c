//! A quantized tensor in plain lists, as it goes between devices and files.

use crate::{Dims, Layout, Mode};

/// A quantized tensor in host memory. All three lists are row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct HostInt8 {
    /// How its codes were chosen.
    pub mode: Mode,
    /// The length of each axis.
    pub shape: Dims,
    /// The shape of the boxes that share a scale.
    pub block: Dims,
    /// One for each value.
    pub codes: Vec<i8>,
    /// One for each block.
    pub scales: Vec<f32>,
    /// One for each block if the mode is affine, and else none.
    pub zero_points: Vec<i8>,
    /// Channels that stay in float. Their codes stand for 0.
    pub kept: Option<HostKept>,
}

/// Some channels of a matrix, in f32.
#[derive(Clone, Debug, PartialEq)]
pub struct HostKept {
    /// The axis of the matrix that the channels lie along.
    pub axis: usize,
    /// Their positions along that axis, ascending.
    pub channels: Vec<i32>,
    /// Row-major, with one row for each channel.
    pub values: Vec<f32>,
}

impl HostInt8 {
    /// The layout of its scales and zero points.
    pub fn grid_layout(&self) -> Layout {
        Layout::blocked(&self.shape, &self.block)
    }

    /// The number of blocks along each axis.
    pub fn grid_shape(&self) -> Dims {
        self.grid_layout().per_block(&self.block).shape()
    }
}

impl HostKept {
    /// For each of `len` channels: 0 if it is kept, and else 1.
    pub fn mask(&self, len: usize) -> Vec<f32> {
        let mut mask = vec![1.0; len];
        self.channels.iter().for_each(|&channel| mask[channel as usize] = 0.0);
        mask
    }
}
