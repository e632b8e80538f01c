//! Moving data loses nothing, and keeps codes wherever the docs say so.

use burn::tensor::Bool;

use super::prelude::*;

#[track_caller]
fn assert_int8<B: QBackend, const D: usize>(pair: Pair<B, D>, is_promised: bool) {
    assert!(pair.ours.is_int8() || !is_promised, "the result is in float");
}

fn is_channel(grain: Grain) -> bool {
    matches!(grain, Grain::Tensor | Grain::FirstAxis | Grain::LastAxis)
}

fn mask<B: Backend, const D: usize>(shape: [usize; D]) -> Tensor<B, D, Bool> {
    indices(shape, 3).equal_elem(0)
}

#[testgen]
fn permute_sixteen_integers<B: QBackend>() {
    let flat =
        QTensor::<B, 1>::int8_affine(std::array::from_fn::<f32, 16, _>(|index| index as f32));
    let cube = flat.clone().reshape([2, 2, 4]);
    let expected = [0, 8, 4, 12, 1, 9, 5, 13, 2, 10, 6, 14, 3, 11, 7, 15];
    for axes in [[2, 1, 0], [-1, 1, 0]] {
        let view = cube.clone().permute(axes);
        view.clone()
            .dequantize()
            .into_data()
            .assert_eq(&TensorData::new(expected.map(|x| x as f32).to_vec(), [4, 2, 2]), true);
        assert_eq!(list::<i32>(view.codes().unwrap()), expected.map(|x| x * 17 - 128));
        assert_eq!(list::<f32>(view.scales().unwrap()), [15.0 / 255.0]);
        assert!(view.shares_codes_with(&flat));
    }
    cube.clone().permute([0, 1, 2]).into_data().assert_eq(&cube.into_data(), true);
}

#[testgen(panics = "[0, 0, 1]")]
fn permute_refuses_a_repeated_axis<B: QBackend>() {
    pair::<B, 3>([2, 2, 4], Mode::Affine, Grain::Tensor).ours.permute([0, 0, 1]);
}

#[testgen(panics = "index: 3, bounds: 0..3")]
fn permute_refuses_a_missing_axis<B: QBackend>() {
    pair::<B, 3>([2, 2, 4], Mode::Affine, Grain::Tensor).ours.permute([3, 0, 1]);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn permute<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([9, 10, 11], mode, grain);
    for axes in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [-1, 0, 1], [2, -2, 0]] {
        assert!(exact!(|q| q.permute(axes)).ours.shares_codes_with(&q.ours));
    }
    assert_int8(exact!(|q| q.transpose()), true);
    assert_int8(exact!(|q| q.swap_dims(0, 2).movedim(0, 1)), true);
}

