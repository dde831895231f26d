//! `image`: the native runtime's images.

use clap::Subcommand;
use sandbox::{Result, Settings};

use crate::console::Console;

#[derive(Subcommand)]
pub enum ImageAction {
    /// List the images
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
pub async fn run(action: ImageAction, settings: &Settings, console: &Console) -> Result<u8> {
    let images = settings.manager()?.images();
    let (mut shown, mut failures) = (Vec::new(), Vec::new());
    match &action {
        ImageAction::Ls => shown = images.list().await?,
        ImageAction::Pull { names } => {
            for name in names {
                match images.pull(name).await {
                    Ok(pulled) => shown.extend(pulled),
                    Err(error) => failures.push(error),
                }
            }
        }
        ImageAction::Rm { names } => {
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
    if let ImageAction::Rm { .. } = action {
        console.result(serde_json::json!({ "removed": true }), &[], None);
        return Ok(0);
    }
    console.list(&shown, ["NAME", "SIZE", "IN USE", "ID"], |image| {
        let size = indicatif::HumanBytes(image.size).to_string();
        let in_use = if image.in_use { "yes" } else { "no" };
        [crate::console::or_dash(image.name.as_ref()), size, in_use.into(), image.id.clone()]
    });
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
pub async fn run(_: ImageAction, _: &Settings, _: &Console) -> Result<u8> {
    Err(sandbox::Error::unsupported(
        "only Linux has the native runtime",
        "use the engine's own program for its images",
    ))
}
