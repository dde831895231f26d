//! `image`: building an image, and the native runtime's images.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use clap::{Args, Subcommand};
use sandbox::internal::{BuildRequest, build_image};
use sandbox::{Progress, Result, Settings};

use crate::console::Console;

#[derive(Subcommand)]
pub enum ImageAction {
    /// Build a Dockerfile, on the runtime that would run its image
    Build(BuildOptions),
    #[command(flatten)]
    Native(NativeAction),
}

#[derive(Args)]
pub struct BuildOptions {
    /// The directory whose files COPY takes
    #[arg(value_name = "CONTEXT")]
    context: PathBuf,
    /// A name for the image
    #[arg(short = 't', long = "tag", value_name = "NAME")]
    names: Vec<String>,
    /// The Dockerfile [default: Dockerfile in the context]
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    file: Option<PathBuf>,
    /// A value for an ARG; with only a name, your variable's
    #[arg(long = "build-arg", value_name = "NAME=VALUE")]
    args: Vec<String>,
    /// The stage to build [default: the last]
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
}

pub async fn run(action: ImageAction, settings: &Settings, console: &Console) -> Result<u8> {
    match action {
        ImageAction::Build(options) => build(options, settings, console).await,
        ImageAction::Native(action) => manage(action, settings, console).await,
    }
}

async fn build(options: BuildOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let BuildOptions { context, names, file, args, target, no_cache } = options;
    let (spinner, own, last_step) = (console.progress(), *console, Mutex::new(String::new()));
    // Each step stays on a line of its own, also where there is no terminal.
    let report = move |progress: Progress| {
        if progress.activity.starts_with("pulling ") {
            return spinner(progress);
        }
        let mut last = last_step.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut *last, progress.activity) != *last {
            own.remark(format_args!("{last}"));
        }
    };
    let manager = settings.clone().on_progress(report).manager()?;
    let request = BuildRequest { context, dockerfile: file, names, args, target, no_cache };
    let built = build_image(&manager, request).await?;
    console.remark(format_args!(
        "built {} for the {} runtime",
        built.names.join(", "),
        built.runtime
    ));
    console.result(serde_json::json!(built), &[], Some(&built.id));
    Ok(0)
}

#[derive(Subcommand)]
pub enum NativeAction {
    /// List the native runtime's images
    Ls,
    /// Get images, or newer ones: from a local engine that has them, a registry, or an archive
    Pull {
        /// A name, or the path of an OCI or `docker save` archive, starting with / or ./
        #[arg(value_name = "IMAGE", required = true)]
        names: Vec<String>,
    },
    /// Delete images, unless a sandbox or a snapshot has them
    Rm {
        /// A name, or at least 12 digits of an id
        #[arg(value_name = "IMAGE", required = true)]
        names: Vec<String>,
    },
}

#[cfg(target_os = "linux")]
async fn manage(action: NativeAction, settings: &Settings, console: &Console) -> Result<u8> {
    let images = settings.manager()?.images();
    let (mut shown, mut failures) = (Vec::new(), Vec::new());
    match &action {
        NativeAction::Ls => shown = images.list().await?,
        NativeAction::Pull { names } => {
            for name in names {
                match images.pull(name).await {
                    Ok(pulled) => shown.extend(pulled),
                    Err(error) => failures.push(error),
                }
            }
        }
        NativeAction::Rm { names } => {
            for name in names {
                if let Err(error) = images.remove(name).await {
                    failures.push(error);
                }
            }
        }
    }
    // One failure does not stop the others. JSON has room for the first alone.
    if !failures.is_empty() {
        failures.truncate(if console.json { 1 } else { usize::MAX });
        failures.iter().for_each(|failure| _ = console.fail(failure));
        return Ok(crate::exit_code::FAILED);
    }
    if let NativeAction::Rm { names } = action {
        console.result(serde_json::json!({ "removed": true }), &[], None);
        console.confirm(format_args!("deleted {}", names.join(", ")));
        return Ok(0);
    }
    console.list(&shown, ["NAME", "SIZE", "IN USE", "ID"], |image| {
        let size = crate::console::size(image.size);
        let in_use = if image.in_use { "yes" } else { "no" };
        [crate::console::or_dash(image.name.as_ref()), size, in_use.into(), image.id.clone()]
    });
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
async fn manage(_: NativeAction, _: &Settings, _: &Console) -> Result<u8> {
    Err(sandbox::Error::unsupported(
        "only Linux has the native runtime",
        "use the engine's own program for its images",
    ))
}
