//! A Dockerfile, as the steps that make its image. Start at [`plan::BuildPlan`], which reads one, and [`steps::StageState`], which follows a stage.

mod instructions;
mod lines;
pub mod plan;
pub mod run_sandbox;
pub mod steps;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::runtime::hardware::Platform;
use crate::settings::ImageName;
use crate::state::identity::digest;
use crate::{Error, ErrorKind, Notice};

/// What the volumes of cache mounts are named for, as a task's are for its main sandbox.
pub const CACHE_GROUP: &str = "build-cache";

/// What to build. It is the value of the setting `dockerfile`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub dockerfile: PathBuf,
    pub context: PathBuf,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub args: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
    /// Whether to ask for newer versions of the images that it starts from.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pull: bool,
}

impl Build {
    /// The build of a Dockerfile whose directory is the context.
    pub fn of_file(dockerfile: PathBuf) -> Self {
        let context = dockerfile.parent().unwrap_or(Path::new("/")).into();
        Self { dockerfile, context, ..Self::default() }
    }

    /// The name of its image, which stays the same when a file is edited. It starts with `localhost`, so no registry is asked for it.
    pub fn image_name(&self) -> ImageName {
        let inputs = serde_json::to_vec(&Self { no_cache: false, pull: false, ..self.clone() });
        ImageName(format!("localhost/sandbox-build:{}", digest(&[&inputs.unwrap_or_default()])))
    }

    /// `error`, as that of this line of the Dockerfile.
    pub fn at_line(&self, line: usize, error: Error) -> Error {
        error.within(format_args!("{self}, line {line}"))
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dockerfile.display().fmt(f)
    }
}

/// The error for a `RUN` that ended as `how` says.
pub fn failed_run(instruction: &str, how: &str, output: &str, notices: &[Notice]) -> Error {
    let notices = notices.iter().map(|notice| format!("\n{}", notice.message()));
    let message =
        format!("`{instruction}` {how}:\n{}{}", output.trim_end(), String::from_iter(notices));
    let hint = "correct that step; if it needs the network, name its hosts with {set allow}";
    Error::new(ErrorKind::ImageUnavailable, message.trim_end_matches([':', '\n']), hint)
}
