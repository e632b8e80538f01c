//! Which instruction set runs the kernels.

use std::cell::Cell;
use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512, Simd};
#[cfg(target_arch = "aarch64")]
use crate::simd::{Simd, neon, neon::Neon};

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512 with VNNI: Ice Lake, Zen 4 and later.
    Avx512Vnni,
    /// 256-bit VNNI: Alder Lake, Zen 5 and later.
    AvxVnni,
    /// AVX2 with FMA.
    Avx2,
    /// NEON with i8mm: Apple M2, Graviton 3 and later.
    NeonI8mm,
    /// NEON with dotprod: Apple M1, Graviton 2 and later.
    NeonDotprod,
    /// NEON alone, which every 64-bit Arm CPU has.
    Neon,
    /// Plain Rust, for any CPU.
    Portable,
}

/// An instruction set that was asked for and cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IsaError {
    /// The name is not that of an [`Isa`].
    #[error("unknown instruction set {0:?}: choose one of {names:?}", names = Isa::ALL.map(Isa::name))]
    Unknown(String),
    /// The CPU does not have it.
    #[error("this CPU does not support {0}")]
    Unsupported(Isa),
}

thread_local! {
    static FORCED: Cell<Option<Isa>> = const { Cell::new(None) };
}

static DEFAULT: LazyLock<Result<Isa, IsaError>> =
    LazyLock::new(|| match std::env::var("QTENSOR_ISA").ok().filter(|name| !name.is_empty()) {
        Some(name) => name.parse::<Isa>()?.checked(),
        None => Ok(Isa::ALL.into_iter().find(|isa| isa.is_supported()).unwrap_or(Isa::Portable)),
    });

impl Isa {
    /// Every instruction set, fastest first.
    pub const ALL: [Self; 7] = [
        Self::Avx512Vnni,
        Self::AvxVnni,
        Self::Avx2,
        Self::NeonI8mm,
        Self::NeonDotprod,
        Self::Neon,
        Self::Portable,
    ];

    /// The name that `QTENSOR_ISA` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512Vnni => "avx512-vnni",
            Self::AvxVnni => "avx-vnni",
            Self::Avx2 => "avx2",
            Self::NeonI8mm => "neon-i8mm",
            Self::NeonDotprod => "neon-dotprod",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    /// Whether this CPU can run it.
    pub fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Avx512::new().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Avx2::<true>::new().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Avx2::<false>::new().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Neon::<{ neon::I8MM }>::new().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod => Neon::<{ neon::DOTPROD }>::new().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Neon::<{ neon::PLAIN }>::new().is_some(),
            other => other == Self::Portable,
        }
    }

    fn checked(self) -> Result<Self, IsaError> {
        if self.is_supported() { Ok(self) } else { Err(IsaError::Unsupported(self)) }
    }

    /// What this thread's kernels use: the one that is [forced](Self::force), else the one that
    /// `QTENSOR_ISA` names, else the fastest.
    pub fn try_current() -> Result<Self, IsaError> {
        FORCED.get().map_or_else(|| DEFAULT.clone(), Ok)
    }

    /// [`try_current`](Self::try_current), for callers that cannot return an error.
    ///
    /// # Panics
    /// If `QTENSOR_ISA` names an instruction set that cannot be used.
    pub fn current() -> Self {
        Self::try_current().unwrap_or_else(|error| panic!("QTENSOR_ISA: {error}"))
    }

    /// Runs `work`, with every kernel that this thread calls on this instruction set.
    pub fn force<T>(self, work: impl FnOnce() -> T) -> Result<T, IsaError> {
        struct Restore(Option<Isa>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FORCED.set(self.0);
            }
        }
        let _restore = Restore(FORCED.replace(Some(self.checked()?)));
        Ok(work())
    }
}

impl std::fmt::Display for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl std::str::FromStr for Isa {
    type Err = IsaError;

    fn from_str(name: &str) -> Result<Self, IsaError> {
        let found = Self::ALL.into_iter().find(|isa| isa.name() == name);
        found.ok_or_else(|| IsaError::Unknown(name.into()))
    }
}

/// Runs `$body` with `$simd` bound to the [`Simd`](crate::simd::Simd) of `$isa`, and compiled for
/// it. All that the body calls must be `#[inline(always)]`, or it is compiled for the baseline.
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {{
        use $crate::simd::{self, Simd as _};
        macro_rules! on {
            ($token:expr) => {{
                let $simd = $token.expect("only supported instruction sets are ever chosen");
                $simd.enable(
                    #[inline(always)]
                    || $body,
                )
            }};
        }
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512Vnni => on!(simd::Avx512::new()),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::AvxVnni => on!(simd::Avx2::<true>::new()),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => on!(simd::Avx2::<false>::new()),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonI8mm => on!(simd::neon::Neon::<{ simd::neon::I8MM }>::new()),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonDotprod => on!(simd::neon::Neon::<{ simd::neon::DOTPROD }>::new()),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => on!(simd::neon::Neon::<{ simd::neon::PLAIN }>::new()),
            _ => on!(simd::Portable::new()),
        }
    }};
}
pub(crate) use dispatch;
