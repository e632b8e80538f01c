//! The whole suite, on each of our backends. Adding a backend is one line.

mod gpu_limits;

use qtensor::{Cpu, CpuNdArray, Gpu, Isa, Tuning, with_tuning};
use qtensor_conformance::Reference;

qtensor_conformance::main!(
    Target::qtensor::<Reference>("reference"),
    Target::qtensor::<Cpu>("cpu"),
    Target::qtensor::<Cpu>("avx512_vnni").on(Isa::Avx512Vnni),
    Target::qtensor::<Cpu>("avx_vnni").on(Isa::AvxVnni),
    Target::qtensor::<Cpu>("avx2").on(Isa::Avx2),
    Target::qtensor::<Cpu>("neon_i8mm").on(Isa::NeonI8mm),
    Target::qtensor::<Cpu>("neon_dotprod").on(Isa::NeonDotprod),
    Target::qtensor::<Cpu>("neon").on(Isa::Neon),
    Target::qtensor::<Cpu>("portable").on(Isa::Portable),
    Target::qtensor::<CpuNdArray>("ndarray"),
    Target::qtensor::<Gpu>("gpu").with(gpu_limits::cases),
    Target::qtensor::<Gpu>("quotients_up")
        .around(|test| with_tuning(Tuning { nudge: 3, float_dots: false }, test)),
    Target::qtensor::<Gpu>("quotients_down_float_dots")
        .around(|test| with_tuning(Tuning { nudge: -3, float_dots: true }, test)),
);
