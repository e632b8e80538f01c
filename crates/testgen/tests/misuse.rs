//! Each misuse of the macro gives its own error, at the place to change.

#[test]
fn misuse_is_reported_in_place() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
