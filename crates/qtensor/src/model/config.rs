//! Which parameters are quantized, and how.

use std::collections::BTreeMap;

use burn_backend::TensorMetadata;
use wildmatch::WildMatch;

use super::walk::{Layer, Site};
use crate::{Activations, Error, Granularity, QBackend, Result, Scheme};

/// The settings of [`quantize`](crate::quantize).
///
/// By default, the weights of `Linear`, `Embedding`, `Conv1d` and `Conv2d` layers are symmetric,
/// with one scale for each output channel or token, and their inputs are rounded to int8 at run time.
///
/// A pattern is a parameter's path, such as `encoder.layers.0.query.weight`, or that of a module
/// above it. `*` stands for any text, and `?` for one character. Of the settings that match a
/// parameter, the last one given wins.
///
/// ```
/// use qtensor::{Config, Scheme};
///
/// let config = Config::default()
///     .scheme_for("*.pwff", Scheme::affine().per_block(1, 64))
///     .weight_only_for("head")
///     .skip("encoder.layers.0");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    rules: Vec<(Option<String>, Rule)>,
    /// What calibration found, by path.
    pub(crate) seen: BTreeMap<String, Seen>,
}

/// What calibration found for one layer.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    /// The size of the weight's first axis, which tells if this is still the same layer.
    pub width: usize,
    /// The input channels to keep in float.
    pub kept: Vec<i32>,
    pub range: Option<(f32, f32)>,
}

#[derive(Clone, Debug)]
enum Rule {
    Scheme(Scheme),
    Activations(Activations),
    Skip,
    Include(Scheme),
}

/// What to do with one parameter. The scheme's axes are the tensor's own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    pub scheme: Scheme,
    pub activations: Activations,
    /// The axis and the channels to keep in float.
    pub kept: Option<(usize, Vec<i32>)>,
    /// Scales that training learned.
    pub scales: Option<Vec<f32>>,
}

impl Choice {
    /// Whether a layer of this kind rounds its input. A lookup has none to round.
    pub fn rounds_input(&self, layer: Option<Layer>) -> bool {
        self.activations != Activations::Float && layer != Some(Layer::Embedding)
    }
}

impl Config {
    fn with(mut self, pattern: Option<&str>, rule: Rule) -> Self {
        self.rules.push((pattern.map(Into::into), rule));
        self
    }

    /// Sets the scheme of every layer's weight. Whatever its layout in memory, axis 0 is the
    /// layer's outputs (an embedding's tokens) and axis 1 its inputs (an embedding's features).
    pub fn scheme(self, scheme: Scheme) -> Self {
        self.with(None, Rule::Scheme(scheme))
    }

    /// As [`scheme`](Self::scheme), for the layers that match.
    pub fn scheme_for(self, pattern: &str, scheme: Scheme) -> Self {
        self.with(Some(pattern), Rule::Scheme(scheme))
    }

    /// Keeps every layer's input in f32. The model is as small and a little more accurate, but its
    /// products run at float speed.
    pub fn weight_only(self) -> Self {
        self.with(None, Rule::Activations(Activations::Float))
    }

    /// As [`weight_only`](Self::weight_only), for the layers that match.
    pub fn weight_only_for(self, pattern: &str) -> Self {
        self.with(Some(pattern), Rule::Activations(Activations::Float))
    }

    /// Leaves the parameters that match in float.
    pub fn skip(self, pattern: &str) -> Self {
        self.with(Some(pattern), Rule::Skip)
    }

    /// Also quantizes the parameters whose whole path matches, whatever module they belong to. The
    /// scheme's axes are the tensor's own: for `x.matmul(w)`, use `per_channel(1)`.
    pub fn include(self, pattern: &str, scheme: Scheme) -> Self {
        self.with(Some(pattern), Rule::Include(scheme))
    }

