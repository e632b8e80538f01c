//! The part of the suite that uses only burn's API, on a backend that is not ours.

/// What burn-flex 0.21 gets wrong by our rules. `docs/testing.md` says why.
const FAILURES: &[&str] = &[
    "burn_cat_and_repeat",
    "burn_data_after_a_move_has_the_same_values::16",
    "burn_data_after_a_move_has_the_same_values::4",
    "burn_extremes_and_sorting",
    "burn_matmul::16",
    "burn_matmul::4",
    "burn_permute::16",
    "burn_permute::4",
    "burn_quantize_divides_and_ties_to_even",
    "burn_quantize_dynamic_keeps_nan_in_its_block",
    "burn_slice_and_select::16",
    "burn_slice_and_select::4",
];

qtensor_conformance::main!(Target::burn::<burn_flex::Flex>("flex").known_failures(FAILURES));
