//! Random chains of ops, against the same chains on plain floats.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::prelude::*;

/// The seed of the chains. Change it to try others.
const SEED: &str = "QTENSOR_SEED";

/// An op, with numbers that are wrapped to suit whatever shape it meets.
#[derive(Clone, Copy, Debug)]
enum Op {
    Swap(usize, usize),
    Flip(usize),
    Slice { axis: usize, skip: usize, drop: usize, step: isize },
    Reshape(usize, usize),
    Select(usize, usize),
    Gather(usize, usize),
    Repeat(usize),
    Expand(usize),
    CatFlipped(usize),
    CatTail(usize, usize),
    AddFlipped(usize),
    Abs,
}

fn op() -> impl Strategy<Value = Op> {
    let (axis, number) = (0..3usize, 0..12usize);
    let step = prop::sample::select(&[1, 1, 1, 2, 3, 4, -1, -2, -4][..]);
    prop_oneof![
        4 => (axis.clone(), axis.clone()).prop_map(|(a, b)| Op::Swap(a, b)),
        2 => axis.clone().prop_map(Op::Flip),
        5 => (axis.clone(), number.clone(), number.clone(), step).prop_map(|(axis, skip, drop, step)| Op::Slice { axis, skip, drop, step }),
        5 => (number.clone(), number.clone()).prop_map(|(a, b)| Op::Reshape(a, b)),
        2 => (axis.clone(), number.clone()).prop_map(|(a, n)| Op::Select(a, n)),
        1 => (axis.clone(), number.clone()).prop_map(|(a, n)| Op::Gather(a, n)),
        1 => axis.clone().prop_map(Op::Repeat),
        1 => axis.clone().prop_map(Op::Expand),
        2 => axis.clone().prop_map(Op::CatFlipped),
        2 => (axis.clone(), number).prop_map(|(a, n)| Op::CatTail(a, n)),
        1 => prop_oneof![axis.prop_map(Op::AddFlipped), Just(Op::Abs)],
    ]
}

fn nth_divisor(len: usize, nth: usize) -> usize {
    let divisors: Vec<_> = (1..=len).filter(|&it| len.is_multiple_of(it)).collect();
    divisors[nth % divisors.len()]
}

fn run<B: Backend>(x: Tensor<B, 3>, op: Op) -> Tensor<B, 3> {
    let dims = x.dims();
    let with = |axis: usize, len| {
        std::array::from_fn::<_, 3, _>(|it| if it == axis { len } else { dims[it] })
    };
    match op {
        Op::Swap(a, b) => x.swap_dims(a, b),
        Op::Flip(axis) => x.flip([axis as isize]),
        Op::Slice { axis, skip, drop, step } => {
            let start = skip % dims[axis];
            x.slice_dim(axis, s![start..dims[axis] - drop % (dims[axis] - start);step])
        }
        Op::Reshape(a, b) => {
            let len = dims.iter().product();
            let last = nth_divisor(len, a);
            let middle = nth_divisor(len / last, b);
            x.reshape([len / last / middle, middle, last])
        }
        Op::Select(axis, count) => x.select(axis, indices([count % 5 + 1], dims[axis])),
        Op::Gather(axis, count) => x.gather(axis, indices(with(axis, count % 3 + 1), dims[axis])),
        Op::Repeat(axis) => x.repeat_dim(axis, 2),
        Op::Expand(axis) => x.narrow(axis, 0, 1).expand(with(axis, 4)),
        Op::CatFlipped(axis) => {
            Tensor::cat(vec![x.clone(), x.flip([(axis as isize + 1) % 3])], axis)
        }
        Op::CatTail(axis, skip) => {
            Tensor::cat(vec![x.clone().slice_dim(axis, skip % dims[axis]..), x], axis)
        }
        Op::AddFlipped(axis) => x.clone() + x.flip([axis as isize]),
        Op::Abs => x.abs(),
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn chains_of_ops_match_floats<B: QBackend>(mode: Mode, grain: Grain) {
    let seed = std::env::var(SEED).map_or(0, |seed| seed.parse().expect("the seed is a number"));
    let rng_seed = RngSeed::Fixed(seed * 16 + grain as u64 * 2 + u64::from(mode != Mode::Affine));
    let mut runner = TestRunner::new(Config {
        cases: 40,
        rng_seed,
        failure_persistence: None,
        ..Config::default()
    });
    let chains = ([1..9usize, 1..9usize, 1..17usize], 2..9usize, prop::collection::vec(op(), 1..7));
    let outcome = runner.run(&chains, |(shape, size, ops)| {
        let mut q = pair_with::<B, 3>(shape, mode, grain, size, 1);
        for op in ops {
            let was_whole = q.ours.int8_scheme() == Some(Scheme::new(mode));
            q = exact!(|q| run(q, op));
            prop_assert!(
                q.ours.is_int8() || !was_whole || matches!(op, Op::AddFlipped(_) | Op::Abs),
                "{op:?} gave floats"
            );
        }
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!(
            "{failure}\nreplay: {SEED}={seed} cargo test chains_of_ops_match_floats::{mode}::{grain}"
        );
    }
}
