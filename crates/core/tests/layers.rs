//! What describes a layer: its window, its input's rounding, and its weight's lists.

use qtensor_core::{
    Activations, Grid, HostInt8, HostKept, Int8, Layout, Lhs, Mode, Operand, Params, Rounding,
    View, Window, reference,
};

#[test]
fn a_window_slides_over_the_padded_image() {
    let window = Window { kernel: [3, 4], stride: [2, 3], padding: [1, 3], dilation: [3, 1] };
    assert_eq!([0, 1].map(|axis| window.extent(axis)), [7, 4]);
    assert_eq!(window.result([10, 11]), Some([3, 5]));
    assert_eq!(window.result([5, 0]), Some([1, 1]));
    assert_eq!(window.result([4, 11]), None);
    assert_eq!(Vec::from_iter(window.taps(0, 0, 5)), [None, Some(2), None]);
    assert_eq!(Vec::from_iter(window.taps(0, 3, 12)), [Some(5), Some(8), Some(11)]);
}

#[test]
fn activations_choose_a_rounding() {
    let in_range = |min, max| Activations::Int8InRange { min, max };
    assert_eq!(Activations::Float.rounding(), Rounding::None);
    assert_eq!(Activations::Int8.rounding(), Rounding::PerRow);
    assert_eq!(
        in_range(-10.0, 500.0).rounding(),
        Rounding::Fixed(Params { scale: 2.0, zero_point: -123 })
    );
    assert_eq!(Activations::Int8.checked(), Ok(Activations::Int8));
    assert!(in_range(1.0, 0.0).checked().is_err());
}

#[test]
fn a_weight_knows_its_grid_and_its_mask() {
    let kept = HostKept { axis: 1, channels: vec![0, 3], values: Vec::new() };
    assert_eq!(kept.mask(5), [0.0, 1.0, 1.0, 0.0, 1.0]);
    let (shape, block) = ([3, 5][..].into(), [1, 4][..].into());
    let weight = HostInt8 {
        mode: Mode::Affine,
        shape,
        block,
        codes: vec![],
        scales: vec![],
        zero_points: vec![],
        kept: None,
    };
    assert_eq!(weight.grid_shape()[..], [3, 2]);
}

#[test]
fn unpermuting_undoes_a_permutation() {
    let layout = Layout::contiguous(&[2, 3, 4]);
    assert_eq!(layout.permuted(&[1, 2, 0]).unpermuted(&[1, 2, 0]), layout);
}

#[test]
fn the_reference_multiplies_under_any_number_of_leading_axes() {
    let (left, right) = ([1, 1, 1, 2, 3], [1, 1, 1, 3, 1]);
    let operand = Operand::Float(View {
        buffer: &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0][..],
        layout: Layout::contiguous(&left),
    });
    let grid = Grid { scales: &[2.0][..], zero_points: None, layout: Layout::shared(&right) };
    let rhs = Int8 {
        codes: View { buffer: &[1, 10, 100][..], layout: Layout::contiguous(&right) },
        grid,
    };
    let product =
        reference::matmul(Lhs { operand, rounding: Rounding::None }, rhs, None, &[1, 1, 1, 2, 1]);
    assert_eq!(product, [642.0, 1308.0]);
}