    /// What to do with each parameter. Every pattern must have an effect.
    pub(crate) fn plan<B: QBackend>(&self, sites: &[Site<B>]) -> Result<Vec<Option<Choice>>> {
        for (path, seen) in &self.seen {
            let fits = |site: &Site<B>| {
                site.value.shape()[0] == seen.width
                    && (seen.kept.is_empty() || site.layer == Some(Layer::Linear))
            };
            if !sites.iter().any(|site| site.path == *path && fits(site)) {
                return Err(Error::Setting("it was calibrated on another model".into()).at(path));
            }
        }
        let mut choices: Vec<_> = sites.iter().map(|site| self.choose(site)).collect();
        for (pattern, rule) in &self.rules {
            let Some(pattern) = pattern else { continue };
            let is_setting = matches!(rule, Rule::Scheme(_) | Rule::Activations(_));
            let candidates = sites
                .iter()
                .zip(&choices)
                .filter(|(site, choice)| !is_setting || site.layer.is_some() || choice.is_some());
            let paths: Vec<_> = candidates.map(|(site, _)| site.path.clone()).collect();
            if !paths.iter().any(|path| rule.covers(pattern, path)) {
                let what = if is_setting { "weight to quantize" } else { "parameter" };
                return Err(Error::Pattern { pattern: pattern.clone(), what, paths });
            }
        }
        if choices.iter().all(Option::is_none) {
            return Err(Error::NothingToQuantize);
        }
        // An embedding can only share its codes with its head if both keep the same channels.
        for (head, site) in sites.iter().enumerate() {
            let Some((_, kept)) = choices[head]
                .as_ref()
                .and_then(|it| it.kept.clone())
                .filter(|(axis, _)| *axis == 0)
            else {
                continue;
            };
            let is_tied = |other: &Site<B>| {
                other.id == site.id
                    && other.layer == Some(Layer::Embedding)
                    && other.value.shape()[1] == site.value.shape()[0]
            };
            for choice in sites
                .iter()
                .zip(&mut choices)
                .filter(|(other, _)| is_tied(other))
                .filter_map(|(_, choice)| choice.as_mut())
            {
                choice.kept = Some((1, kept.clone()));
            }
        }
        Ok(choices)
    }

    fn choose<B: QBackend>(&self, site: &Site<B>) -> Option<Choice> {
        let in_memory = |scheme: &Scheme| match site.layer {
            Some(Layer::Linear) => transposed(scheme),
            _ => scheme.clone(),
        };
        let mut is_chosen = site.layer.is_some();
        let mut choice = Choice {
            scheme: in_memory(&Scheme::symmetric().per_channel(0)),
            activations: Activations::Int8,
            kept: None,
            scales: None,
        };
        for (pattern, rule) in &self.rules {
            match rule {
                _ if pattern.as_ref().is_some_and(|pattern| !rule.covers(pattern, &site.path)) => {}
                Rule::Scheme(_) if pattern.is_none() && site.layer.is_none() => {}
                Rule::Scheme(scheme) => choice.scheme = in_memory(scheme),
                Rule::Activations(activations) => choice.activations = *activations,
                Rule::Skip => is_chosen = false,
                Rule::Include(scheme) => (is_chosen, choice.scheme) = (true, scheme.clone()),
            }
        }
        if let Some(Seen { kept, range, .. }) = self.seen.get(&site.path) {
            choice.kept = Some((0, kept.clone())).filter(|_| !kept.is_empty());
            if let (Activations::Int8, Some((min, max))) = (choice.activations, *range) {
                choice.activations = Activations::Int8InRange { min, max };
            }
        }
        is_chosen.then_some(choice)
    }
}

impl Rule {
    fn covers(&self, pattern: &str, path: &str) -> bool {
        let pattern = WildMatch::new(pattern);
        let mut modules = path.match_indices('.').map(|(end, _)| &path[..end]);
        pattern.matches(path)
            || (!matches!(self, Self::Include(_)) && modules.any(|module| pattern.matches(module)))
    }
}

/// The same scheme for the transposed matrix. An axis that does not exist is left for the error.
fn transposed(scheme: &Scheme) -> Scheme {
    let other = |axis: isize| if (-2..2).contains(&axis) { (axis + 1).rem_euclid(2) } else { axis };
    let granularity = match scheme.granularity.clone() {
        Granularity::Tensor => Granularity::Tensor,
        Granularity::Channel(axis) => Granularity::Channel(other(axis)),
        Granularity::Block { axis, size } => Granularity::Block { axis: other(axis), size },
        Granularity::Shape(block) => Granularity::Shape(block.into_iter().rev().collect()),
    };
    Scheme { granularity, ..*scheme }
}
