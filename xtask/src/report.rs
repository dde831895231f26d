//! How each of several checks went. One that could not run is never counted as passed.

use crate::Result;

/// The outer error of each is why it was skipped, and the inner one why it failed.
#[derive(Default)]
pub struct Report(Vec<(String, Result<Result>)>);

impl Report {
    pub fn add(&mut self, name: &str, outcome: Result<Result>) {
        if let Ok(Err(error)) = &outcome {
            eprintln!("{name}: {error}");
        }
        self.0.push((name.into(), outcome));
    }

    pub fn finish(self) -> Result {
        let width = self.0.iter().map(|(name, _)| name.len()).max().ok_or("no check was run")?;
        for (name, outcome) in &self.0 {
            match outcome {
                Ok(Ok(())) => println!("{name:<width$} ok"),
                Ok(Err(_)) => println!("{name:<width$} FAILED"),
                Err(why) => println!("{name:<width$} SKIPPED: {why}"),
            }
        }
        let is_ci = std::env::var("CI").is_ok_and(|value| !value.is_empty() && value != "false");
        if self.0.iter().all(|(_, outcome)| outcome.as_ref().map_or(!is_ci, Result::is_ok)) {
            Ok(())
        } else {
            Err("a check failed or, under CI, was skipped".into())
        }
    }
}
