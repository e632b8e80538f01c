//! Runs the cases on each backend, under `cargo test` or nextest. Nothing here knows burn.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};
use qtensor_backend_cpu::Isa;

/// The backends, separated by commas, whose absence is a failure. `all` names every one.
const REQUIRE: &str = "QTENSOR_REQUIRE";

struct Case {
    name: String,
    panics: Option<&'static str>,
    run: Box<dyn Fn() + Send>,
}

/// The cases of one backend. `#[testgen]` adds to it.
#[derive(Default)]
pub struct Cases(Vec<Case>);

impl Cases {
    /// Adds a test, whose name is made of `labels`. It must panic if `panics` holds a message.
    pub fn add(
        &mut self,
        labels: &[&dyn Display],
        panics: Option<&'static str>,
        run: impl Fn() + Send + 'static,
    ) {
        let labels: Vec<_> =
            labels.iter().map(|label| label.to_string().replace([' ', '-'], "_")).collect();
        self.0.push(Case { name: labels.join("::"), panics, run: Box::new(run) });
    }
}

type Around = Arc<dyn Fn(&dyn Fn()) + Send + Sync>;

/// A backend to test, and how.
pub struct Target {
    name: &'static str,
    lists: Vec<fn(&mut Cases)>,
    available: Box<dyn Fn() -> Result<(), String>>,
    around: Around,
    known_failures: &'static [&'static str],
}

impl Target {
    /// A backend with no tests yet.
    pub(crate) fn named(name: &'static str) -> Self {
        let (available, around) = (Box::new(|| Ok(())), Arc::new(|test: &dyn Fn()| test()));
        Self { name, lists: Vec::new(), available, around, known_failures: &[] }
    }

    /// Adds tests for this backend alone.
    pub fn with(mut self, list: fn(&mut Cases)) -> Self {
        self.lists.push(list);
        self
    }

    /// Reports the tests as ignored, with the reason, where `check` fails.
    pub fn needs<T, E: Display>(self, check: impl Fn() -> Result<T, E> + 'static) -> Self {
        Self {
            available: Box::new(move || check().map(drop).map_err(|error| error.to_string())),
            ..self
        }
    }

    /// Hands each test to `around`, which must run it.
    pub fn around(self, around: impl Fn(&dyn Fn()) + Send + Sync + 'static) -> Self {
        Self { around: Arc::new(around), ..self }
    }

    /// Forces one instruction set.
    pub fn on(self, isa: Isa) -> Self {
        self.needs(move || isa.force(|| ())).around(move |test| isa.force(test).unwrap())
    }

    /// Reports the tests whose names start with one of these as ignored. `--ignored` runs them.
    pub fn known_failures(self, known_failures: &'static [&'static str]) -> Self {
        Self { known_failures, ..self }
    }

    fn trials(&self, is_required: bool) -> Vec<Trial> {
        let absence = (self.available)().err();
        if let Some(reason) = &absence {
            eprintln!(
                "backend {} is {}: {reason}",
                self.name,
                if is_required { "required" } else { "ignored" }
            );
        }
        let mut cases = Cases::default();
        self.lists.iter().for_each(|list| list(&mut cases));
        let trial = |case: Case| {
            let is_known = self.known_failures.iter().any(|known| case.name.starts_with(known));
            let is_ignored = is_known || (absence.is_some() && !is_required);
            let (absence, around) = (absence.clone(), self.around.clone());
            let name = format!("{}::{}", self.name, case.name);
            Trial::test(name, move || {
                absence.map_or_else(|| case.judge(&around), |reason| Err(reason.into()))
            })
            .with_ignored_flag(is_ignored)
        };
        cases.0.into_iter().map(trial).collect()
    }
}

thread_local! {
    static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) };
}

impl Case {
    fn judge(&self, around: &Around) -> Result<(), Failed> {
        let Some(expected) = self.panics else {
            around(&self.run);
            return Ok(());
        };
        match panic_message(|| around(&self.run)) {
            Some(message) if message.contains(expected) => Ok(()),
            Some(message) => {
                Err(format!("expected a panic with {expected:?}, but it said {message:?}").into())
            }
            None => Err(format!("expected a panic with {expected:?}, but there was none").into()),
        }
    }
}

/// The message that `work` panics with, which is kept off stderr.
pub(crate) fn panic_message(work: impl FnOnce()) -> Option<String> {
    EXPECTS_PANIC.set(true);
    let payload = catch_unwind(AssertUnwindSafe(work)).err();
    EXPECTS_PANIC.set(false);
    payload.map(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}

/// Runs the tests that the command line selects.
pub fn run(targets: Vec<Target>) -> ExitCode {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !EXPECTS_PANIC.get() {
            report(panic);
        }
    }));
    let arguments = Arguments::from_args();
    let required = std::env::var(REQUIRE).unwrap_or_default();
    let required: Vec<_> =
        required.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if targets.iter().any(|target| target.lists.len() > 1)
        && let Some(unknown) =
            required.iter().find(|&&name| name != "all" && targets.iter().all(|it| it.name != name))
    {
        eprintln!("{REQUIRE} names an unknown backend: {unknown}");
        return ExitCode::FAILURE;
    }
    // nextest starts a process for each test, which should not pay to probe the other backends.
    let only = arguments
        .filter
        .as_deref()
        .filter(|_| arguments.exact)
        .and_then(|name| name.split("::").next());
    let targets = targets.iter().filter(|target| only.is_none_or(|name| name == target.name));
    let trials = targets.flat_map(|target| {
        target.trials(required.contains(&target.name) || required.contains(&"all"))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(panics: &'static str, run: fn()) -> bool {
        let around: Around = Arc::new(|test| test());
        Case { name: String::new(), panics: Some(panics), run: Box::new(run) }
            .judge(&around)
            .is_ok()
    }

    #[test]
    fn an_expected_panic_must_happen_and_match() {
        assert!(passes("axis 3", || panic!("no axis {}", 1 + 2)));
        assert!(!passes("axis 3", || panic!("something else")));
        assert!(!passes("axis 3", || ()));
    }

    #[test]
    fn an_absent_backend_is_ignored_unless_required() {
        let absent = Target {
            lists: vec![|cases| cases.add(&[&"a", &"b c"], None, || ())],
            ..Target::named("x")
        }
        .needs(|| Err::<(), _>("no adapter"));
        let arguments =
            Arguments { test_threads: Some(1), list: false, quiet: true, ..Default::default() };
        assert_eq!(absent.trials(false)[0].name(), "x::a::b_c");
        assert!(absent.trials(false)[0].has_ignored_flag());
        assert!(!absent.trials(true)[0].has_ignored_flag());
        let log = tempfile::NamedTempFile::new().unwrap();
        let arguments = Arguments { logfile: Some(log.path().display().to_string()), ..arguments };
        assert_eq!(libtest_mimic::run(&arguments, absent.trials(true)).num_failed, 1);
    }
}
