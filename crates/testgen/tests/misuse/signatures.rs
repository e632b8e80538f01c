use qtensor_testgen::testgen;

#[testgen]
fn not_generic() {}

#[testgen]
fn wrong_bound<B: Clone>() {}

#[testgen]
fn two_backends<A: Backend, B: Backend>() {}

#[testgen]
fn returns<B: Backend>() -> bool {
    true
}

#[testgen]
async fn waits<B: Backend>() {}

#[testgen]
struct NotAFunction;

fn main() {}
