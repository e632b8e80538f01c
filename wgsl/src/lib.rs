//! qtensor's WGSL shaders. A [`Shader`] names one variant, and builds its [`Program`] from the
//! pieces in this folder.

mod template;

use qtensor_core::{Binary, Unary};

use self::template::Builder;
pub use self::template::Program;

/// How an operand is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "these mirror `qtensor_core::Operand`")]
pub enum Kind {
    Scalar,
    Float,
    Int8 { affine: bool },
}

/// An element-wise operation. Its operands are `x`, then `y`, then `z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "these mirror `qtensor_core::Expr`")]
pub enum Operation {
    Read(Kind),
    Unary(Unary, Kind),
    Binary(Binary, Kind, Kind),
    Clamp(Kind),
}

/// Where the values of an element-wise operation go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sink {
    /// To floats.
    Floats,
    /// To one word each, which is 1 where the value is not 0.
    Mask,
    /// Into the extent of their block.
    Extents,
    /// To codes.
    Codes {
        /// Whether the result has zero points.
        affine: bool,
    },
}

/// How a product is computed, and what its left side is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// This many float rows at a time, from 1 to 4.
    FewRows(u32),
    /// Tiles of float dots.
    Floats,
    /// Tiles of integer dots, on rows from [`Shader::RoundRows`].
    Rounded,
    /// Tiles of integer dots, on a quantized tensor.
    Codes {
        /// Whether it has zero points.
        affine: bool,
    },
}

/// One variant of one shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant's file documents its options")]
pub enum Shader {
    /// `clear.wgsl`
    Clear,
    /// `copy.wgsl`, on elements of which `per_word` fit in a word.
    Copy { per_word: u32, scattered: bool, gathered: bool },
    /// `elementwise.wgsl`
    Elementwise(Operation, Sink),
    /// `fit.wgsl`
    Fit,
    /// `round_rows.wgsl`
    RoundRows { codes: bool },
    /// `few_rows.wgsl` or `tiled.wgsl`
    Product { method: Method, rhs_affine: bool, biased: bool },
}

impl Shader {
    /// The shader. Its first guess at each quotient is off by `nudge` units in the last place,
    /// which tests use to stand in for GPUs that divide inexactly.
    pub fn program(self, nudge: i32) -> Program {
        let mut shader = Builder::default();
        shader.add(include_str!("common.wgsl")).add(include_str!("numbers.wgsl"));
        shader.add(&format!("const NUDGE = {nudge}i;"));
        match self {
            Self::Clear => shader.add(EACH).add(include_str!("clear.wgsl")),
            Self::Copy { per_word, scattered, gathered } => {
                shader
                    .count("PER_WORD", per_word)
                    .flag("scattered", scattered)
                    .flag("gathered", gathered);
                shader.add(EACH).add(include_str!("copy.wgsl"))
            }
            Self::Elementwise(operation, sink) => elementwise(&mut shader, operation, sink),
            Self::Fit => shader.add(EACH).add(include_str!("fit.wgsl")),
            Self::RoundRows { codes } => {
                shader.flag("codes", codes).add(include_str!("round_rows.wgsl"))
            }
            Self::Product { method, rhs_affine, biased } => {
                grid(&mut shader, "rhs", rhs_affine)
                    .flag("biased", biased)
                    .add(include_str!("product.wgsl"));
                let tiled = include_str!("tiled.wgsl");
                match method {
                    Method::FewRows(height) => {
                        shader.count("HEIGHT", height).add(include_str!("few_rows.wgsl"))
                    }
                    Method::Floats => shader.add(tiled),
                    Method::Rounded => {
                        shader.flag("integer", true).flag("rounded", true).add(tiled)
                    }
                    Method::Codes { affine } => {
                        grid(&mut shader, "lhs", affine).flag("integer", true).add(tiled)
                    }
                }
            }
        };
        shader.finish()
    }
}

const EACH: &str = include_str!("each.wgsl");

fn grid<'a>(shader: &'a mut Builder, name: &str, affine: bool) -> &'a mut Builder {
    shader.flag(&format!("{name}_affine"), affine).add_for(name, include_str!("grid.wgsl"))
}

fn elementwise(shader: &mut Builder, operation: Operation, sink: Sink) -> &mut Builder {
    let (kinds, value) = match operation {
        Operation::Read(x) => (vec![x], "x".into()),
        Operation::Unary(op, x) => (vec![x], format!("select(op_{op:?}(x), x, is_nan(x))")),
        Operation::Binary(op, x, y) => (vec![x, y], format!("settled(op_{op:?}(x, read_y(at)))")),
        Operation::Clamp(x) => (
            vec![x, Kind::Scalar, Kind::Scalar],
            "op_AtLeast(op_AtMost(x, read_z(at)), read_y(at))".into(),
        ),
    };
    for (name, kind) in ["x", "y", "z"].into_iter().zip(kinds) {
        let storage = match kind {
            Kind::Scalar => "scalar",
            Kind::Float => "float",
            Kind::Int8 { affine } => {
                grid(shader, name, affine);
                "int8"
            }
        };
        shader.flag(&format!("{name}_{storage}"), true).add_for(name, include_str!("operand.wgsl"));
    }
    shader.add(include_str!("functions.wgsl"));
    shader.add(&format!("fn value(at: u32) -> f32 {{ let x = read_x(at); return {value}; }}"));
    match sink {
        Sink::Floats => shader.flag("floats", true),
        Sink::Mask => shader.flag("mask", true),
        Sink::Extents => shader.flag("extents", true),
        Sink::Codes { affine } => grid(shader, "result", affine).flag("codes", true),
    };
    shader.add(EACH).add(include_str!("elementwise.wgsl"))
}
