//! `image`.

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
    let (images, mut shown, mut failures) = (settings.manager()?.images(), Vec::new(), Vec::new());
    match &action {
        ImageAction::Ls => shown = images.list().await?,
        ImageAction::Pull { names } => {
            for name in names {
                failures.extend(images.pull(name).await.map(|pulled| shown.extend(pulled)).err());
            }
        }
        ImageAction::Rm { names } => {
            for name in names {
                failures.extend(images.remove(name).await.err());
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
    let row = |image: sandbox::internal::StoredImage| {
        let (size, in_use) =
            (indicatif::HumanBytes(image.size), if image.in_use { "yes" } else { "no" });
        [crate::console::or_dash(image.name), size.to_string(), in_use.into(), image.id]
    };
    if console.json {
        console.print_json(&shown);
    } else {
        console.table(["NAME", "SIZE", "IN USE", "ID"], shown.into_iter().map(row));
    }
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
pub async fn run(_: ImageAction, _: &Settings, _: &Console) -> Result<u8> {
    Err(sandbox::Error::unsupported(
        "only Linux has the native runtime",
        "use the engine's own program for its images",
    ))
}
