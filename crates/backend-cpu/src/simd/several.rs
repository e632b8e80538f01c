//! Several vectors, worked on in step.
//!
//! A function such as `exp` is one long chain, in which each instruction waits for the last. A
//! processor only overlaps such chains well if their instructions come in turns.

use super::{LANES, Simd, vectors};
use crate::output::Dest;

/// The vectors in step, wherever a row has that many left.
const WIDE: usize = 8;

#[derive(Clone, Copy)]
pub struct Several<S, const N: usize>(pub S);

macro_rules! in_step {
    ($($name:ident($($arg:ident: $type:ident),*) -> $result:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(self, $($arg: [S::$type; N]),*) -> [S::$result; N] {
            let mut result = [bytemuck::Zeroable::zeroed(); N];
            for index in 0..N {
                result[index] = self.0.$name($($arg[index]),*);
            }
            result
        }
    )*};
}

impl<S: Simd, const N: usize> Several<S, N> {
    in_step! {
        add(a: F, b: F) -> F;
        sub(a: F, b: F) -> F;
        mul(a: F, b: F) -> F;
        div(a: F, b: F) -> F;
        mul_add(a: F, b: F, c: F) -> F;
        max(a: F, b: F) -> F;
        min(a: F, b: F) -> F;
        abs(a: F) -> F;
        in_order(a: F) -> F;
        keep_if_le(a: F, b: F, value: F) -> F;
        round(a: F) -> I;
        to_float(a: I) -> F;
        add_i(a: I, b: I) -> I;
        sub_i(a: I, b: I) -> I;
        and(a: I, b: I) -> I;
        shift_left(a: I, bits: I) -> I;
        shift_right(a: I, bits: I) -> I;
    }

    #[inline(always)]
    pub fn splat(self, value: f32) -> [S::F; N] {
        [self.0.splat(value); N]
    }

    #[inline(always)]
    pub fn splat_i(self, value: i32) -> [S::I; N] {
        [self.0.splat_i(value); N]
    }
}

/// A function of each lane.
pub trait Function: Copy {
    fn at<S: Simd, const N: usize>(self, s: Several<S, N>, x: [S::F; N]) -> [S::F; N];

    /// Writes all of `dest`.
    #[inline(always)]
    fn map<S: Simd>(self, s: S, values: &[f32], mut dest: Dest<'_, f32>) {
        let (chunks, rest) = values[..dest.len()].as_chunks::<{ WIDE * LANES }>();
        for (index, &chunk) in chunks.iter().enumerate() {
            let results = self.at(Several::<S, WIDE>(s), bytemuck::cast(chunk));
            dest.part(index * chunk.len()..(index + 1) * chunk.len())
                .copy_from(bytemuck::cast_slice(&results));
        }
        let mut dest = dest.part(dest.len() - rest.len()..dest.len());
        vectors!(rest.len(), |lanes| {
            let [result] = self.at(Several(s), [s.load(&rest[lanes()])]);
            s.store(dest.part(lanes()), result);
        });
    }
}