#[testgen(mode = MODES)]
fn views_of_one_scale_copy_nothing<B: QBackend>(mode: Mode) {
    let q = pair::<B, 3>([4, 6, 8], mode, Grain::Tensor);
    for view in [
        exact!(|q| q.clone()),
        exact!(|q| q.reshape([2, -1, 4])),
        exact!(|q| q.slice(s![1..3, .., 2..8;2])),
        exact!(|q| q.slice(s![1..3]).reshape([1, 12, 8])),
        exact!(|q| q.transpose().reshape([2, 2, 8, 6]).slice(s![1]).squeeze_dim(0)),
        exact!(|q| q.flip([0, 2])),
        exact!(|q| q.slice(s![.., 2]).expand([4, 5, 8])),
        exact!(|q| q.unfold::<4, _>(2, 3, 2).slice(s![0]).squeeze_dim(0)),
    ] {
        assert!(view.ours.shares_codes_with(&q.ours));
        assert_eq!(view.ours.int8_scheme(), Some(Scheme::new(mode)));
    }
    assert!(!exact!(|q| q.transpose().reshape([-1])).ours.shares_codes_with(&q.ours));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn reshape<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([6, 4, 10], mode, grain);
    let is_whole = grain == Grain::Tensor;
    assert_int8(exact!(|q| q.reshape([6, -1])), is_whole || grain == Grain::FirstAxis);
    assert_int8(exact!(|q| q.reshape([3, 8, 10])), is_channel(grain));
    assert_int8(exact!(|q| q.swap_dims(0, 1).reshape([2, 2, 6, 10])), is_channel(grain));
    assert_int8(exact!(|q| q.reshape([-1])), is_whole);
    assert_int8(exact!(|q| q.reshape([16, 15])), is_whole);
    assert_int8(exact!(|q| q.transpose().reshape([5, 3, 16])), is_whole);
    assert_int8(exact!(|q| q.unsqueeze::<5>().unsqueeze_dim::<6>(4).squeeze::<3>()), true);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn flip<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([8, 5, 10], mode, grain);
    assert_int8(exact!(|q| q.flip([0])), true);
    assert_int8(exact!(|q| q.flip([-1])), is_channel(grain));
    assert_int8(exact!(|q| q.transpose().flip([0, 1, 2]).flip([1])), is_channel(grain));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn slice<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 2>([13, 14], mode, grain);
    assert_int8(exact!(|q| q.slice(s![4..13, 8..])), true);
    assert_int8(exact!(|q| q.slice(s![-9..-2, -10..])), true);
    for step in [-5, -4, -2, -1, 1, 2, 3, 4, 8] {
        for (start, end) in [(0, 12), (1, 13), (2, 8), (3, 4), (5, 7), (4, 11)] {
            assert_int8(exact!(|q| q.slice(s![start..end;step, ..])), is_channel(grain));
            assert_int8(exact!(|q| q.slice(s![1.., start..end;step])), is_channel(grain));
        }
    }
    assert_int8(exact!(|q| q.narrow(1, 4, 7)), true);
    for index in 0..3 {
        assert_int8(exact!(|q| q.split(4, 0).remove(index)), true);
        assert_int8(exact!(|q| q.chunk(3, 1).remove(index)), is_channel(grain));
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn select<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([5, 6, 9], mode, grain);
    for axis in 0..3 {
        assert_int8(exact!(|q| q.select(axis, ints([4, 0, 0, 3]))), is_channel(grain));
        assert_int8(
            exact!(|q| q.flip([axis as isize]).transpose().select(axis, ints([2]))),
            is_channel(grain),
        );
    }
}

#[testgen(index = [5, -1], panics = "out of bounds for axis 0 of size 5")]
fn select_checks_indices<B: QBackend>(index: i32) {
    values(&pair::<B, 2>([5, 6], Mode::Affine, Grain::FirstAxis).ours.select(0, ints([1, index])));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn gather<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([5, 6, 9], mode, grain);
    assert_int8(exact!(|q| q.gather(0, indices([7, 6, 9], 5))), grain == Grain::Tensor);
    assert_int8(exact!(|q| q.gather(1, indices([5, 1, 9], 6))), is_channel(grain));
    assert_int8(exact!(|q| q.transpose().gather(2, indices([5, 9, 11], 6))), is_channel(grain));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn repeat_and_expand<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 3>([5, 1, 6], mode, grain);
    assert_int8(exact!(|q| q.expand([2, 5, 3, 6])), true);
    assert_int8(
        exact!(|q| q.expand([5, 4, 6]).reshape([20, 6]).slice(s![3..17;3])),
        grain == Grain::Tensor,
    );
    assert_int8(exact!(|q| q.repeat(&[2, 3, 2])), grain == Grain::Tensor);
    assert_int8(exact!(|q| q.transpose().repeat_dim(1, 3)), grain == Grain::Tensor);
    exact!(|q| q.unfold::<4, _>(0, 2, 2));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn cat<B: QBackend>(mode: Mode, grain: Grain) {
    let a = pair::<B, 2>([8, 12], mode, grain);
    for other in MODES {
        let b = pair_with::<B, 2>([8, 12], other, grain, 4, 2);
        for axis in 0..2 {
            assert_int8(
                exact!(|a, b| Tensor::cat(vec![a.clone(), b, a.narrow(axis, 0, 7)], axis)),
                true,
            );
            exact!(|a, b| Tensor::cat(vec![a.narrow(axis, 1, 3), b.flip([1])], axis));
        }
        assert_int8(exact!(|a, b| Tensor::stack::<3>(vec![a, b], 1)), true);
        assert_int8(exact!(|a, b| Tensor::stack::<3>(vec![a, b], 2)), true);
    }
    for other in GRAINS {
        let b = pair_with::<B, 2>([8, 12], mode, other, 6, 2);
        exact!(|a, b| Tensor::cat(vec![a, b], 1));
    }
    let x = float_pair::<B, 2>([8, 12], 1);
    exact!(|a, x| Tensor::cat(vec![a.clone(), x, a], 0));
}

#[testgen(mode = MODES)]
fn cat_of_a_split_keeps_one_scale<B: QBackend>(mode: Mode) {
    let q = pair::<B, 2>([7, 5], mode, Grain::Tensor);
    let joined = exact!(|q| Tensor::cat(q.split_with_sizes(vec![1, 4, 2], 0), 0));
    assert_eq!(joined.ours.int8_scheme(), Some(Scheme::new(mode)));
}

#[testgen]
fn cat_neither_clips_nor_coarsens<B: QBackend>() {
    let (small, large) =
        (QTensor::<B, 1>::int8_affine([0.25, 1.0]), QTensor::<B, 1>::int8_symmetric([508.0, -4.0]));
    let joined = Tensor::cat(vec![small, large], 0);
    assert_eq!(values(&joined), [64.0 * (1.0 / 255.0), 1.0, 508.0, -4.0]);
}

#[testgen(mode = MODES)]
fn moves_off_block_edges<B: QBackend>(mode: Mode) {
    let q = pair_with::<B, 2>([6, 40], mode, Grain::RowBlocks, 32, 1);
    for moved in [
        exact!(|q| q.transpose()),
        exact!(|q| q.slice(s![.., 5..37])),
        exact!(|q| q.reshape([16, 15])),
    ] {
        assert!(moved.ours.resident_bytes() <= 4 * moved.ours.shape().num_elements());
    }
    let even = exact!(|q| q.slice(s![.., 8..40]));
    assert_eq!(even.ours.int8_scheme(), Some(Scheme::new(mode).per_block(1, 8)));
    assert_eq!(
        exact!(|q| q.reshape([20, 12])).ours.int8_scheme(),
        Some(Scheme::new(mode).per_block(1, 4))
    );
}

#[testgen(mode = MODES, grain = GRAINS)]
fn writes_change_no_clone_or_view<B: QBackend>(mode: Mode, grain: Grain) {
    let (q, patch) =
        (pair::<B, 2>([6, 9], mode, grain), pair_with::<B, 2>([6, 9], Mode::Affine, grain, 2, 5));
    let view = apply!(|q| q.transpose());
    exact!(|q, patch| q.slice_assign(s![1..4, 2..7], patch.slice(s![..3, ..5]) * 1000.0));
    exact!(|q, patch| q.slice_assign(s![1..4, 2..7], patch.slice(s![3.., 4..])));
    exact!(|q| q.slice_fill(s![.., 3], 1e6));
    exact!(|q| q.mask_fill(mask([6, 9]), 0.123));
    exact!(|q, patch| q.mask_where(mask([6, 9]), patch));
    exact!(|q| q);
    exact!(|view| view);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn moves_at_every_rank<B: QBackend>(mode: Mode, grain: Grain) {
    fn check<B: QBackend, const D: usize>(shape: [usize; D], mode: Mode, grain: Grain) {
        let q = pair::<B, D>(shape, mode, grain);
        let q = exact!(|q| q.permute(std::array::from_fn(|axis| (axis + 1) % D)));
        exact!(|q| q.flip([0]).narrow(D - 1, 1, 3));
        exact!(|q| q.select(D - 1, ints([2, 0])));
        exact!(|q| Tensor::cat(vec![q.clone(), q], D / 2).reshape([-1]));
        exact!(|q| q.clone() * q.narrow(0, 0, 1));
    }
    check::<B, 1>([9], mode, grain);
    check::<B, 2>([5, 6], mode, grain);
    check::<B, 3>([5, 2, 6], mode, grain);
    check::<B, 4>([5, 3, 1, 6], mode, grain);
    check::<B, 5>([5, 3, 2, 2, 6], mode, grain);
    check::<B, 6>([5, 3, 2, 3, 2, 5], mode, grain);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn moves_on_empty_tensors<B: QBackend>(mode: Mode, grain: Grain) {
    let (empty, full) = (pair::<B, 2>([0, 4], mode, grain).ours, pair::<B, 2>([3, 4], mode, grain));
    for (moved, shape) in [
        (empty.clone().transpose(), [4, 0]),
        (empty.clone().flip([0, 1]), [0, 4]),
        (empty.clone().reshape([0, 2]), [0, 2]),
        (empty.clone().repeat_dim(1, 2), [0, 8]),
        (empty.clone().select(1, ints([3, 1])), [0, 2]),
        (Tensor::cat(vec![empty.clone(), empty.clone()], 1), [0, 8]),
        (full.ours.clone().slice(s![1..1]), [0, 4]),
        (full.ours.clone().select(0, indices([0], 1)), [0, 4]),
        (empty.clone() + full.ours.clone().slice(s![0]), [0, 4]),
        (empty.clone().exp(), [0, 4]),
    ] {
        assert_eq!((moved.dims(), values(&moved)), (shape, vec![]));
    }
    assert_eq!(values(&Tensor::cat(vec![empty, full.ours], 0)), values(&full.float));
}

#[testgen(mode = MODES, grain = GRAINS)]
fn to_device_keeps_the_bits<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 2>([6, 9], mode, grain);
    let q = apply!(|q| q.transpose());
    assert!(exact!(|q| q.to_device(&Default::default())).ours.shares_codes_with(&q.ours));
    let there = q.ours.to_backend::<qtensor::Cpu>(&Default::default()).unwrap();
    let back = there.to_backend::<B>(&Default::default()).unwrap();
    assert_eq!((values(&there), back.int8_scheme()), (values(&q.float), q.ours.int8_scheme()));
    for read in [Tensor::codes, Tensor::scales, Tensor::zero_points] {
        assert_eq!(read(&back).unwrap(), read(&q.ours).unwrap());
    }
}

#[testgen]
fn select_gives_floats_where_codes_would_take_more_room<B: QBackend>() {
    let q = random::<B, 2>([16, 1], 1).to_int8(&Scheme::symmetric().per_block(0, 8));
    assert_eq!(q.select(0, ints([0, 9, 3])).resident_bytes(), 3 * size_of::<f32>());
}

#[testgen]
fn cat_of_mixed_modes_takes_one_that_holds_all_codes<B: QBackend>() {
    let modes = [Mode::Narrow(qtensor::Bits::Four), Mode::Symmetric];
    let parts = modes.map(|mode| random::<B, 1>([8], 1).to_int8(&Scheme::new(mode)));
    assert_eq!(Tensor::cat(parts.into(), 0).int8_scheme().unwrap().mode, Mode::SymmetricFull);
}

#[testgen]
fn cat_of_single_values_keeps_their_codes<B: QBackend>() {
    let parts = [2.0, -3.0].map(|value| QTensor::<B, 1>::int8_symmetric([value]));
    assert_eq!(list::<i8>(Tensor::cat(parts.into(), 0).codes().unwrap()), [127, -127]);
}

#[testgen]
fn cast_from_f32_keeps_the_codes<B: QBackend>() {
    let q = QTensor::<B, 1>::int8_affine([102.0, 204.0, 510.0]);
    assert!(q.clone().cast(burn::tensor::DType::F64).shares_codes_with(&q));
}

#[testgen]
fn select_keeps_codes_unless_it_needs_more_scales_than_f32_has_room_for<B: QBackend>() {
    let picked = |shape, scheme: Scheme| {
        random::<B, 2>(shape, 1).to_int8(&scheme).select(0, ints([0, 9, 3]))
    };
    assert!(picked([16, 1], Scheme::symmetric().per_channel(0)).is_int8());
    assert!(picked([16, 2], Scheme::symmetric().per_box([8, 2])).is_int8());
    assert!(!picked([16, 2], Scheme::symmetric().per_box([8, 1])).is_int8());
}

#[testgen]
fn cat_keeps_codes_while_their_scales_take_no_more_room<B: QBackend>() {
    let joined = |sizes: [usize; 2], lens: [usize; 2]| {
        let part = |at: usize| {
            random::<B, 1>([lens[at]], at as u64)
                .to_int8(&Scheme::symmetric().per_block(0, sizes[at]))
        };
        Tensor::cat(vec![part(0), part(1)], 0).int8_scheme()
    };
    assert_eq!(joined([2, 4], [8, 8]), Some(Scheme::symmetric().per_block(0, 2)));
    assert_eq!(joined([3, 4], [9, 8]), None);
    assert_eq!(joined([1, 4], [8, 8]), None);
    assert!(joined([1, 1], [8, 8]).is_some());
}
