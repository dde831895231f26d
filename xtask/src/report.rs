//! The table of how each of several checks went. One that could not run is never counted as passed.

use std::time::{Duration, Instant};

use crate::Result;

/// How one check ended, and why if it did not pass.
pub enum Outcome {
    Passed,
    Failed(String),
    Skipped(String),
}

impl Outcome {
    /// Runs `check` with what was prepared for it. If that could not be prepared, the check is skipped.
    pub fn of<T>(prepared: Result<T>, check: impl FnOnce(T) -> Result) -> Self {
        prepared.map_or_else(|why| Self::Skipped(why.to_string()), |it| check(it).into())
    }
}

impl From<Result> for Outcome {
    fn from(result: Result) -> Self {
        result.map_or_else(|error| Self::Failed(error.to_string()), |()| Self::Passed)
    }
}

#[derive(Default)]
pub struct Report(Vec<(String, Duration, Outcome)>);

impl Report {
    /// Runs and times a check.
    pub fn run(&mut self, name: &str, check: impl FnOnce() -> Outcome) {
        eprintln!("{name}: starting");
        let started = Instant::now();
        let outcome = check();
        if let Outcome::Failed(error) = &outcome {
            eprintln!("{name}: {error}");
        }
        eprintln!("{name}: took {} s", started.elapsed().as_secs());
        self.0.push((name.into(), started.elapsed(), outcome));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Prints the table. Fails if a check failed or, under CI, was skipped.
    pub fn finish(self) -> Result {
        let width = self.0.iter().map(|(name, ..)| name.len()).max().ok_or("no check was run")?;
        let is_ci = std::env::var("CI").is_ok_and(|value| !value.is_empty() && value != "false");
        let mut has_failed = false;
        for (name, time, outcome) in self.0 {
            let (verdict, is_failure) = match outcome {
                Outcome::Passed => ("ok".into(), false),
                Outcome::Failed(_) => ("FAILED".into(), true),
                Outcome::Skipped(why) => (format!("SKIPPED: {why}"), is_ci),
            };
            println!("{name:<width$} {:>5} s  {verdict}", time.as_secs());
            has_failed |= is_failure;
        }
        if has_failed { Err("a check failed or, under CI, was skipped".into()) } else { Ok(()) }
    }
}
