use qtensor_testgen::testgen;

#[testgen]
fn without_values<B: Backend>(size: usize) {}

#[testgen(sizes = [1, 2])]
fn without_argument<B: Backend>() {}

#[testgen(panics = "a", panics = "b")]
fn repeated<B: Backend>() {}

#[testgen(panics)]
fn without_message<B: Backend>() {}

#[testgen(pair = [(1, 2)])]
fn pattern<B: Backend>((a, b): (u8, u8)) {}

fn main() {}
