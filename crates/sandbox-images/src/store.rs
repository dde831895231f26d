//! The store's directory.
//!
//! ```text
//! layers/KEY.OWNERS/tree   a layer's files; it gets that name only when it is whole and on the disk
//! images/HASH.json         an image's settings and layers
//! names/HASH.json          a name, and the image that it stands for
//! leases/HASH.json         a sandbox, and the image that it runs on
//! steps/HASH.json          a step of a Dockerfile, and the layer that it made
//! unfinished/              what is being fetched or unpacked
//! ```
//!
//! Whoever adds anything holds the directory's lock shared, and whoever deletes anything holds it exclusively.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::runtime::capabilities::ImageFacts;
use sandbox_domain::state::identity::{Labels, digest};
use sandbox_domain::state::versioned;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::responses;
use sandbox_fs::{AtomicFile, Directory, Durability, FileLock, GaveUp, LockMode, unless_absent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT: u32 = 1;
/// The holder may be downloading a large layer, so the wait is long unless it is suspended.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const HUB: &str = "docker.io";
pub(crate) const LAYERS: &str = "layers";
pub(crate) const IMAGES: &str = "images";
pub(crate) const NAMES: &str = "names";
pub(crate) const LEASES: &str = "leases";
pub(crate) const STEPS: &str = "steps";
pub(crate) const UNFINISHED: &str = "unfinished";

/// Makes and deletes files as the users of a sandbox, who may not be the caller.
pub trait Unpacker: Send + Sync {
    /// Says who those users are on the host. A layer that was unpacked for others is of no use.
    fn owners(&self) -> String;
    /// Makes the directory `tree`, and reads all of `layer` into it.
    fn unpack(&self, layer: &mut dyn Read, tree: &Path, below: Below<'_>) -> io::Result<()>;
    fn delete(&self, path: &Path) -> io::Result<()>;
    /// Whether the sandbox with this id is still in the directory `sandboxes`. In doubt, it is.
    fn exists(&self, sandboxes: &Path, id: &str) -> bool;
}

/// What a layer is unpacked over.
#[derive(Clone, Copy)]
pub enum Below<'a> {
    /// It is an image's lowest.
    Nothing,
    /// Any layers at all. If its files depend on which, the unpacking fails with [`NEEDS_LOWER_LAYERS`](sandbox_protocol::builds::NEEDS_LOWER_LAYERS).
    Anything,
    /// These layers' files, the highest first.
    Trees(&'a [PathBuf]),
}

/// An image as it is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    pub architecture: String,
    /// The part of its configuration that says how to run it.
    pub config: Value,
    /// The keys of its layers, the lowest first.
    pub layers: Vec<String>,
    pub size: u64,
    /// For a sandbox's saved root: the id of the user's own image, and the sandbox's labels.
    pub base: Option<String>,
    pub labels: Labels,
}

/// A name, and the image that it stands for.
#[derive(Serialize, Deserialize)]
pub(crate) struct NameRecord {
    pub name: String,
    pub id: String,
    /// Whether it was a local engine's, which is then asked again for a newer one.
    pub from_engine: bool,
    /// The length and the time of the archive that it was read from.
    pub archive: Option<String>,
}

impl NameRecord {
    pub fn new(name: String, image: &Image) -> Self {
        Self { name, id: image.id.clone(), from_engine: false, archive: None }
    }
}

#[derive(Clone)]
pub struct Store {
    pub dir: PathBuf,
    pub(crate) unpacker: Arc<dyn Unpacker>,
}

/// One spelling for `debian` and `docker.io/library/debian:latest`.
///
/// The library's parser would do the same, but takes longer to build its pattern than a sandbox takes to start.
pub(crate) fn full_name(name: &str) -> String {
    if name.starts_with('/') || digits(name).is_some() {
        return name.into();
    }
    let (registry, rest) = match name.split_once('/') {
        Some(("index.docker.io", rest)) => (HUB, rest),
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
        _ => (HUB, name),
    };
    let owner = if registry == HUB && !rest.contains('/') { "library/" } else { "" };
    let tag = if rest.contains(':') { "" } else { ":latest" };
    format!("{registry}/{owner}{rest}{tag}")
}

/// The digits of a SHA-256 digest, which are safe as a file's name.
pub(crate) fn digits(id: &str) -> Option<&str> {
    id.strip_prefix("sha256:")
        .filter(|digits| digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn document_name(key: &str) -> String {
    format!("{}.json", digest(&[key.as_bytes()]))
}

impl Image {
    /// What a plan needs to know of it. With no engine, a `VOLUME` is a plain directory of the root.
    pub fn facts(&self) -> Result<ImageFacts> {
        let inspected = json!({ "Id": self.id, "Size": self.size, "Architecture": self.architecture, "Config": self.config });
        Ok(ImageFacts { volumes: Vec::new(), ..responses::image(&inspected)? })
    }
}

impl Store {
    pub fn new(dir: PathBuf, unpacker: Arc<dyn Unpacker>) -> Self {
        Self { dir, unpacker }
    }

    pub(crate) fn failed(&self, error: io::Error) -> Error {
        let message = format!("cannot use the images in {}: {error}", self.dir.display());
        if GaveUp::is_cause_of(&error) {
            return Error::new(ErrorKind::Busy, message, GaveUp::HINT);
        }
        Error::new(ErrorKind::EngineUnavailable, message, "check that `image_dir` is yours")
            .caused_by(error)
    }

    /// Locks the store, and makes it if need be. Until the lock is dropped, nothing is deleted.
    pub fn hold(&self) -> Result<FileLock> {
        let hold = || {
            for part in [LAYERS, IMAGES, NAMES, LEASES, STEPS, UNFINISHED] {
                DirBuilder::new().recursive(true).mode(0o700).create(self.dir.join(part))?;
            }
            FileLock::acquire(&self.dir, LockMode::Shared, LOCK_TIMEOUT)
        };
        hold().map_err(|error| self.failed(error))
    }

    pub(crate) fn document(&self, part: &str, key: &str) -> PathBuf {
        self.dir.join(part).join(document_name(key))
    }

    /// Reads a document. `None` if it is missing or damaged.
    pub(crate) fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let bytes = unless_absent(fs::read(path)).map_err(|error| self.failed(error))?;
        bytes.map_or(Ok(None), |bytes| versioned::decode(FORMAT, "the store of images", &bytes))
    }

    /// Replaces a document. Two pulls of one image may write at once, and what a crash leaves must be in `unfinished`.
    pub(crate) fn write(
        &self,
        part: &str,
        key: &str,
        value: &impl Serialize,
        durability: Durability,
    ) -> Result<()> {
        let write = || {
            let unfinished = Directory::locate_trusted(&self.dir.join(UNFINISHED))?;
            let mut new = AtomicFile::create(&unfinished)?;
            new.file.write_all(&versioned::encode(FORMAT, value))?;
            let dir = Directory::locate_trusted(&self.dir.join(part))?;
            new.commit_into(&dir, document_name(key).as_ref(), durability)
        };
        write().map_err(|error| self.failed(error))
    }

    /// The directory that has the layer with this key, for the present users.
    pub(crate) fn layer(&self, key: &str) -> PathBuf {
        self.dir.join(LAYERS).join(format!("{key}.{}", self.unpacker.owners()))
    }

    /// The files of each of an image's layers, the highest first. An overlay takes none twice.
    pub fn trees(&self, layers: &[String]) -> Vec<PathBuf> {
        let mut trees = Vec::new();
        for tree in layers.iter().rev().map(|key| self.layer(key).join("tree")) {
            if !trees.contains(&tree) {
                trees.push(tree);
            }
        }
        trees
    }

    /// Finds an image by its name or id. One that lacks a layer counts as absent.
    pub fn find(&self, name: &str) -> Result<Image> {
        let id = match digits(name) {
            Some(_) => Some(name.to_owned()),
            None => self.named(name)?.map(|named| named.id),
        };
        let image =
            id.map(|id| self.read::<Image>(&self.document(IMAGES, &id))).transpose()?.flatten();
        image.filter(|image| image.layers.iter().all(|key| self.layer(key).exists())).ok_or_else(
            || {
                let message = format!("the native runtime does not have the image {name}");
                Error::new(
                    ErrorKind::ImageUnavailable,
                    message,
                    "get it with `sandbox image pull`, or let `pull` be missing",
                )
            },
        )
    }

    pub(crate) fn named(&self, name: &str) -> Result<Option<NameRecord>> {
        self.read(&self.document(NAMES, &full_name(name)))
    }

    /// Records an image and its name. The caller holds the store, and has stored the layers.
    pub(crate) fn add(&self, named: &NameRecord, image: &Image) -> Result<()> {
        self.write(IMAGES, &image.id, image, Durability::Synced)?;
        self.write(NAMES, &named.name, named, Durability::Synced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a store that is only read, and whose sandboxes are all there.
    struct Reader;

    impl Unpacker for Reader {
        fn owners(&self) -> String {
            "1-1-1".into()
        }

        fn unpack(&self, _: &mut dyn Read, _: &Path, _: Below<'_>) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn delete(&self, _: &Path) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn exists(&self, _: &Path, _: &str) -> bool {
            true
        }
    }

    #[test]
    fn a_store_of_format_1_is_read_whole() {
        let dir = tempfile::tempdir().unwrap();
        let layer =
            "layers/c19744ac053d8eb3b62f65a60b6dd4c494f56a0a455130986ad1008b78029ad1.1-1-1/size";
        let files = [
            ("names/5c973e852fd6346f7e95.json", include_str!("../tests/v1/name.json")),
            ("images/299fc716dbc34d764476.json", include_str!("../tests/v1/image.json")),
            ("leases/4494afe15d6f94d93c27.json", include_str!("../tests/v1/lease.json")),
            (layer, "608880640"),
        ];
        for (path, content) in files.map(|(path, content)| (dir.path().join(path), content)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let store = Store::new(dir.path().into(), Arc::new(Reader));
        let facts = store.find("app").unwrap().facts().unwrap();
        assert_eq!((facts.user.as_deref(), facts.size), (Some("app"), 608_880_640));
        assert!(store.named("app").unwrap().unwrap().from_engine);
        assert!(store.list().unwrap()[0].in_use);
    }

    #[test]
    fn a_full_name_is_what_the_parser_makes_of_it() {
        let pinned = format!("@sha256:{}", "a".repeat(64));
        for registry in ["", "docker.io/", "index.docker.io/", "localhost/", "host:5000/", "a.b/"] {
            for path in ["app", "team/app", "a/b/c"] {
                for version in ["", ":1.2", &pinned, &format!(":1{pinned}")] {
                    let name = format!("{registry}{path}{version}");
                    assert_eq!(
                        full_name(&name),
                        name.parse::<oci_spec::distribution::Reference>().unwrap().whole()
                    );
                }
            }
        }
        assert_eq!(full_name("/tmp/app.tar"), "/tmp/app.tar");
    }
}
