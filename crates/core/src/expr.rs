//! Element-wise operations, and what each gives on one value.

/// Defines an enum, and the list of its variants.
macro_rules! listed {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "the names are those of the functions")]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

listed! {
    /// A function of one value.
    pub enum Unary {
        Neg, Abs, Sign, Square, Cube, Recip, Sqrt, Round, Floor, Ceil, Trunc, Exp, Log, Log1p, Erf,
        Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Relu, Gelu,
        Sigmoid,
    }
}

impl Unary {
    /// The function's value at `x`.
    #[inline(always)]
    pub fn apply(self, x: f32) -> f32 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Square => x * x,
            Self::Cube => x * x * x,
            Self::Recip => 1.0 / x,
            Self::Sqrt => x.sqrt(),
            Self::Round => x.round_ties_even(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Trunc => x.trunc(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Erf => libm::erff(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => libm::asinhf(x),
            Self::Acosh => libm::acoshf(x),
            Self::Atanh => libm::atanhf(x),
            Self::Relu => Binary::AtLeast.apply(x, 0.0),
            Self::Gelu => 0.5 * x * libm::erfcf(-x * std::f32::consts::FRAC_1_SQRT_2),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        }
    }
}

listed! {
    /// A function of two values. Comparisons give 1 or 0.
    pub enum Binary {
        Add, Sub, Mul, Div, Pow,
        /// The larger value, or NaN if the first is NaN.
        AtLeast,
        /// The smaller value, or NaN if the first is NaN.
        AtMost,
        Equal, NotEqual, Lower, LowerEqual, Greater, GreaterEqual,
    }
}

impl Binary {
    /// The function's value at `x` and `y`.
    #[inline(always)]
    pub fn apply(self, x: f32, y: f32) -> f32 {
        match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Pow => x.powf(y),
            Self::AtLeast if x < y => y,
            Self::AtMost if x > y => y,
            Self::AtLeast | Self::AtMost => x,
            Self::Equal => (x == y).into(),
            Self::NotEqual => (x != y).into(),
            Self::Lower => (x < y).into(),
            Self::LowerEqual => (x <= y).into(),
            Self::Greater => (x > y).into(),
            Self::GreaterEqual => (x >= y).into(),
        }
    }
}

/// One element-wise operation on operands of type `T`. Reading a quantized operand is
/// dequantizing it, and quantizing the read of a float one is quantizing it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expr<T> {
    /// The operand itself.
    Read(T),
    /// A function of the operand.
    Unary(Unary, T),
    /// A function of two operands.
    Binary(Binary, T, T),
    /// The operand, held between a lower and an upper bound.
    Clamp(T, f32, f32),
}

impl<T> Expr<T> {
    /// The same operation on other operands.
    #[inline(always)]
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Expr<U> {
        match self {
            Self::Read(x) => Expr::Read(convert(x)),
            Self::Unary(op, x) => Expr::Unary(op, convert(x)),
            Self::Binary(op, x, y) => Expr::Binary(op, convert(x), convert(y)),
            Self::Clamp(x, min, max) => Expr::Clamp(convert(x), min, max),
        }
    }

    /// The same operation on borrowed operands.
    pub fn as_ref(&self) -> Expr<&T> {
        match self {
            Self::Read(x) => Expr::Read(x),
            Self::Unary(op, x) => Expr::Unary(*op, x),
            Self::Binary(op, x, y) => Expr::Binary(*op, x, y),
            Self::Clamp(x, min, max) => Expr::Clamp(x, *min, *max),
        }
    }

    /// The operands, left to right.
    pub fn operands(&self) -> impl Iterator<Item = &T> + Clone {
        let (first, second) = match self {
            Self::Binary(_, x, y) => (x, Some(y)),
            Self::Read(x) | Self::Unary(_, x) | Self::Clamp(x, ..) => (x, None),
        };
        std::iter::once(first).chain(second)
    }

    /// The operands, left to right.
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (first, second) = match self {
            Self::Binary(_, x, y) => (x, Some(y)),
            Self::Read(x) | Self::Unary(_, x) | Self::Clamp(x, ..) => (x, None),
        };
        std::iter::once(first).chain(second)
    }
}

impl Expr<f32> {
    /// The result for one element.
    #[inline(always)]
    pub fn value(self) -> f32 {
        match self {
            Self::Read(x) => x,
            Self::Unary(op, x) => op.apply(x),
            Self::Binary(op, x, y) => op.apply(x, y),
            Self::Clamp(x, min, max) => Binary::AtLeast.apply(Binary::AtMost.apply(x, max), min),
        }
    }
}
