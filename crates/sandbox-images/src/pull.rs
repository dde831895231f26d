//! Getting an image into the store: from an archive, a local engine or a registry.
//!
//! A name that starts with `/`, `./`, `oci-archive:` or `docker-archive:` is an archive, which may be compressed. As a
//! sandbox's image it must hold one image, and it goes to `native` even where there is an engine. Any other name with
//! no tag means `latest`. An image for another platform is stored as `NAME for PLATFORM`.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oci_spec::distribution::{ParseError, Reference};
use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::network::gate_config::ProxySettings;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::runtime::hardware::{Cpu, Platform};
use sandbox_domain::settings::ImageName;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::sha256_hex;
use sandbox_domain::{Error, ErrorKind, Progress, Result};
use sandbox_engine::refusals::failed_pull;
use sandbox_engine::{Dialect, logins};
use sandbox_fs::GaveUp;
use sandbox_protocol::builds::NEEDS_LOWER_LAYERS;
use serde_json::Value;
use tokio::runtime::Handle;
use tracing::{Span, debug, info, warn};

use crate::archive::Archive;
use crate::layers::MAX_LAYERS;
use crate::local_engine;
use crate::manifests::{self, ImageParts, ImageSource};
use crate::registry::Registry;
use crate::registry_settings::{self, Endpoint};
use crate::store::{Below, Image, NameRecord, Store, UNFINISHED, digits, full_name};

const MAX_PARALLEL_LAYERS: usize = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Finds and pulls images for one caller and platform.
#[derive(Clone)]
pub struct Puller {
    pub store: Store,
    pub caller: Arc<Caller>,
    /// `None` stands for this machine's.
    pub platform: Option<Platform>,
    /// Whether an archive's images get the names that it has for them. One that a sandbox is merely to run on
    /// must change no other name.
    pub takes_names: bool,
}

/// One pull. All its methods block.
struct Pull {
    puller: Puller,
    name: String,
    runtime: Handle,
    bytes: AtomicU64,
    total: AtomicU64,
}

/// A layer's bytes, which may not be more than its manifest says.
struct Download<'a> {
    bytes: Box<dyn Read + 'a>,
    left: u64,
    progress: &'a AtomicU64,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.progress.fetch_add(length as u64, Relaxed);
        let too_long = || io::Error::other("it is longer than its manifest says");
        self.left = self.left.checked_sub(length as u64).ok_or_else(too_long)?;
        Ok(length)
    }
}

/// A file's length and time, which change when it is written anew.
fn version_of(archive: &Path) -> Option<String> {
    let file = if archive.is_dir() { &archive.join("index.json") } else { archive };
    let file = file.metadata().ok().filter(|file| file.is_file())?;
    Some(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}

impl Puller {
    /// The file, if `name` is that of an archive.
    fn archive_at(&self, name: &str) -> Option<PathBuf> {
        let here = self.caller.here.clone().unwrap_or_default();
        Some(lexically(&here, ImageName::archive_in(name)?.as_ref()))
    }

    /// What the store calls `name`. An archive's is the same from any directory, and each platform has names of its own.
    pub fn stored_name(&self, name: &str) -> String {
        let name = self
            .archive_at(name)
            .map_or_else(|| full_name(name), |path| path.display().to_string());
        let usual = std::env::consts::ARCH.parse::<Platform>().ok();
        match &self.platform {
            Some(platform) if self.platform != usual && digits(&name).is_none() => {
                format!("{name} for {platform}")
            }
            _ => name,
        }
    }

    /// Finds a stored image. That of an archive which has been written anew counts as not stored.
    pub fn find(&self, name: &str) -> Result<Image> {
        if let Some(saved_root) = self.store.find(name).ok().filter(|image| image.base.is_some()) {
            return Ok(saved_root);
        }
        let stored = self.stored_name(name);
        if let Some(now) = self.archive_at(name).as_deref().and_then(version_of)
            && self.store.named(&stored)?.is_some_and(|named| named.archive != Some(now))
        {
            return Err(Error::new(
                ErrorKind::ImageUnavailable,
                format!("{name} has changed since it was read"),
                "let `pull` be missing",
            ));
        }
        self.store.find(&stored)
    }

    /// Gets the image `name` into the store, and gives the names that it has stored.
    pub async fn pull(&self, name: &str, progress: OnProgress) -> Result<Vec<String>> {
        let pull = Arc::new(Pull {
            puller: self.clone(),
            name: name.into(),
            runtime: Handle::current(),
            bytes: 0.into(),
            total: 0.into(),
        });
        let report = |finished| {
            let total = Some(pull.total.load(Relaxed)).filter(|total| *total > 0);
            progress(Progress::new(
                &format!("pulling {name}"),
                pull.bytes.load(Relaxed),
                total,
                finished,
            ));
        };
        info!(image = name, "pulling an image");
        let started = Instant::now();
        let own = pull.clone();
        let span = Span::current();
        let mut work = tokio::task::spawn_blocking(move || span.in_scope(|| own.run()));
        let ended = loop {
            report(false);
            if let Ok(ended) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
                break ended;
            }
        };
        report(true);
        let names = ended.unwrap_or_else(|error| Err(failed_pull(name, &error.to_string())));
        let (elapsed, bytes) = (started.elapsed(), pull.bytes.load(Relaxed));
        match &names {
            Ok(_) => info!(image = name, ?elapsed, bytes, "pulled an image"),
            // The message goes to the caller alone: it may quote a signed URL or a credential helper.
            Err(error) => {
                warn!(image = name, ?elapsed, bytes, kind = ?error.kind(), "a pull failed")
            }
        }
        names
    }
}

