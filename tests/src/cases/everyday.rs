//! Making, reading and printing quantized tensors, and what bad input is told.

use burn::tensor::backend::ExecutionError;
use burn::tensor::{DType, Distribution, Int};
use qtensor::{Activations, Output};

use super::prelude::*;

#[testgen(mode = MODES)]
fn tensors_from_data<B: QBackend>(mode: Mode) {
    let (scheme, device) = (Scheme::new(mode), Default::default());
    let top = if mode == Mode::Affine { 255 } else { 127 };
    let expected = [0.0, 1.0, 2.0, 3.0, 4.0, top as f32];
    for q in [
        QTensor::<B, 2>::from_data([[0, 1, 2], [3, 4, top]], &scheme, &device).unwrap(),
        QTensor::from_data([[0.0f64, 1.0, 2.0], [3.0, 4.0, top.into()]], &scheme, &device).unwrap(),
        QTensor::from_flat(expected.to_vec(), [2, 3], &scheme, &device).unwrap(),
    ] {
        assert_eq!(
            (q.dims(), q.shape().num_elements(), q.dtype(), q.device()),
            ([2, 3], 6, DType::F32, device.clone())
        );
        assert_eq!(q.to_data().to_vec::<f32>().unwrap(), expected);
        assert_eq!(list::<i32>(q.clone().int().into_data()), [0, 1, 2, 3, 4, top]);
        assert_eq!(values(&q.ones_like().to_int8(&scheme)), [1.0; 6]);
        assert_eq!(values(&q.zeros_like().to_int8(&scheme)), [0.0; 6]);
        assert_eq!(values(&q.full_like(-top).to_int8(&scheme)), [-top as f32; 6]);
        assert_eq!(
            q.random_like(Distribution::Default).to_int8(&scheme).int8_scheme(),
            Some(scheme.clone())
        );
    }
    let counted = Tensor::<B, 1, Int>::arange(0..i64::from(top) + 1, &device).float();
    assert_eq!(
        values(&counted.to_int8(&scheme)),
        (0..=top).map(|it| it as f32).collect::<Vec<_>>()
    );
}

#[testgen(mode = MODES, grain = GRAINS)]
fn parts_round_trip_through_an_int_tensor<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 2>([7, 10], mode, grain);
    let q = apply!(|q| q.transpose().slice(s![4.., 4..]));
    let (codes, scheme) = (ints::<B, 2>(q.ours.codes().unwrap()), q.ours.int8_scheme().unwrap());
    let (scales, zero_points) =
        (list(q.ours.scales().unwrap()), list(q.ours.zero_points().unwrap()));
    let ours = QTensor::<B, 2>::from_parts(
        codes.into_data(),
        &scales,
        &zero_points,
        &scheme,
        &Default::default(),
    )
    .unwrap();
    Pair { ours, ..q }.within(0.0, 0.0, "rebuilt");
}

#[testgen]
fn scales_have_the_shape_of_the_grid<B: QBackend>() {
    let q = random::<B, 2>([6, 40], 1).to_int8(&Scheme::affine().per_block(-1, 32));
    assert_eq!(
        (q.scales().unwrap().shape, q.zero_points().unwrap().shape),
        ([6, 2].into(), [6, 2].into())
    );
    // A GPU rounds each buffer up to 16 bytes, which adds 4 to the zero points.
    assert!([0, 4].map(|padding| 240 + 12 * 5 + padding).contains(&q.resident_bytes()));
    assert_eq!(q.to_float().resident_bytes(), 960);
}

