//! Building a Dockerfile by itself, as `sandbox image build` does.

use std::path::{Path, PathBuf};

use sandbox_domain::build::Build;
use sandbox_domain::settings::{ImageName, Pull, Runtime};
use sandbox_domain::{Error, Result};
use serde::Serialize;

use crate::Manager;

/// What `sandbox image build` was given. Its paths may be relative.
pub struct BuildRequest {
    /// The directory whose files the build may copy.
    pub context: PathBuf,
    /// By default, `Dockerfile` in the context.
    pub dockerfile: Option<PathBuf>,
    /// What to call the image. With none, it is named after the Dockerfile.
    pub names: Vec<String>,
    /// Each is `NAME=VALUE`, or a name whose value is the caller's.
    pub args: Vec<String>,
    /// The stage to end at.
    pub target: Option<String>,
    /// Whether every step runs again.
    pub no_cache: bool,
}

/// An image that was built.
#[derive(Serialize)]
pub struct BuiltImage {
    /// What it is called.
    pub names: Vec<String>,
    /// The digest of its configuration.
    pub id: String,
    /// The runtime that has it.
    pub runtime: Runtime,
}

/// Builds on the runtime that the manager's settings choose.
pub async fn build_image(manager: &Manager, request: BuildRequest) -> Result<BuiltImage> {
    let BuildRequest { context, dockerfile, mut names, args, target, no_cache } = request;
    let call = &manager.task.context().call;
    let absolute = |path: &Path| manager.task.context().host.absolute(path);
    let argument = |text: String| match text.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => call.caller.text(&text).map(|value| (text.clone(), value.to_owned())),
    };
    let build = Build {
        dockerfile: absolute(&dockerfile.unwrap_or_else(|| context.join("Dockerfile")))?,
        context: absolute(&context)?,
        args: args.into_iter().filter_map(argument).collect(),
        target,
        no_cache,
        pull: call.pull == Pull::Always,
        platform: None,
    };
    if let Some(name) = names.iter().find(|name| !ImageName::is_a_tag(name)) {
        return Err(Error::invalid(
            format!("{name:?} is not a name for an image"),
            "write one such as app or team/app:1.2, in lower case",
        ));
    }
    if names.is_empty() {
        names.push(build.image_name().0);
    }
    let (runtime, id) = manager.task.build(&build, &names).await?;
    Ok(BuiltImage { names, id, runtime })
}