impl Pull {
    fn run(&self) -> Result<Vec<String>> {
        let store = &self.puller.store;
        store.clear_unfinished()?;
        let held = store.hold()?;
        let scratch = store.dir.join(UNFINISHED);
        let names = match self.puller.archive_at(&self.name) {
            Some(path) => self.load(&path, &scratch)?,
            None => self.fetch(&scratch).map(|()| vec![self.puller.stored_name(&self.name)])?,
        };
        drop(held);
        // The image that had the name before may be of no more use.
        if let Err(error) = store.collect() {
            warn!(%error, "cannot delete unused images");
        }
        Ok(names)
    }

    /// Stores an archive's images. A lone one is also named by the file's path, and a nameless one of several by its id.
    fn load(&self, path: &Path, scratch: &Path) -> Result<Vec<String>> {
        let failed = |error: io::Error| {
            if GaveUp::is_cause_of(&error) {
                return self.puller.store.failed(error);
            }
            let message = format!("cannot take an image from {}: {error}", path.display());
            let hint = "give a file that `docker save`, `podman save` or `skopeo copy` wrote";
            Error::new(ErrorKind::ImageUnavailable, message, hint)
                .caused_by_text(&error.to_string())
        };
        let version = version_of(path);
        let mut stored = Vec::new();
        let archive = Archive::open(path, scratch).map_err(failed)?;
        let images = archive.images(self.puller.platform.as_ref()).map_err(failed)?;
        if images.len() > 1 && !self.puller.takes_names {
            return Err(Error::new(
                ErrorKind::ImageUnavailable,
                format!("{} has {} images", path.display(), images.len()),
                "take them all with `sandbox image pull`, and then name one",
            ));
        }
        let is_single = images.len() == 1;
        for (mut names, parts) in images {
            let image = self.store_layers(&archive, &parts).map_err(failed)?;
            names.retain(|name| self.puller.takes_names && name.parse::<Reference>().is_ok());
            if is_single {
                names.push(path.display().to_string());
            } else if names.is_empty() {
                names.push(image.id.clone());
            }
            for name in names {
                let named = NameRecord { archive: version.clone(), ..self.named(&name, &image) };
                self.puller.store.add(&named, &image)?;
                stored.push(named.name);
            }
        }
        if stored.is_empty() {
            Err(failed(io::Error::other("it has no image")))
        } else {
            Ok(stored)
        }
    }

    fn named(&self, name: &str, image: &Image) -> NameRecord {
        NameRecord::new(self.puller.stored_name(name), image)
    }

    /// Stores the image from a local engine that has it, or else from its registry.
    fn fetch(&self, scratch: &Path) -> Result<()> {
        let (Puller { store, caller, .. }, name) = (&self.puller, &self.name);
        let failed = |error: io::Error| {
            if GaveUp::is_cause_of(&error) {
                return store.failed(error);
            }
            failed_pull(name, &error.to_string())
        };
        let reference: Reference =
            name.parse().map_err(|error: ParseError| failed_pull(name, &error.to_string()))?;
        if store.named(&self.puller.stored_name(name))?.is_none_or(|named| named.from_engine)
            && let Some(archive) = local_engine::save(caller, name, scratch).map_err(failed)?
            && let Some((_, parts)) =
                archive.images(self.puller.platform.as_ref()).map_err(failed)?.first()
            && self.is_for_the_platform(parts)
        {
            debug!("taking the image from a local engine");
            let image = self.store_layers(&archive, parts).map_err(failed)?;
            return store
                .add(&NameRecord { from_engine: true, ..self.named(name, &image) }, &image);
        }
        let mut last_failure = io::ErrorKind::NotFound.into();
        // A mirror that fails leaves it to the next place.
        for endpoint in registry_settings::endpoints(caller, &reference).map_err(failed)? {
            match self.fetch_from(&endpoint) {
                Ok(image) => return store.add(&self.named(name, &image), &image),
                Err(error) => last_failure = error,
            }
        }
        Err(failed(last_failure))
    }

