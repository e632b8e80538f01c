//! The rounding of a layer's input, on vectors: the rule of `qtensor_core::outliers`.

use std::ops::Range;

use qtensor_core::{Extent, Mode, Params, Rounding, outliers};

use super::float::FloatRows;
use crate::convert::Extents;
use crate::simd::{Cache, LANES, Reduce, Simd};

/// The values whose bytes fill one vector.
pub const CHUNK: usize = 4 * LANES;

/// The unsigned byte of the value 0.
#[inline(always)]
pub fn zero_byte(params: Params) -> u8 {
    (params.zero_point ^ i8::MIN).cast_unsigned()
}

/// Calls `work` with the start and the vectors of each chunk. The last is padded with zeros.
#[inline(always)]
fn each_chunk<S: Simd>(s: S, values: &[f32], mut work: impl FnMut(usize, [S::F; 4])) {
    let (chunks, rest) = values.as_chunks::<CHUNK>();
    for (index, chunk) in chunks.iter().enumerate() {
        work(index * CHUNK, bytemuck::cast(*chunk));
    }
    if !rest.is_empty() {
        let mut vectors = [s.splat(0.0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = s.load(&rest[rest.len().min(index * LANES)..]);
        }
        work(chunks.len() * CHUNK, vectors);
    }
}

/// Values that are millions of steps from 0 get any byte.
#[inline(always)]
fn round_chunk<S: Simd>(s: S, values: [S::F; 4], params: Params, bytes: &mut [u8]) {
    let mut codes = [s.splat_i(zero_byte(params).into()); 4];
    for (code, x) in codes.iter_mut().zip(values) {
        *code = s.add_i(*code, s.round(s.div(x, s.splat(params.scale))));
    }
    bytes[..CHUNK].copy_from_slice(&s.saturate(codes));
}

/// Writes the bytes of `values`, and anything up to the end of their last chunk.
#[inline(always)]
pub fn saturating<S: Simd>(s: S, values: &[f32], params: Params, bytes: &mut [u8]) {
    let reach = 256.0 * params.scale;
    each_chunk(
        s,
        values,
        #[inline(always)]
        |start, mut chunk| {
            for x in &mut chunk {
                *x = s.max(s.min(*x, s.splat(reach)), s.splat(-reach));
            }
            round_chunk(s, chunk, params, &mut bytes[start..]);
        },
    );
}

/// As [`saturating`], but the values above `limit` in size get any byte, and their places are
/// returned. The divisions leave time to fetch as many values from `next` on.
#[inline(always)]
pub fn but_outliers<'a, S: Simd>(
    s: S,
    values: &[f32],
    params: Params,
    limit: f32,
    next: *const f32,
    bytes: &mut [u8],
    places: &'a mut Vec<u32>,
) -> &'a [u32] {
    places.resize(places.len().max(values.len() + 2), 0);
    let (places, mut count) = (&mut places[..], 0);
    each_chunk(
        s,
        values,
        #[inline(always)]
        |start, chunk| {
            round_chunk(s, chunk, params, &mut bytes[start..]);
            let mut marks = 0;
            for (index, x) in chunk.into_iter().enumerate() {
                s.prefetch(Cache::First, next.wrapping_add(start + index * LANES).cast());
                marks |= u64::from(s.greater_bits(s.abs(x), s.splat(limit))) << (index * LANES);
            }
            // Two are always written and perhaps not kept, which saves a branch that the processor
            // could not predict.
            let mut end = count;
            count += marks.count_ones() as usize;
            loop {
                for place in &mut places[end..end + 2] {
                    *place = start as u32 + marks.trailing_zeros();
                    marks &= marks.wrapping_sub(1);
                }
                end += 2;
                if marks == 0 {
                    break;
                }
            }
        },
    );
    &places[..count]
}

/// How each of up to 16 rows is rounded.
pub struct Fitted {
    /// The magnitude above which a value is an outlier.
    pub limits: [f32; LANES],
    scales: [f32; LANES],
    zero_points: [i8; LANES],
}

impl Fitted {
    #[inline(always)]
    pub fn params(&self, lane: usize) -> Params {
        Params { scale: self.scales[lane], zero_point: self.zero_points[lane] }
    }
}

#[inline(always)]
pub fn fit<S: Simd>(s: S, floats: FloatRows<'_>, rows: Range<usize>, rule: Rounding) -> Fitted {
    let mut extents = Extents::new(s);
    for (lane, row) in rows.clone().enumerate() {
        extents.measure(s, lane, floats.row(row));
    }
    let (lows, highs) = extents.totals(s);
    let mut magnitudes = [0.0; LANES];
    for lane in 0..LANES {
        magnitudes[lane] = Extent { low: lows[lane], high: highs[lane] }.magnitude();
    }
    if let Rounding::Fixed(Params { scale, zero_point }) = rule {
        let scales = magnitudes.map(|it| if it.is_nan() { f32::NAN } else { scale });
        return Fitted { limits: [f32::INFINITY; LANES], scales, zero_points: [zero_point; LANES] };
    }

    let mut limits = limits(s, floats, rows.clone(), magnitudes);
    for (lane, row) in rows.enumerate() {
        extents.measure_within(s, lane, floats.row(row), limits[lane]);
    }
    let (lows, highs) = extents.totals(s);
    let (mut scales, mut zero_points) = ([0.0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let params = Params::covering(Mode::Affine, Extent { low: lows[lane], high: highs[lane] });
        let is_finite = magnitudes[lane].is_finite();
        limits[lane] = if is_finite { limits[lane] } else { f32::INFINITY };
        (scales[lane], zero_points[lane]) =
            (if is_finite { params.scale } else { f32::NAN }, params.zero_point);
    }
    Fitted { limits, scales, zero_points }
}

#[inline(always)]
fn limits<S: Simd>(
    s: S,
    floats: FloatRows<'_>,
    rows: Range<usize>,
    magnitudes: [f32; LANES],
) -> [f32; LANES] {
    /// Floats near this one are whole numbers apart, so adding it rounds.
    const SHIFT: f32 = (3 << 22) as f32;
    /// This many squares of at most 2^16 cannot overflow.
    const STRETCH: usize = 1 << 14;
    let (mut sizes, mut per_level) = ([0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        sizes[lane] = outliers::level_size(magnitudes[lane]);
        per_level[lane] = 1.0 / sizes[lane];
    }
    let mut squares = [0; LANES];
    for start in (0..floats.depth).step_by(STRETCH) {
        let mut sums = [s.splat_i(0); LANES];
        for (lane, row) in rows.clone().enumerate() {
            let (mut sum, per_level) = (s.splat_i(0), s.splat(per_level[lane]));
            each_chunk(
                s,
                &floats.row(row)[start..floats.depth.min(start + STRETCH)],
                #[inline(always)]
                |_, chunk| {
                    // Four such squares are exact in f32.
                    let mut part = s.splat(0.0);
                    for x in chunk {
                        let level = s.sub(s.mul_add(x, per_level, s.splat(SHIFT)), s.splat(SHIFT));
                        part = s.mul_add(level, level, part);
                    }
                    sum = s.add_i(sum, s.round(part));
                },
            );
            sums[lane] = sum;
        }
        let sums: [u32; LANES] = Reduce::IntSum.each(s, &sums);
        (0..LANES).for_each(|lane| squares[lane] += u64::from(sums[lane]));
    }
    let mut limits = [0.0; LANES];
    for lane in 0..LANES {
        limits[lane] = outliers::limit(sizes[lane], squares[lane], floats.depth);
    }
    limits
}
