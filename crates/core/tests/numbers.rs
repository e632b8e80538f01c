//! Worked cases for the number rules, the schemes and the plain reference.

use qtensor_core::{
    Binary, Expr, Extent, Grid, Int8, Layout, Lhs, Mode, Operand, Params, Part, Ranges, Scheme,
    SchemeError, Unary, View, outliers, reference,
};

fn covering(mode: Mode, values: &[f32]) -> (f32, i8) {
    let params = Params::covering(mode, Extent::of(values.iter().copied()));
    (params.scale, params.zero_point)
}

#[test]
fn ranges_give_their_parameters() {
    assert_eq!(covering(Mode::Affine, &[102.0, 510.0]), (2.0, -128));
    assert_eq!(covering(Mode::Affine, &[-5.25, 122.25]), (0.5, -118));
    assert_eq!(covering(Mode::Affine, &[-255.0, -1.0]), (1.0, 127));
    assert_eq!(covering(Mode::Affine, &[f32::MIN, f32::MAX]), (f32::MAX / 127.5, 0));
    assert_eq!(covering(Mode::Symmetric, &[-254.0, 3.0]), (2.0, 0));
    assert_eq!(covering(Mode::SymmetricFull, &[-3.0, 255.0]), (2.0, 0));
    assert_eq!(covering(Mode::Symmetric, &[1e-44]), (f32::MIN_POSITIVE, 0));
    assert_eq!(covering(Mode::Affine, &[0.0, -0.0]), (1.0, -128));
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert!(covering(Mode::Affine, &[1.0, bad, -2.0]).0.is_nan());
    }
}

#[test]
fn codes_round_to_even_and_saturate() {
    let params = Params::new(Mode::Affine, 0.25, 3).unwrap();
    let input = [-0.625, -0.375, 0.125, 0.375, f32::NAN, 1e30, f32::NEG_INFINITY];
    assert_eq!(input.map(|x| params.quantize(Mode::Affine, x)), [1, 1, 3, 5, 3, 127, -128]);
    assert_eq!(params.dequantize(-128), -32.75);
    assert_eq!(
        Params::new(Mode::Symmetric, 1.0, 0).unwrap().quantize(Mode::Symmetric, -500.0),
        -127
    );
}

#[test]
fn given_parameters_are_checked() {
    assert!(
        [0.0, -1.0, 1e-40, f32::INFINITY, f32::NAN].iter().all(|&scale| Params::new(
            Mode::Affine,
            scale,
            0
        )
        .is_err())
    );
    assert_eq!(Params::new(Mode::Symmetric, 1.0, 2), Err(SchemeError::ZeroPoint(2)));
    assert_eq!(
        Params::for_range(Mode::Affine, 510.0, 510.0),
        Ok(Params { scale: 2.0, zero_point: -128 })
    );
    for (min, max) in [(1.0, 0.0), (f32::NEG_INFINITY, 0.0), (0.0, f32::INFINITY)] {
        assert!(Params::for_range(Mode::Affine, min, max).is_err());
    }
}

#[test]
fn schemes_name_block_shapes_and_back() {
    for (scheme, block, text) in [
        (Scheme::affine(), [4, 6, 8], "int8 affine per tensor"),
        (Scheme::symmetric().per_channel(1), [4, 1, 8], "int8 symmetric per channel on axis 1"),
        (Scheme::affine().per_block(2, 3), [1, 1, 3], "int8 affine in blocks of 3 on axis 2"),
        (Scheme::affine().per_box([4, 2, 8]), [4, 2, 8], "int8 affine in blocks of [4, 2, 8]"),
    ] {
        assert_eq!(scheme.block_shape(&[4, 6, 8]).unwrap()[..], block);
        assert_eq!(
            (Scheme::describing(scheme.mode, &[4, 6, 8], &block), scheme.to_string()),
            (scheme, text.into())
        );
    }
    assert_eq!(Scheme::affine().per_block(-2, 99).block_shape(&[4, 6, 0]).unwrap()[..], [1, 6, 1]);
    for scheme in [
        Scheme::affine().per_channel(-3),
        Scheme::affine().per_block(0, 0),
        Scheme::affine().per_box([1]),
    ] {
        assert!(scheme.block_shape(&[4, 6]).is_err());
    }
}

#[test]
fn functions_at_worked_points() {
    use Binary::*;
    use Unary::*;
    let exact = [
        (Neg, 2.5),
        (Abs, 2.5),
        (Sign, -1.0),
        (Square, 6.25),
        (Cube, -15.625),
        (Recip, -0.4),
        (Round, -2.0),
        (Floor, -3.0),
        (Relu, 0.0),
    ];
    assert!(exact.iter().all(|&(op, expected)| Expr::Unary(op, -2.5).value() == expected));
    assert_eq!(Sign.apply(0.0), 0.0);
    assert!(
        (Gelu.apply(-2.0) + 0.045_500_26).abs() < 1e-7
            && (Sigmoid.apply(2.0) - 0.880_797_1).abs() < 1e-7
    );
    for (op, expected) in [
        (Add, [5.0, 6.0, 7.0]),
        (Sub, [-1.0, 0.0, 1.0]),
        (Mul, [6.0, 9.0, 12.0]),
        (Div, [2.0 / 3.0, 1.0, 4.0 / 3.0]),
        (Pow, [8.0, 27.0, 64.0]),
        (AtLeast, [3.0, 3.0, 4.0]),
        (AtMost, [2.0, 3.0, 3.0]),
        (Equal, [0.0, 1.0, 0.0]),
        (NotEqual, [1.0, 0.0, 1.0]),
        (Lower, [1.0, 0.0, 0.0]),
        (LowerEqual, [1.0, 1.0, 0.0]),
        (Greater, [0.0, 0.0, 1.0]),
        (GreaterEqual, [0.0, 1.0, 1.0]),
    ] {
        assert_eq!([2.0, 3.0, 4.0].map(|x| Expr::Binary(op, x, 3.0).value()), expected, "{op:?}");
    }
    assert_eq!([-2.0, 0.5, 2.0].map(|x| Expr::Clamp(x, -1.0, 1.0).value()), [-1.0, 0.5, 1.0]);
    assert_eq!(Expr::Binary(Add, 1, 2).operands().collect::<Vec<_>>(), [&1, &2]);
}