#[testgen]
fn display_shows_values_shape_and_scheme<B: QBackend>() {
    let q = QTensor::<B, 2>::from_data(
        [[127.0, 1.0], [-254.0, 2.0]],
        &Scheme::symmetric().per_channel(0),
        &Default::default(),
    )
    .unwrap();
    let text = format!("{:.1}", q.display());
    for part in [
        "[[127.0, 1.0],",
        "[-254.0, 2.0]]",
        "shape:  [2, 2]",
        "int8 symmetric per channel on axis 0",
    ] {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
    assert!(!q.to_float().display().to_string().contains("int8"));
}

#[testgen]
fn close_to_is_relative<B: QBackend>() {
    let is_close = |x: f32, y: f32, relative| {
        floats::<B, 1>([0.0, x], [2]).close_to(&floats([0.0, y], [2]), relative)
    };
    assert!(
        is_close(3.0, 5.0, 0.5)
            && is_close(-5e-20, -3e-20, 0.51)
            && is_close(f32::INFINITY, f32::INFINITY, 0.0)
    );
    assert!(!is_close(3.0, 5.0, 0.49) && !is_close(0.0, 1e-30, 1.0) && !is_close(-1.0, 1.0, 1.9));
    assert!(
        !is_close(f32::NAN, f32::NAN, 9.0)
            && !is_close(f32::INFINITY, 1.0, 9.0)
            && !is_close(1.0, f32::INFINITY, 9.0)
    );
    assert!(!floats::<B, 2>([1.0; 2], [1, 2]).close_to(&floats([1.0; 2], [2, 1]), 9.0));
    assert!(QTensor::<B, 1>::int8_affine([1.0, 0.3]).close_to(&floats([1.0, 0.3], [2]), 0.01));
}

#[testgen]
fn bad_input_gets_a_typed_error<B: QBackend>() {
    let (x, device, affine) = (random::<B, 2>([2, 3], 1), Default::default(), Scheme::affine());
    assert_error(
        QTensor::<B, 2>::from_data([1.0], &affine, &device),
        "shape [1] does not fit a tensor of rank 2",
    );
    assert_error(
        QTensor::<B, 2>::from_flat(vec![1.0; 5], [2, 3], &affine, &device),
        "expected 6 values",
    );
    assert_error(
        QTensor::<B, 1>::from_parts([1, 128], &[1.0], &[], &affine, &device),
        "code 128 is not",
    );
    assert_error(
        QTensor::<B, 1>::from_parts([0.5], &[1.0], &[], &affine, &device),
        "code 0.5 is not",
    );
    assert_error(
        x.try_to_int8(&Scheme::affine().per_channel(2)),
        "axis 2 does not exist in a tensor of rank 2",
    );
    assert_error(x.try_to_int8(&Scheme::affine().per_block(-3, 2)), "axis -3 does not exist");
    assert_error(x.try_to_int8(&Scheme::affine().per_block(0, 0)), "at least 1");
    assert_error(x.try_to_int8(&Scheme::affine().per_box([2])), "block shape [2]");
    assert_error(x.to_int8_with(&affine, &[1.0, 1.0], &[]), "expected 1 scales, but got 2");
    assert_error(x.to_int8_with(&affine, &[1.0], &[0, 0]), "expected 1 zero points, but got 2");
    assert_error(x.to_int8_with(&Scheme::symmetric(), &[1.0], &[3]), "zero point 0, not 3");
    for scale in [0.0, -1.0, 1e-40, f32::NAN, f32::INFINITY] {
        assert_error(x.to_int8_with(&affine, &[scale], &[]), "is not a finite, positive");
    }
    for (min, max) in [(2.0, 1.0), (f32::NEG_INFINITY, 1.0), (0.0, f32::INFINITY), (0.0, f32::NAN)]
    {
        assert_error(x.to_int8_in_range(Mode::Affine, min, max), "not a finite, ascending range");
        assert_error(
            x.to_int8(&affine).with_output(Output::Int8InRange { min, max }),
            "ascending range",
        );
    }
    assert_error(x.codes(), "holds floats");
    assert_error(x.with_activations(Activations::Int8), "holds floats");
}

#[testgen]
fn errors_convert_to_and_from_burns<B: QBackend>() {
    let x = random::<B, 1>([3], 1);
    let as_burn = || -> Result<TensorData, ExecutionError> { Ok(x.codes()?) };
    assert!(as_burn().unwrap_err().to_string().contains("holds floats"));
    let as_ours = || -> qtensor::Result<Vec<i8>> { Ok(x.clone().try_into_data()?.to_vec()?) };
    let error: Box<dyn std::error::Error + Send + Sync> = as_ours().unwrap_err().into();
    assert!(error.to_string().contains("F32"), "{error}");
}

#[testgen]
fn reshape_names_both_shapes<B: QBackend>() {
    let message = crate::harness::panic_message(|| {
        _ = QTensor::<B, 2>::int8_affine([[1.0; 3]; 2]).reshape([4, 2])
    })
    .unwrap();
    assert!(message.contains("[2, 3]") && message.contains("[4, 2]"), "{message}");
}

#[testgen(panics = "shape [2] does not fit a tensor of rank 3")]
fn the_short_constructors_panic_as_clearly<B: QBackend>() {
    QTensor::<B, 3>::int8_symmetric([1.0, 2.0]);
}
