//! The element-wise ops that follow a convolution: batch norm, a residual sum and ReLU.
#![allow(unsafe_code)]

use crate::isa::dispatch;
use crate::output::build_in_pieces;
use crate::simd::vectors;
use crate::{Isa, Values};

/// `(x - center) * factor + shift`, with one of each for every channel.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Affine<'a> {
    pub center: &'a [f32],
    pub factor: &'a [f32],
    pub shift: &'a [f32],
}

impl Affine<'_> {
    /// The bias of a layer that has taken the factors into its weights.
    pub(crate) fn bias(self, bias: Option<&[f32]>) -> Vec<f32> {
        let Self { center, factor, shift } = self;
        let value =
            |at: usize| (bias.map_or(0.0, |all| all[at]) - center[at]) * factor[at] + shift[at];
        (0..center.len()).map(value).collect()
    }
}

/// `affine(x) + residual`, perhaps rectified.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// The batch norm.
    pub affine: Option<Affine<'a>>,
    /// It lies as the result does.
    pub residual: Option<&'a [f32]>,
    /// Whether negative results become 0.
    pub is_rectified: bool,
}

impl Finish<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.affine.is_none() && self.residual.is_none() && !self.is_rectified
    }

    /// The least result.
    #[inline(always)]
    pub(crate) fn floor(&self) -> f32 {
        if self.is_rectified { 0.0 } else { f32::NEG_INFINITY }
    }

    /// The formula on `values`, in which the channels take turns, each with `run` neighbours.
    pub fn apply(self, values: &[f32], channels: usize, run: usize) -> Values<f32> {
        let (isa, line) = (Isa::current(), if run == 1 { channels } else { run });
        assert!(line > 0 && values.len().is_multiple_of(line));
        // SAFETY: a piece is whole lines, and each is filled.
        unsafe {
            build_in_pieces(values.len(), line, move |piece, mut dest| {
                dispatch!(isa, |s| for start in piece.clone().step_by(line) {
                    let (values, residual) =
                        (&values[start..][..line], self.residual.map(|all| &all[start..][..line]));
                    let mut dest = dest.part(start - piece.start..start - piece.start + line);
                    let (floor, channel) = (s.splat(self.floor()), start / line % channels);
                    macro_rules! fill {
                        (|$x:ident, $lanes:ident| $normed:expr) => {
                            vectors!(line, |$lanes| {
                                let $x = s.load(&values[$lanes()]);
                                let mut y = $normed;
                                if let Some(residual) = residual {
                                    y = s.add(y, s.load(&residual[$lanes()]));
                                }
                                s.store(dest.part($lanes()), s.max(floor, y));
                            })
                        };
                    }
                    match self.affine.map(|it| [it.center, it.factor, it.shift]) {
                        None => fill!(|x, lanes| x),
                        Some(lists) if run == 1 => {
                            let [center, factor, shift] = lists.map(|list| &list[..line]);
                            fill!(|x, lanes| s.mul_add(
                                s.sub(x, s.load(&center[lanes()])),
                                s.load(&factor[lanes()]),
                                s.load(&shift[lanes()])
                            ));
                        }
                        Some(lists) => {
                            let [center, factor, shift] = lists.map(|list| list[channel]);
                            fill!(|x, lanes| s.mul_add(
                                s.sub(x, s.splat(center)),
                                s.splat(factor),
                                s.splat(shift)
                            ));
                        }
                    }
                });
            })
        }
    }
}
