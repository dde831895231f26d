//! Getting an image into the store: from an archive, a local engine or a registry.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use oci_client::Reference;
use sandbox_domain::caller::Caller;
use sandbox_domain::hardware::{Cpu, Platform};
use sandbox_domain::network::orders::WayOut;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::{Error, ErrorKind, Progress, Result};
use sandbox_engine::refusals::failed_pull;
use sandbox_engine::{Dialect, logins};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use crate::archive::Archive;
use crate::engines;
use crate::layers::{MOST_LAYERS, sha256};
use crate::manifests::{self, Recipe, Source};
use crate::registry::Registry;
use crate::store::{Image, Store, UNFINISHED, digits};

const LAYERS_AT_ONCE: usize = 3;
const REPORTS: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Puller {
    pub store: Store,
    pub caller: Arc<Caller>,
    /// Whether an archive's images get the names that it has for them. One that a sandbox is merely to run on must change no other name.
    pub takes_names: bool,
}

/// One pull. All its methods block.
struct Pull {
    puller: Puller,
    name: String,
    platform: Option<Platform>,
    runtime: Handle,
    bytes: AtomicU64,
    total: AtomicU64,
}

struct Counted<'a>(Box<dyn Read + 'a>, &'a AtomicU64);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| _ = self.1.fetch_add(*length as u64, Relaxed))
    }
}

impl Puller {
    /// The file, if `name` is that of an archive.
    fn archive_at(&self, name: &str) -> Option<PathBuf> {
        let spelt = ["oci-archive:", "docker-archive:"]
            .iter()
            .find_map(|transport| name.strip_prefix(transport));
        let is_path = ["/", "./", "../"].iter().any(|start| name.starts_with(start));
        let path =
            self.caller.here.clone().unwrap_or_default().join(spelt.or(is_path.then_some(name))?);
        Some(path.components().collect())
    }

    /// What the store calls it. An archive's name is the same from any folder.
    pub fn stored_name(&self, name: &str) -> String {
        self.archive_at(name).map_or(name.into(), |path| path.display().to_string())
    }

