//! Joins shader pieces. WGSL has no preprocessor, so a piece may hold these lines:
//!
//! - `#if flag`, `#else` and `#end` keep or drop lines.
//! - `#each count code` repeats `code` with `$` as its index, which keeps sums in registers.
//! - `#buffer name: type` declares a binding, and `#field name` a parameter, `info[NAME]`.

use std::fmt::Write;

/// A complete shader, and what a launch must give it, by name and in order.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The WGSL. Its entry point is `main`.
    pub source: String,
    /// The buffers. One more follows them, which holds the fields.
    pub buffers: Vec<String>,
    /// The parameters.
    pub fields: Vec<String>,
}

#[derive(Default)]
pub struct Builder {
    program: Program,
    flags: Vec<String>,
    counts: Vec<(&'static str, u32)>,
}

impl Builder {
    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.flags.extend(is_set.then(|| name.into()));
        self
    }

    /// Defines a constant, which `#each` can also use.
    pub fn count(&mut self, name: &'static str, value: u32) -> &mut Self {
        self.counts.push((name, value));
        self.add(&format!("const {name} = {value}u;"))
    }

    pub fn add(&mut self, piece: &str) -> &mut Self {
        let Program { source, buffers, fields } = &mut self.program;
        let mut conditions = Vec::new();
        for line in piece.lines() {
            let (directive, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            match directive {
                "#if" => conditions.push(self.flags.iter().any(|flag| flag == rest)),
                "#else" => conditions.last_mut().into_iter().for_each(|holds| *holds = !*holds),
                "#end" => _ = conditions.pop(),
                _ if conditions.contains(&false) => {}
                "#each" => {
                    let (count, code) = rest.split_once(' ').expect("`#each` has a count and code");
                    let named = self
                        .counts
                        .iter()
                        .find(|(name, _)| *name == count)
                        .map(|&(_, value)| value);
                    for index in 0..named.or(count.parse().ok()).expect("`#each` has a count") {
                        _ = writeln!(source, "{}", code.replace('$', &index.to_string()));
                    }
                }
                "#buffer" => {
                    let (name, element) =
                        rest.split_once(": ").expect("`#buffer` has a name and a type");
                    // Tensors share pooled buffers, and wgpu refuses to mix kinds of access to one.
                    _ = writeln!(
                        source,
                        "@group(0) @binding({}) var<storage, read_write> {name}: array<{element}>;",
                        buffers.len()
                    );
                    buffers.push(name.into());
                }
                "#field" => {
                    _ = writeln!(source, "const {} = {}u;", rest.to_uppercase(), fields.len());
                    fields.push(rest.into());
                }
                _ => _ = writeln!(source, "{line}"),
            }
        }
        self
    }

    /// Adds a piece for the tensor called `name`, for which it writes `?`.
    pub fn add_for(&mut self, name: &str, piece: &str) -> &mut Self {
        let mut parts = piece.split('?');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let is_constant = part.trim_start_matches('_').starts_with(char::is_uppercase);
            text += &if is_constant { name.to_uppercase() } else { name.into() };
            text += part;
        }
        self.add(&text)
    }

    pub fn finish(mut self) -> Program {
        let binding = self.program.buffers.len();
        self.add(&format!("@group(0) @binding({binding}) var<storage, read> info: array<u32>;"));
        self.program
    }
}
