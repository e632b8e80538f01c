//! Our side of `benches/run`.

mod cases;
mod serve;
mod training;

fn main() -> anyhow::Result<()> {
    serve::serve(cases::Case::prepare)
}