#[test]
fn outliers_lie_above_four_times_the_rms() {
    assert_eq!(
        [1.0, 255.0, 256.0, 0.0].map(outliers::level_size),
        [1.0 / 128.0, 1.0, 2.0, f32::MIN_POSITIVE]
    );
    assert_eq!(
        [399, 400, 420].map(|squares| outliers::limit(0.5, squares, 16)),
        [10.0, 10.5, 10.5]
    );
    // The levels are 2 apart, the limit is 84, and the rest spans 63.75: a scale of a quarter.
    let mut row = [0.0; 256];
    row[..4].copy_from_slice(&[-320.1, 63.75, 1.1, 0.0]);
    assert_eq!(outliers::round_row(&row)[..4], [-320.1, 63.75, 1.0, 0.0]);
    row[3] = 84.0;
    assert!(outliers::round_row(&row)[1] != 63.75, "a value at the limit widens the range");
    (row[3], row[4]) = (84.0, -7.0);
    assert!(outliers::round_row(&row)[3] != 84.0, "and is rounded");
    assert!(outliers::round_row(&[1.0, f32::INFINITY]).iter().all(|x| x.is_nan()));
}

fn view<'a, T>(buffer: &'a [T], shape: &[usize]) -> View<&'a [T]> {
    View { buffer, layout: Layout::contiguous(shape) }
}

#[test]
fn the_reference_on_worked_cases() {
    let input = Operand::Float(view(&[2.0, 510.0, -255.0, 0.0], &[2, 2]));
    let q = reference::quantize(
        Expr::Read(input.clone()),
        Mode::Affine,
        Ranges::Fresh(Layout::blocked(&[2, 2], &[1, 2])),
    );
    assert_eq!(
        (&q.codes.buffer[..], &q.grid.scales[..]),
        (&[-127, 127, -128, 127][..], &[2.0, 1.0][..])
    );
    let q = Operand::Int8(q.map(Vec::as_slice, Vec::as_slice));
    let mut sum = Expr::Binary(Binary::Add, q, Operand::Float(view(&[1.0, 10.0], &[1, 2])));
    assert_eq!(reference::evaluate(sum.clone(), &[2, 2]), [3.0, 520.0, -254.0, 10.0]);
    let mut output = Layout::shared(&[1, 2, 2]);
    sum.align(&mut output);
    assert_eq!(
        (reference::evaluate(sum, &output.shape()), output.rank()),
        (vec![3.0, 520.0, -254.0, 10.0], 2)
    );

    let target = Layout::strided(&[2], [2], 1);
    assert_eq!(
        reference::assemble(4, &[Part { source: view(&[7, 8], &[2]), target }]),
        [0, 7, 0, 8]
    );
    assert_eq!(
        reference::gather(&view(&[1, 2, 3, 4, 5, 6], &[2, 3]), 1, &view(&[2, 0], &[2, 1])),
        [3, 4]
    );

    let grid = Grid { scales: &[0.5][..], zero_points: None, layout: Layout::shared(&[2, 2, 3]) };
    let rhs = Int8 { codes: view(&[2, 4, 6, 8, 10, 12, 0, 0, 2, 2, 0, 0], &[2, 2, 3]), grid };
    let lhs = Lhs {
        operand: Operand::Float(view(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], &[2, 2, 2])),
        rounding: qtensor_core::Rounding::None,
    };
    let expected = [9.5, 12.0, 15.0, 19.5, 26.0, 33.0, 6.5, 0.0, 5.0, 8.5, 0.0, 7.0];
    assert_eq!(reference::matmul(lhs, rhs, Some(&[0.5, 0.0, 0.0]), &[2, 2, 3]), expected);
}

#[test]
fn narrow_modes_span_their_bits() {
    use qtensor_core::Bits;
    assert_eq!(
        [Bits::Four, Bits::Five, Bits::Six, Bits::Seven].map(|it| Mode::Narrow(it).max_code()),
        [7, 15, 31, 63]
    );
}

#[test]
fn nan_spoils_a_whole_row_in_a_fixed_range() {
    let rounding = qtensor_core::Rounding::Fixed(Params { scale: 1.0, zero_point: 0 });
    assert!(rounding.apply(&[1.0, f32::NAN]).iter().all(|x| x.is_nan()));
}
