//! Runs each check on a task of its own, and purges that afterwards.

use std::fmt;

use runtime_own::Ability;

use super::checks::{Body, CHECKS, Fixture, Outcome};
use crate::Settings;

/// One promise that [`check`] tried, and how that went. It displays as one line.
#[derive(Debug, Clone)]
pub struct Check {
    name: &'static str,
    verdict: Verdict,
}

#[derive(Debug, Clone)]
enum Verdict {
    Passed,
    Failed(String),
    Skipped(Ability),
}

impl Check {
    /// The promise that was tried.
    pub fn name(&self) -> &str {
        self.name
    }

    /// What was found instead, if it failed.
    pub fn failure(&self) -> Option<&str> {
        if let Verdict::Failed(why) = &self.verdict { Some(why) } else { None }
    }

    /// Whether it needs an [`Ability`] that the runtime does not claim. It has then neither passed nor failed.
    pub fn is_skipped(&self) -> bool {
        matches!(self.verdict, Verdict::Skipped(_))
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Verdict::Passed => write!(f, "ok       {}", self.name),
            Verdict::Failed(why) => write!(f, "FAILED   {}: {why}", self.name),
            Verdict::Skipped(ability) => write!(f, "skipped  {}: it needs {ability:?}", self.name),
        }
    }
}

/// Tries the runtime that `settings` have registered against the promises that depend on it, from inside real sandboxes.
///
/// It takes some seconds, in a temporary state directory. The root that `settings` give needs Linux's `/proc`,
/// and `cat`, `cp`, `grep`, `ls`, `sleep` and `touch`. If they have registered none, it tries a built-in runtime and skips nothing.
/// Later releases may add checks, for promises that are documented already.
pub async fn check(settings: &Settings) -> Vec<Check> {
    let lacks =
        |ability| settings.own.as_ref().is_some_and(|own| !own.abilities().contains(ability));
    let mut checks = Vec::new();
    for (name, needs, body) in CHECKS {
        let verdict = match needs {
            Some(ability) if lacks(ability) => Verdict::Skipped(*ability),
            _ => match run(settings, *body).await {
                Ok(()) => Verdict::Passed,
                Err(why) => Verdict::Failed(why.to_string()),
            },
        };
        checks.push(Check { name, verdict });
    }
    checks
}

async fn run(settings: &Settings, body: Body) -> Outcome {
    let state = tempfile::tempdir()?;
    let dir = tempfile::tempdir()?;
    let settings = settings.clone().set("state_dir", state.path().to_string_lossy());
    let settings = settings.set("timeout", "60").set("reaper", "false");
    let outcome = body(Fixture { settings: settings.clone(), dir: dir.path() }).await;
    let purged = async { settings.manager()?.purge().await }.await;
    outcome?;
    Ok(purged.map(drop)?)
}
