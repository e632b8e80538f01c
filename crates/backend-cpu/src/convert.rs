//! The number rules on vectors: values to codes, codes to values, and ranges.

use bytemuck::cast;
use qtensor_core::{Extent, Grid, Int8, Mode};

use crate::output::Dest;
use crate::simd::{LANES, Reduce, Simd, vectors};
use crate::tile::{Scratch, Tile};

/// A conversion of one vector under its scales and zero points.
trait Conversion<In, Out>: Copy {
    fn convert<S: Simd>(
        self,
        s: S,
        input: &[In],
        scale: S::F,
        zero_point: S::I,
        dest: Dest<'_, Out>,
    );
}

#[derive(Clone, Copy)]
struct ToValues;

impl Conversion<i8, f32> for ToValues {
    #[inline(always)]
    fn convert<S: Simd>(
        self,
        s: S,
        codes: &[i8],
        scale: S::F,
        zero_point: S::I,
        dest: Dest<'_, f32>,
    ) {
        s.store(dest, values(s, s.load_bytes(codes), scale, zero_point));
    }
}

impl Conversion<f32, i8> for Mode {
    #[inline(always)]
    fn convert<S: Simd>(
        self,
        s: S,
        values: &[f32],
        scale: S::F,
        zero_point: S::I,
        dest: Dest<'_, i8>,
    ) {
        let steps = s.div(s.load(values), scale);
        let steps = s.keep_if_le(steps, steps, steps);
        let offset = s.to_float(zero_point);
        let steps = s.max(steps, s.sub(s.splat(self.min_code().into()), offset));
        let steps = s.min(steps, s.sub(s.splat(self.max_code().into()), offset));
        s.store_bytes(dest, s.add_i(s.round(steps), zero_point));
    }
}

#[inline(always)]
pub fn values<S: Simd>(s: S, codes: S::I, scale: S::F, zero_point: S::I) -> S::F {
    s.mul(s.to_float(s.sub_i(codes, zero_point)), scale)
}

#[inline(always)]
fn convert_tile<S: Simd, In, Out: Copy>(
    s: S,
    conversion: impl Conversion<In, Out>,
    input: &[In],
    grid: &Grid<&[i8], &[f32]>,
    tile: Tile,
    mut dest: Dest<'_, Out>,
) {
    assert!(input.len() == tile.len && dest.len() == tile.len);
    let slots = tile.slots(&grid.layout);
    if slots.axis.run() >= LANES / 2 {
        for (run, slot) in slots.runs() {
            let scale = s.splat(grid.scales[slot]);
            let zero_point = s.splat_i(grid.zero_points.map_or(0, |all| all[slot].into()));
            let (input, mut dest) = (&input[run.clone()], dest.part(run));
            vectors!(input.len(), |lanes| {
                conversion.convert(s, &input[lanes()], scale, zero_point, dest.part(lanes()));
            });
        }
    } else {
        let (mut scales, mut zero_points) = (Scratch::new(), Scratch::new());
        let scales = slots.read(grid.scales, &mut scales);
        let zero_points = grid.zero_points.map(|all| slots.read(all, &mut zero_points));
        vectors!(tile.len, |lanes| {
            let zero_point = match zero_points {
                Some(zero_points) => s.load_bytes(&zero_points[lanes()]),
                None => s.splat_i(0),
            };
            let scale = s.load(&scales[lanes()]);
            conversion.convert(s, &input[lanes()], scale, zero_point, dest.part(lanes()));
        });
    }
}

/// Writes all of `dest`.
#[inline(always)]
pub fn dequantize<S: Simd>(s: S, tensor: &Int8<&[i8], &[f32]>, tile: Tile, dest: Dest<'_, f32>) {
    let mut scratch = Scratch::new();
    let codes = tile.slots(&tensor.codes.layout).read(tensor.codes.buffer, &mut scratch);
    convert_tile(s, ToValues, codes, &tensor.grid, tile, dest);
}

/// Writes all of `dest`.
#[inline(always)]
pub fn quantize<S: Simd>(
    s: S,
    values: &[f32],
    mode: Mode,
    grid: &Grid<&[i8], &[f32]>,
    tile: Tile,
    dest: Dest<'_, i8>,
) {
    convert_tile(s, mode, values, grid, tile, dest);
}

/// The ranges of up to 16 runs of values, which are measured apart and reduced together.
pub struct Extents<S: Simd> {
    low: [S::I; LANES],
    high: [S::I; LANES],
}

impl<S: Simd> Extents<S> {
    #[inline(always)]
    pub fn new(s: S) -> Self {
        Self { low: [s.splat_i(0); LANES], high: [s.splat_i(0); LANES] }
    }

    /// Makes run number `run` the values that `keep` leaves.
    #[inline(always)]
    pub fn measure(&mut self, s: S, run: usize, values: &[f32], keep: impl Fn(S::F) -> S::F) {
        // Two sets of maxima, because each takes longer to finish than to start.
        let mut low = [s.splat_i(Extent::ZERO.low.cast_signed()); 2];
        let mut high = [s.splat_i(Extent::ZERO.high); 2];
        let (pairs, rest) = values.as_chunks::<{ 2 * LANES }>();
        for pair in pairs {
            for half in 0..2 {
                let bits = cast(keep(s.load(&pair[half * LANES..])));
                (low[half], high[half]) = (s.max_u(low[half], bits), s.max_i(high[half], bits));
            }
        }
        vectors!(rest.len(), |lanes| {
            let bits = cast(keep(s.load(&rest[lanes()])));
            (low[0], high[0]) = (s.max_u(low[0], bits), s.max_i(high[0], bits));
        });
        (self.low[run], self.high[run]) = (s.max_u(low[0], low[1]), s.max_i(high[0], high[1]));
    }

    /// The lows and the highs.
    #[inline(always)]
    pub fn totals(&self, s: S) -> ([u32; LANES], [i32; LANES]) {
        (Reduce::UnsignedMax.each(s, &self.low), Reduce::IntMax.each(s, &self.high))
    }
}
