//! A first look at quantized tensors: `cargo run --example tour -- --backend cpu`.

use burn::tensor::{Distribution, Int, Tensor, s};
use clap::{Parser, ValueEnum};
use qtensor::{Cpu, CpuNdArray, Metrics, Output, QBackend, QTensor, QTensorExt, Result, Scheme};

fn tour<B: QBackend>() -> Result<()> {
    let device = Default::default();
    println!("Kernels: {}", B::kernel_name(&device)?);

    println!("\n== A quantized tensor is burn's own Tensor");
    let q = QTensor::<B, 1>::int8_affine([0., 1., 2., 3., 4., 5.]).reshape([2, 3]);
    println!("{:.2}", q.display());
    println!("codes {}, scales {}, zero points {}", q.codes()?, q.scales()?, q.zero_points()?);

    println!("\n== Any tensor that burn can make, in any scheme");
    let counted = Tensor::<B, 1, Int>::arange(0..12, &device).float().reshape([3, 4]);
    let rows = counted.to_int8(&Scheme::symmetric().per_channel(0));
    println!("one scale a row: {}", rows.scales()?);
    let x = Tensor::<B, 2>::random([64, 256], Distribution::Normal(0.0, 1.0), &device);
    for scheme in
        [Scheme::affine(), Scheme::affine().per_channel(0), Scheme::affine().per_block(-1, 32)]
    {
        let q = x.to_int8(&scheme);
        println!(
            "{scheme}: {} bytes of {}, {}",
            q.resident_bytes(),
            x.resident_bytes(),
            Metrics::between(&x, &q)?
        );
    }

    println!("\n== Moves are exact, and views copy nothing");
    let view = q.clone().permute([-1, 0]).slice(s![..;-1, 1..]);
    println!("{} shares its codes: {}", view.to_data(), view.shares_codes_with(&q));
    let picked = rows.clone().select(0, Tensor::from_data([2, 0], &device));
    println!("selected rows keep their scales: {}", picked.scales()?);
    let joined = Tensor::cat(vec![q.clone(), QTensor::int8_symmetric([[508.0, -4.0, 0.0]; 2])], 0);
    println!("a join neither clips nor coarsens: {}", joined.to_data());

    println!("\n== Arithmetic gives floats, unless you ask for int8");
    println!("{}", (q.clone() * q.clone() + 0.5).exp().clamp_max(100.0).to_data());
    let doubled = q.with_output(Output::Int8)? + q.clone();
    println!("fresh range: {}", doubled.scales()?);
    let saturated = q.with_output(Output::Int8InRange { min: 0.0, max: 5.1 })? * 2.0;
    println!("given range: {}", saturated.to_data());
    println!(
        "largest in each row: {}, at {}",
        rows.clone().max_dim(1).to_data(),
        rows.clone().argmax(1).to_data()
    );

    println!("\n== Products of two quantized tensors run on integers");
    let product = rows.clone().matmul(rows.transpose());
    let exact = counted.clone().matmul(counted.transpose());
    println!(
        "{} is within 1% of the float product: {}",
        product.to_data(),
        product.close_to(&exact, 0.01)
    );

    println!("\n== Bad input is named");
    if let Err(error) = q.try_to_int8(&Scheme::affine().per_channel(2)) {
        println!("{error}");
    }
    Ok(())
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    Cpu,
    Gpu,
    Ndarray,
}

/// A first look at quantized tensors.
#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "cpu")]
    backend: BackendName,
}

fn main() -> Result<()> {
    match Args::parse().backend {
        BackendName::Cpu => tour::<Cpu>(),
        BackendName::Gpu => tour::<qtensor::Gpu>(),
        BackendName::Ndarray => tour::<CpuNdArray>(),
    }
}

#[test]
fn the_tour_runs() -> Result<()> {
    tour::<Cpu>()
}