    fn fetch_from(&self, endpoint: &Endpoint) -> io::Result<Image> {
        let (caller, image) = (&self.puller.caller, endpoint.image.clone());
        let (login, problem) =
            self.runtime.block_on(logins::search(logins::files(caller, Dialect::Docker), image));
        debug!(
            registry = endpoint.image.registry(),
            has_login = login.is_some(),
            "asking a registry"
        );
        let pull = || {
            let (registry, top) =
                Registry::open(endpoint, login, &ProxySettings::of(caller), &self.runtime)?;
            let parts = manifests::resolve(
                &registry,
                serde_json::from_slice(&top)?,
                self.puller.platform.as_ref(),
            )?;
            self.store_layers(&registry, &parts)
        };
        pull().map_err(|error| match problem {
            Some(problem) if !GaveUp::is_cause_of(&error) => {
                io::Error::other(format!("{error}; no login was sent, since {problem}"))
            }
            _ => error,
        })
    }

    fn is_for_the_platform(&self, parts: &ImageParts) -> bool {
        let config: Value = serde_json::from_slice(&parts.config).unwrap_or_default();
        let cpu = config["architecture"].as_str().and_then(Cpu::named);
        self.puller.platform.as_ref().is_none_or(|platform| !platform.excludes(cpu.as_ref()))
    }

    /// Checks an image's configuration, and stores the layers that the store lacks.
    fn store_layers(&self, source: &dyn ImageSource, parts: &ImageParts) -> io::Result<Image> {
        let config: Value = serde_json::from_slice(&parts.config)?;
        if !self.is_for_the_platform(parts) {
            let cpu = &config["architecture"];
            return Err(io::Error::other(format!("it is for the CPU {cpu} alone")));
        }
        let listed = config["rootfs"]["diff_ids"].as_array().into_iter().flatten();
        let digests: Option<Vec<String>> =
            listed.map(|id| Some(digits(id.as_str()?)?.into())).collect();
        let digests = digests
            .filter(|digests| digests.len() == parts.layers.len())
            .ok_or(io::Error::other("its configuration does not list its layers"))?;
        if !(1..=MAX_LAYERS).contains(&digests.len())
            || config["os"].as_str().is_some_and(|os| os != "linux")
        {
            return Err(io::Error::other(format!(
                "it is not an image for Linux of 1 to {MAX_LAYERS} layers"
            )));
        }
        let store = &self.puller.store;
        for (key, (_, size)) in digests.iter().zip(&parts.layers) {
            self.total.fetch_add(if store.layer(key).exists() { 0 } else { *size }, Relaxed);
        }
        let fetch = |index: usize, key: &str, below: Below<'_>| {
            let (blob, stated_size) = &parts.layers[index];
            let open = || {
                let download = Download {
                    bytes: source.blob(blob)?,
                    left: *stated_size,
                    progress: &self.bytes,
                };
                Ok(Box::new(download) as Box<dyn Read>)
            };
            store.fetch_layer(key, &digests[index], below, open).map_err(|error| {
                if GaveUp::is_cause_of(&error) {
                    return error;
                }
                io::Error::new(error.kind(), format!("the layer {:.12}: {error}", digests[index]))
            })
        };
        // A layer that depends on those below it is stored under a key that names them all.
        let chain_key = |index: usize| sha256_hex(digests[..=index].join(" "));
        let by_itself = |index: usize| {
            if store.layer(&chain_key(index)).exists() {
                return Ok(None);
            }
            match fetch(
                index,
                &digests[index],
                if index == 0 { Below::Nothing } else { Below::Anything },
            ) {
                Err(error) if error.to_string().ends_with(NEEDS_LOWER_LAYERS) => Ok(None),
                fetched => fetched.map(Some),
            }
        };
        let (mut keys, mut size) = (Vec::new(), 0);
        for (index, own_size) in in_parallel(digests.len(), by_itself)?.into_iter().enumerate() {
            let key = if own_size.is_some() { digests[index].clone() } else { chain_key(index) };
            size += own_size
                .map_or_else(|| fetch(index, &key, Below::Trees(&store.trees(&keys))), Ok)?;
            keys.push(key);
        }
        Ok(Image {
            id: format!("sha256:{}", sha256_hex(&parts.config)),
            architecture: config["architecture"].as_str().unwrap_or_default().into(),
            config: config["config"].clone(),
            layers: keys,
            size,
            base: None,
            labels: Default::default(),
        })
    }
}

/// Does `work` for each number below `count`, a few at a time, and gives the results in order. After a failure no more is begun.
fn in_parallel<T: Send>(
    count: usize,
    work: impl Fn(usize) -> io::Result<T> + Sync,
) -> io::Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|index| *index < count);
        let done = indices
            .map(|index| Ok((index, work(index).inspect_err(|_| next.store(count, Relaxed))?)));
        done.collect::<io::Result<Vec<_>>>()
    };
    let shares = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others: Vec<_> = (1..MAX_PARALLEL_LAYERS).filter_map(spawn).collect();
        let own = take_turns();
        let others = others
            .into_iter()
            .map(|other| other.join().unwrap_or(Err(io::ErrorKind::Other.into())));
        others.chain([own]).collect::<io::Result<Vec<_>>>()
    })?;
    Ok(BTreeMap::from_iter(shares.into_iter().flatten()).into_values().collect())
}
