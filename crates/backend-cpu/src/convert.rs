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

    /// Makes run number `run` these values.
    #[inline(always)]
    pub fn measure(&mut self, s: S, run: usize, values: &[f32]) {
        let start = [s.splat_i(Extent::ZERO.low.cast_signed()), s.splat_i(Extent::ZERO.high)];
        [self.low[run], self.high[run]] = fold(
            s,
            values,
            #[inline(always)]
            |bits| [bits; 2],
            start,
            #[inline(always)]
            |[low, high], [x, y]| [s.max_u(low, x), s.max_i(high, y)],
        );
    }

    /// Makes run number `run` those of these values that are at most `limit` in size.
    #[inline(always)]
    pub fn measure_within(&mut self, s: S, run: usize, values: &[f32], limit: f32) {
        // Each shift wraps the bits around, so that those of one sign up to the limit come out
        // above all others.
        let past = !limit.to_bits();
        let shifts =
            [s.splat_i((past ^ Extent::ZERO.low).cast_signed()), s.splat_i(past.cast_signed())];
        let [low, high] = fold(
            s,
            values,
            #[inline(always)]
            |bits| [s.add_i(bits, shifts[0]), s.add_i(bits, shifts[1])],
            [shifts[1]; 2],
            #[inline(always)]
            |[low, high], [x, y]| [s.max_u(low, x), s.max_u(high, y)],
        );
        (self.low[run], self.high[run]) = (s.sub_i(low, shifts[0]), s.sub_i(high, shifts[1]));
    }

    /// The lows and the highs.
    #[inline(always)]
    pub fn totals(&self, s: S) -> ([u32; LANES], [i32; LANES]) {
        (Reduce::UnsignedMax.each(s, &self.low), Reduce::IntMax.each(s, &self.high))
    }
}

/// Two maxima over the bits of `values`, and of some zeros.
#[inline(always)]
fn fold<S: Simd>(
    s: S,
    values: &[f32],
    keys: impl Fn(S::I) -> [S::I; 2],
    start: [S::I; 2],
    larger: impl Fn([S::I; 2], [S::I; 2]) -> [S::I; 2],
) -> [S::I; 2] {
    // Several sets of maxima, because each takes longer to finish than to start.
    let mut sets = [start; 4];
    let (chunks, rest) = values.as_chunks::<{ 4 * LANES }>();
    for &chunk in chunks {
        for (set, bits) in sets.iter_mut().zip(cast::<_, [S::I; 4]>(chunk)) {
            *set = larger(*set, keys(bits));
        }
    }
    let mut total = start;
    if !chunks.is_empty() {
        total = larger(larger(sets[0], sets[1]), larger(sets[2], sets[3]));
    }
    vectors!(rest.len(), |lanes| total = larger(total, keys(cast(s.load(&rest[lanes()])))));
    total
}
