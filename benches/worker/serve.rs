//! The loop of a worker, on any version of burn. It reads one JSON request a line and answers each
//! with one number, so that the driver can interleave our timings with those of the peers.

use std::io::BufRead;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Does some calls, and says how many.
pub type Work = Box<dyn FnMut() -> usize>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request<Case> {
    /// Builds a case, and answers with its number.
    Prepare(Case),
    /// Answers with the median seconds of one call.
    Time { case: usize, seconds: f64 },
    /// Drops all cases.
    Clear,
}

fn median_seconds(work: &mut Work, budget: Duration) -> f64 {
    let mut sample = |budget: Duration, least: usize| {
        let (begin, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < least || begin.elapsed() < budget {
            let start = Instant::now();
            let calls = work();
            samples.push(start.elapsed().as_secs_f64() / calls as f64);
        }
        samples
    };
    sample(budget / 4, 1);
    let mut samples = sample(budget, 3);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn serve<Case: DeserializeOwned>(prepare: impl Fn(Case) -> Result<Work>) -> Result<()> {
    let mut prepared = Vec::new();
    for line in std::io::stdin().lock().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Prepare(case) => {
                prepared.push(prepare(case)?);
                (prepared.len() - 1) as f64
            }
            Request::Time { case, seconds } => median_seconds(
                prepared.get_mut(case).context("no such case")?,
                Duration::from_secs_f64(seconds),
            ),
            Request::Clear => std::mem::take(&mut prepared).len() as f64,
        };
        println!("{answer}");
    }
    Ok(())
}
