//! An image of one layer, as an archive for `docker load`.
//!
//! `docker import` would need no temporary file, but takes a configuration only as Dockerfile lines,
//! which cannot hold every value.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::archive::{Kind, Member, Writer};
use sandbox_fs::copy_and_hash;
use sandbox_fs::hex;
use serde_json::{Value, json};
use tokio_util::io::SyncIoBridge;

use crate::archives::{self, BUFFER_SIZE, Tar};

const CONFIG: &str = "config.json";
const LAYER: &str = "layer.tar";

/// The configuration of the inspected `image`, with the labels of the inspected `container`.
pub fn config(container: &Value, image: &Value) -> Value {
    let mut settings = image["Config"].as_object().cloned().unwrap_or_default();
    settings.insert("Labels".into(), container["Config"]["Labels"].clone());
    // Podman's program shows it apart from the rest.
    if let Some(check) = image.get("Healthcheck") {
        settings.insert("Healthcheck".into(), check.clone());
    }
    let now = jiff::Timestamp::now().to_string();
    json!({
        "created": now,
        "os": "linux",
        "architecture": image["Architecture"],
        "variant": image["Variant"].as_str().unwrap_or_default(),
        "config": settings,
        "history": [{ "created": now }],
    })
}

/// The image `name`, whose one layer is `files`. Those are first copied to a file in `scratch` that has no name.
pub async fn archive(name: &str, mut config: Value, files: Tar, scratch: &Path) -> Result<Tar> {
    let directory = scratch.to_owned();
    let spooled = archives::read(files, move |files| {
        let mut layer = tempfile::tempfile_in(directory)?;
        let (size, digest) = copy_and_hash(files, &mut layer)?;
        layer.rewind().map(|()| (layer, size, digest))
    });
    let (layer, size, digest) = spooled.await.map_err(|error| {
        let message = format!("cannot copy the sandbox's root to {}: {error}", scratch.display());
        Error::new(ErrorKind::Io, message, "make room for it in `state_dir`, and try again")
            .caused_by(error)
    })?;
    config["rootfs"] = json!({"type": "layers", "diff_ids": [format!("sha256:{}", hex(digest))]});
    let manifest = json!([{"Config": CONFIG, "RepoTags": [name], "Layers": [LAYER]}]);
    let (writer, reader) = tokio::io::duplex(4 * BUFFER_SIZE);
    let writer = BufWriter::with_capacity(BUFFER_SIZE, SyncIoBridge::new(writer));
    // If this fails, the archive has no manifest, and the engine refuses it.
    tokio::task::spawn_blocking(move || write(writer, layer, size, &config, &manifest));
    Ok(Box::pin(reader))
}

fn write(
    output: impl Write,
    mut layer: File,
    size: u64,
    config: &Value,
    manifest: &Value,
) -> io::Result<()> {
    let mut archive = Writer::new(output);
    let mut add = |name: &str, size: u64, data: &mut dyn Read| {
        archive.append(&Member { size, ..Member::new(name, Kind::File, 0o644) }, data)
    };
    add(LAYER, size, &mut layer)?;
    for (name, document) in [(CONFIG, config), ("manifest.json", manifest)] {
        let text = document.to_string();
        add(name, text.len() as u64, &mut text.as_bytes())?;
    }
    archive.finish()
}
