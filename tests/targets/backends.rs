//! The whole suite, on each of our backends. Adding a backend is one line.

use qtensor::{Cpu, CpuNdArray, Isa};
use qtensor_conformance::Reference;

qtensor_conformance::main!(
    Target::qtensor::<Reference>("reference"),
    Target::qtensor::<Cpu>("cpu"),
    Target::qtensor::<Cpu>("avx512_vnni").on(Isa::Avx512Vnni),
    Target::qtensor::<Cpu>("avx_vnni").on(Isa::AvxVnni),
    Target::qtensor::<Cpu>("avx2").on(Isa::Avx2),
    Target::qtensor::<Cpu>("portable").on(Isa::Portable),
    Target::qtensor::<CpuNdArray>("ndarray"),
);
