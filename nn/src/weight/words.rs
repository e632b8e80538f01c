//! A weight on a device that only burn's ops can reach. Not all have bytes, so codes go in words.

use burn::tensor::{DType, Device, Int, Tensor, TensorData};

use super::{floats, list};
use crate::HostInt8;

const BYTES: usize = size_of::<i32>();

/// Each index along axis 0 is one line.
pub struct Words {
    /// Byte `i` of a line's words holds quarter `i` of its codes, unsigned.
    words: Tensor<2, Int>,
    line_len: usize,
    /// A row for each band of lines, and a column for each block in it.
    scales: Tensor<2>,
    zero_points: Option<Tensor<2>>,
    /// The lines in a band.
    band: usize,
    /// The block of each position in a line, unless there is only one.
    blocks: Option<Tensor<1, Int>>,
}

fn ints<const D: usize>(values: Vec<i32>, shape: [usize; D], device: &Device) -> Tensor<D, Int> {
    Tensor::from_data(TensorData::new(values, shape), (device, DType::I32))
}

impl Words {
    /// `host` is not empty.
    pub fn new(host: &HostInt8, device: &Device) -> Self {
        let (lines, line_len) = (host.shape[0], host.codes.len() / host.shape[0]);
        let width = line_len.div_ceil(BYTES);
        let word = |line: &[i8], at: usize| {
            let byte = |quarter: usize| {
                line.get(quarter * width + at).map_or(0, |code| (code ^ i8::MIN) as u8)
            };
            i32::from_le_bytes(std::array::from_fn(byte))
        };
        let words =
            host.codes.chunks(line_len).flat_map(|line| (0..width).map(move |at| word(line, at)));
        let (layout, bands) = (host.grid_layout(), host.grid_shape()[0]);
        let grid = [bands, host.scales.len() / bands];
        let blocks = || (0..line_len).map(|index| layout.slot(index) as i32).collect();
        let zero_points = host.zero_points.iter().map(|&it| f32::from(it));
        Self {
            words: ints(words.collect(), [lines, width], device),
            line_len,
            scales: floats(host.scales.clone(), grid, device),
            zero_points: (!host.zero_points.is_empty())
                .then(|| floats(zero_points.collect(), grid, device)),
            band: host.block[0],
            blocks: (grid[1] > 1).then(|| ints(blocks(), [line_len], device)),
        }
    }

    pub fn bytes(&self) -> usize {
        let grids = 1 + usize::from(self.zero_points.is_some());
        let blocks = self.blocks.as_ref().map_or(0, |_| self.line_len);
        (self.words.shape().num_elements() + grids * self.scales.shape().num_elements() + blocks)
            * BYTES
    }

    fn codes(&self, words: Tensor<2, Int>) -> Tensor<2, Int> {
        let quarter = |byte: usize| {
            words.clone().bitwise_right_shift_scalar(8 * byte as i32).bitwise_and_scalar(0xff)
        };
        Tensor::cat((0..BYTES).map(quarter).collect(), 1).narrow(1, 0, self.line_len) - 128
    }

    /// The row-major codes, scales and zero points.
    pub fn lists(&self) -> (Vec<i8>, Vec<f32>, Vec<i8>) {
        let zero_points = self.zero_points.as_ref().map_or(Vec::new(), |all| list(all.to_data()));
        (list(self.codes(self.words.clone()).into_data()), list(self.scales.to_data()), zero_points)
    }

    /// The values of all or some of the lines.
    pub fn lines(&self, chosen: Option<Tensor<1, Int>>) -> Tensor<2> {
        let words =
            chosen.iter().fold(self.words.clone(), |all, chosen| all.select(0, chosen.clone()));
        let lines =
            chosen.unwrap_or_else(|| Tensor::arange(0..words.dims()[0] as i64, &words.device()));
        let bands = lines / self.band as i32;
        let spread = |grid: &Tensor<2>| {
            let rows = grid.clone().select(0, bands.clone());
            self.blocks.iter().fold(rows, |rows, blocks| rows.select(1, blocks.clone()))
        };
        let codes = self.codes(words).cast(burn::tensor::FloatDType::F32);
        self.zero_points.iter().fold(codes, |codes, all| codes - spread(all)) * spread(&self.scales)
    }
}
