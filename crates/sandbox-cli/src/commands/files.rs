//! `put` and `get`.

use std::path::Path;

use sandbox::{Error, ErrorKind, Files, Result, Sandbox, Settings};
use serde_json::json;

use crate::console::{Console, size};
use crate::stdio::quietly_without_reader;
use crate::with_sandbox::interruptible;

fn files(sandbox: &Sandbox, user: Option<String>) -> Files {
    match user {
        Some(user) => sandbox.files().user(user),
        None => sandbox.files(),
    }
}

pub async fn put(
    local: &Path,
    remote: &str,
    user: Option<String>,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    if local != "-" && matches!(local.try_exists(), Ok(false)) {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("{} does not exist on the host", local.display()),
            "the host's path comes first: sandbox put LOCAL REMOTE",
        ));
    }
    interruptible(settings.open(), console, async |sandbox| {
        let files = files(sandbox, user);
        let bytes = if local == "-" {
            files.write_from(remote, tokio::io::stdin()).await?
        } else {
            files.put(local, remote).await?
        };
        console.result(json!({ "bytes": bytes }), &sandbox.take_notices(), None);
        console.confirm(format_args!("copied {} to {remote} in the sandbox", size(bytes)));
        Ok(0)
    })
    .await
}

pub async fn get(
    remote: &str,
    local: &Path,
    user: Option<String>,
    safe_links: bool,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    interruptible(settings.open(), console, async |sandbox| {
        let files = files(sandbox, user);
        if local == "-" {
            return quietly_without_reader(
                files.read_to(remote, tokio::io::stdout()).await.map(|_| 0),
            );
        }
        let bytes = files.safe_links(safe_links).get(remote, local).await?;
        console.result(json!({ "bytes": bytes }), &sandbox.take_notices(), None);
        console.confirm(format_args!("copied {} to {}", size(bytes), local.display()));
        Ok(0)
    })
    .await
}
