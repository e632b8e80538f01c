//! What a parameter's place in a module says: its name in a file, and its kind of layer.

/// The kinds of layer whose weights are quantized by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are burn's")]
pub enum Layer {
    Linear,
    Embedding,
    Conv1d,
    Conv2d,
}

impl Layer {
    /// The axes of burn's weight, with the outputs first and the channels last.
    pub fn order(self) -> &'static [usize] {
        match self {
            Self::Linear => &[1, 0],
            Self::Embedding => &[0, 1],
            Self::Conv1d => &[0, 2, 1],
            Self::Conv2d => &[0, 2, 3, 1],
        }
    }
}

/// The field names from a module's root, each with the type that has the field.
#[derive(Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    /// Goes into a field, as burn announces it to a visitor.
    pub fn enter(&mut self, name: &str, container_type: &str) {
        self.0.push((name.into(), container_type.into()));
    }

    /// Leaves the last field.
    pub fn exit(&mut self) {
        self.0.pop();
    }

    /// The name of a parameter here.
    pub fn path(&self) -> String {
        self.0.iter().map(|(field, _)| &field[..]).collect::<Vec<_>>().join(".")
    }

    /// The kind of layer that a float parameter of this rank here is the weight of.
    pub fn layer(&self, rank: usize) -> Option<Layer> {
        let (_, owner) = self.0.last().filter(|(field, _)| field == "weight")?;
        match (owner.strip_prefix("Struct:")?, rank) {
            ("Linear", 2) => Some(Layer::Linear),
            ("Embedding", 2) => Some(Layer::Embedding),
            ("Conv1d", 3) => Some(Layer::Conv1d),
            ("Conv2d", 4) => Some(Layer::Conv2d),
            _ => None,
        }
    }
}