    /// Gives the names that it has stored.
    pub async fn pull(
        &self,
        name: &str,
        platform: Option<&Platform>,
        progress: OnProgress,
    ) -> Result<Vec<String>> {
        let pull = Arc::new(Pull {
            puller: self.clone(),
            name: name.into(),
            platform: platform.cloned(),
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
        let own = pull.clone();
        let mut work = tokio::task::spawn_blocking(move || own.run());
        let ended = loop {
            report(false);
            if let Ok(ended) = tokio::time::timeout(REPORTS, &mut work).await {
                break ended;
            }
        };
        report(true);
        ended.unwrap_or_else(|error| Err(failed_pull(name, &error.to_string())))
    }
}

impl Pull {
    fn run(&self) -> Result<Vec<String>> {
        let store = &self.puller.store;
        store.clear_unfinished()?;
        let (held, scratch) = (store.hold()?, store.folder.join(UNFINISHED));
        let names = match self.puller.archive_at(&self.name) {
            Some(path) => self.load(&path, &scratch)?,
            None => self.fetch(&scratch).map(|()| vec![self.name.clone()])?,
        };
        drop(held);
        // The image that had the name before may be of no more use.
        let _ = store.collect();
        Ok(names)
    }

    /// The first image is also named by the file's path.
    fn load(&self, path: &Path, scratch: &Path) -> Result<Vec<String>> {
        let failed = |error: io::Error| {
            let message = format!("cannot take an image from {}: {error}", path.display());
            let hint = "give a file that `docker save`, `podman save` or `skopeo copy` wrote";
            Error::new(ErrorKind::ImageUnavailable, message, hint)
                .caused_by_words(&error.to_string())
        };
        let (archive, mut stored) = (Archive::open(path, scratch).map_err(failed)?, Vec::new());
        for (mut names, recipe) in archive.images(self.platform.as_ref()).map_err(failed)? {
            let image = self.assemble(&archive, &recipe).map_err(failed)?;
            names.retain(|name| self.puller.takes_names && name.parse::<Reference>().is_ok());
            names.extend(stored.is_empty().then(|| path.display().to_string()));
            names.iter().try_for_each(|name| self.puller.store.add(name, &image, false))?;
            stored.append(&mut names);
        }
        if stored.is_empty() {
            Err(failed(io::Error::other("it has no image")))
        } else {
            Ok(stored)
        }
    }

    fn fetch(&self, scratch: &Path) -> Result<()> {
        let (Puller { store, caller, .. }, name) = (&self.puller, &self.name);
        let failed = |error: io::Error| failed_pull(name, &error.to_string());
        let reference: Reference = name
            .parse()
            .map_err(|error: oci_client::ParseError| failed_pull(name, &error.to_string()))?;
        if store.named(name)?.is_none_or(|named| named.from_engine)
            && let Some(archive) = engines::save(caller, name, scratch).map_err(failed)?
            && let Some((_, recipe)) =
                archive.images(self.platform.as_ref()).map_err(failed)?.first()
            && self.is_for_the_platform(recipe)
        {
            return store.add(name, &self.assemble(&archive, recipe).map_err(failed)?, true);
        }
        let (login, trouble) = self
            .runtime
            .block_on(logins::search(logins::files(caller, Dialect::Docker), reference.clone()));
        let pull = || {
            let (registry, top) =
                Registry::open(&reference, login, &WayOut::of(caller), &self.runtime)?;
            let recipe = manifests::recipe(
                &registry,
                serde_json::from_slice(&top)?,
                self.platform.as_ref(),
            )?;
            self.assemble(&registry, &recipe)
        };
        let image = pull().map_err(|error| match trouble {
            Some(trouble) => {
                failed_pull(name, &format!("{error}; no login was sent, since {trouble}"))
            }
            None => failed(error),
        })?;
        store.add(name, &image, false)
    }

    fn is_for_the_platform(&self, recipe: &Recipe) -> bool {
        let config: Value = serde_json::from_slice(&recipe.config).unwrap_or_default();
        let cpu = config["architecture"].as_str().and_then(Cpu::named);
        self.platform.as_ref().is_none_or(|platform| !platform.excludes(cpu.as_ref()))
    }

    /// Stores the layers that the store lacks.
    fn assemble(&self, source: &dyn Source, recipe: &Recipe) -> io::Result<Image> {
        let config: Value = serde_json::from_slice(&recipe.config)?;
        let listed = config["rootfs"]["diff_ids"].as_array().into_iter().flatten();
        let keys: Option<Vec<String>> =
            listed.map(|id| Some(digits(id.as_str()?)?.into())).collect();
        let keys = keys
            .filter(|keys| keys.len() == recipe.layers.len())
            .ok_or(io::Error::other("its configuration does not list its layers"))?;
        if !(1..=MOST_LAYERS).contains(&keys.len())
            || config["os"].as_str().is_some_and(|os| os != "linux")
        {
            return Err(io::Error::other(format!(
                "it is not an image for Linux of 1 to {MOST_LAYERS} layers"
            )));
        }
        let store = &self.puller.store;
        for (key, (_, size)) in keys.iter().zip(&recipe.layers) {
            self.total.fetch_add(if store.layer(key).exists() { 0 } else { *size }, Relaxed);
        }
        let next = AtomicUsize::new(0);
        let work = || {
            let mut size = 0;
            while let Some((key, (blob, _))) =
                keys.iter().zip(&recipe.layers).nth(next.fetch_add(1, Relaxed))
            {
                let open =
                    || Ok(Box::new(Counted(source.blob(blob)?, &self.bytes)) as Box<dyn Read>);
                size += store.fetch_layer(key, open).map_err(|error| {
                    next.store(keys.len(), Relaxed);
                    io::Error::new(error.kind(), format!("the layer {key:.12}: {error}"))
                })?;
            }
            Ok(size)
        };
        let size = std::thread::scope(|scope| {
            let others: Vec<_> = (1..LAYERS_AT_ONCE)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let others = others
                .into_iter()
                .map(|other| other.join().unwrap_or(Err(io::ErrorKind::Other.into())));
            others.chain([own]).sum::<io::Result<u64>>()
        })?;
        Ok(Image {
            id: format!("sha256:{}", sha256(Sha256::new_with_prefix(&recipe.config))),
            architecture: config["architecture"].as_str().unwrap_or_default().into(),
            config: config["config"].clone(),
            layers: keys,
            size,
            base: None,
            labels: Default::default(),
        })
    }
}
