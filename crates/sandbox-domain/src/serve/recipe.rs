//! How a template is to be built, and the script for each step. A client's text is always an argument of a script, never a part of it.

use std::fmt;

use crate::{Error, Result};

const MAX_STEPS: usize = 512;

/// Unpacks the archive `$1`, and copies what matches `$2` to `$3`, for the owner `$4` and with the mode `$5`.
/// As in a Dockerfile, a directory gives its contents.
pub const COPY_SCRIPT: &str = include_str!("copy.sh");

pub struct Recipe {
    pub base: Base,
    pub steps: Vec<Step>,
    pub start: Option<String>,
    pub ready: Option<String>,
}

pub enum Base {
    Image(String),
    Template(String),
}

pub enum Step {
    Run {
        script: String,
        user: Option<String>,
    },
    /// `upload` names an archive with the files that match `source`.
    Copy {
        upload: String,
        source: String,
        target: String,
        owner: Option<String>,
        mode: Option<String>,
    },
    Env(Vec<(String, String)>),
    Workdir(String),
    User(String),
}

impl Recipe {
    pub fn check(&self) -> Result<()> {
        if self.steps.len() > MAX_STEPS {
            return Err(Error::invalid(
                format!("a template can have {MAX_STEPS} steps"),
                "join some",
            ));
        }
        Ok(())
    }

    /// Whether it changes files in a way that only a snapshot keeps. A user and a working directory are made in each new sandbox.
    pub fn needs_snapshot(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Run { .. } | Step::Copy { .. }))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { script, .. } => write!(f, "RUN {script:.500}"),
            Self::Copy { source, target, .. } => write!(f, "COPY {source:.200} {target:.200}"),
            Self::Env(pairs) => {
                let names: Vec<_> = pairs.iter().map(|(name, _)| name.as_str()).collect();
                write!(f, "ENV {:.500}", names.join(" "))
            }
            Self::Workdir(dir) => write!(f, "WORKDIR {dir:.200}"),
            Self::User(user) => write!(f, "USER {user:.200}"),
        }
    }
}

/// A script for `sh` that prints `value` with each `$NAME` and `${…}` filled in, and runs nothing. `\$` is a dollar sign. `None` if it has none.
pub fn expansion_script(value: &str) -> Option<String> {
    let (mut script, mut rest) = (String::from("printf %s \""), value.chars().peekable());
    while let Some(this) = rest.next() {
        let names_one =
            rest.peek().is_some_and(|next| next.is_ascii_alphabetic() || "_{".contains(*next));
        match this {
            '$' if names_one => script.push('$'),
            '$' if rest.next_if_eq(&'$').is_some() => script.push_str(r"\$\$"),
            '\\' if rest.next_if_eq(&'$').is_some() => script.push_str(r"\$"),
            '$' | '\\' | '"' | '`' => script.extend(['\\', this]),
            _ => script.push(this),
        }
    }
    value.contains('$').then(|| script + "\"")
}

/// What to copy for the pattern `source`. A shell has no `**`, but the archive holds only what matched, so the directory above that will do.
pub fn copy_source(source: &str) -> String {
    if !source.contains("**") {
        return source.into();
    }
    let fixed = source.split('/').take_while(|part| !part.contains(['*', '?', '[']));
    ["."].into_iter().chain(fixed).collect::<Vec<_>>().join("/")
}
