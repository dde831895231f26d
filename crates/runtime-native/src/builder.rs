//! The layers of a Dockerfile's steps, served from the store of images.

use std::fs;
use std::io::{self, BufWriter, Read};
use std::path::Path;

use async_trait::async_trait;
use sandbox_domain::build::Build;
use sandbox_domain::build::plan::SCRATCH;
use sandbox_domain::build::steps::{CopyStep, ImageDraft, Layer};
use sandbox_domain::ports::{CopyFrom, LayerStore};
use sandbox_domain::runtime::hardware::{Cpu, Platform};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_images::{Store, context};
use sandbox_protocol::builds::Destination;

use crate::archive_helper::{self, HelperRoot};
use crate::native::{Native, blocking};
use crate::overlay::{ImageRoot, MountMode, UPPER};
use crate::saved_layers;

#[async_trait]
impl LayerStore for Native {
    async fn hold(&self) -> Result<Box<dyn Send + Sync>> {
        let store = self.puller.store.clone();
        Ok(Box::new(blocking(move || store.hold()).await?))
    }

    async fn base(&self, name: &str) -> Result<ImageDraft> {
        if name != SCRATCH {
            return self.puller.find(name).map(ImageDraft::from);
        }
        let store = self.puller.store.clone();
        let cpu = self
            .puller
            .platform
            .as_ref()
            .and_then(Platform::cpu)
            .or(Cpu::named(std::env::consts::ARCH));
        let architecture = cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
        Ok(ImageDraft {
            layers: vec![blocking(move || store.empty_layer()).await?],
            architecture,
            ..ImageDraft::default()
        })
    }

    fn cached(&self, key: &str) -> Result<Option<Option<Layer>>> {
        self.puller.store.cached_step(key)
    }

    fn remember(&self, key: &str, layer: Option<&Layer>) -> Result<()> {
        self.puller.store.remember_step(key, layer)
    }

    async fn digest(&self, build: &Build, copy: &CopyStep) -> Result<String> {
        let (build, copy) = (build.clone(), copy.clone());
        blocking(move || context::pack(&build, &copy, None).map_err(step_failed)).await
    }

    async fn copy(
        &self,
        below: &ImageDraft,
        from: CopyFrom<'_>,
        copy: &CopyStep,
    ) -> Result<(Option<Layer>, String)> {
        let (store, copy) = (self.puller.store.clone(), copy.clone());
        let below = ImageRoot::of_layers(store.trees(&below.layers));
        let source = match from {
            CopyFrom::Context(build) => Source::Context(build.clone()),
            CopyFrom::Image(image) => {
                Source::Image(ImageRoot::of_layers(store.trees(&image.layers)))
            }
        };
        let make = move || {
            let scratch = store.scratch_dir()?;
            let made = copy_layer(&store, &scratch, &below, &source, &copy);
            made.and_then(|made| archive_helper::delete(&scratch).map(|()| made))
        };
        blocking(move || make().map_err(step_failed)).await
    }

    async fn commit(&self, id: &str) -> Result<Option<Layer>> {
        let (dir, root) = self.with_image(id)?;
        let store = self.puller.store.clone();
        blocking(move || {
            let _lock = dir.lock()?;
            dir.end(false)?;
            let upper = dir.path.join(UPPER);
            let targets: Vec<_> =
                dir.description.mounts.iter().map(|mount| &mount.target).collect();
            let keep = || {
                let (jail, targets) =
                    (HelperRoot::Dir(&upper, root.ids()), serde_json::to_string(&targets)?);
                archive_helper::unpack(&jail, "remove-mount-points", &targets, &mut io::empty())?;
                adopt(&store, &root, &upper)
            };
            keep().map_err(step_failed)
        })
        .await
    }

    fn store(&self, image: &ImageDraft, names: &[String]) -> Result<String> {
        let names: Vec<_> = names.iter().map(|name| self.puller.stored_name(name)).collect();
        self.puller.store.add_built_image(image, &names)
    }
}

enum Source {
    Context(Build),
    Image(ImageRoot),
}

fn step_failed(error: io::Error) -> Error {
    let reason = error.to_string();
    Error::new(
        ErrorKind::ImageUnavailable,
        &reason,
        "correct that step, or the files that it names",
    )
    .caused_by_text(&reason)
}

fn copy_layer(
    store: &Store,
    scratch: &Path,
    below: &ImageRoot,
    source: &Source,
    copy: &CopyStep,
) -> io::Result<(Option<Layer>, String)> {
    let destination =
        Destination { path: copy.destination.clone(), owner: copy.owner.clone(), mode: copy.mode };
    let (destination, tree) = (serde_json::to_string(&destination)?, scratch.join("tree"));
    let unpack =
        |files: &mut dyn Read| saved_layers::make_over(below, &tree, "copy", &destination, files);
    let digest = match source {
        Source::Context(build) => std::thread::scope(|scope| {
            let (mut files, writer) = io::pipe()?;
            let pack = move || {
                context::pack(build, copy, Some(&mut BufWriter::with_capacity(256 << 10, writer)))
            };
            let packing = std::thread::Builder::new().spawn_scoped(scope, pack)?;
            let unpacked = unpack(&mut files);
            drop(files);
            match (packing.join().unwrap_or(Err(io::ErrorKind::Other.into())), unpacked) {
                (Err(error), Err(cause)) if error.kind() == io::ErrorKind::BrokenPipe => Err(cause),
                (packed, unpacked) => packed.and_then(|digest| unpacked.map(|()| digest)),
            }
        })?,
        Source::Image(image) => {
            // A read-only overlay takes this as its highest layer.
            let reader = scratch.join("source");
            fs::create_dir(&reader)?;
            image.ids().make_dir(&reader.join(UPPER))?;
            let jail = HelperRoot::Overlay(&reader, image, MountMode::ReadOnly);
            unpack(&mut archive_helper::pack(
                &jail,
                "pack-sources",
                &serde_json::to_string(&copy.sources)?,
            )?)?;
            String::new()
        }
    };
    Ok((adopt(store, below, &tree)?, digest))
}

/// Makes a layer of an upper directory that nothing has mounted. `None` if that is empty.
fn adopt(store: &Store, root: &ImageRoot, upper: &Path) -> io::Result<Option<Layer>> {
    if upper.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(None);
    }
    let fill = |tree: &Path| match fs::rename(upper, tree) {
        // A directory that a lesser user has closed cannot be measured from here.
        Ok(()) => Ok(sandbox_fs::size_of(tree).unwrap_or(0)),
        // The store may be on another disk.
        Err(_) => saved_layers::copy(root, upper, tree),
    };
    store.add_built_layer(&upper.to_string_lossy(), fill).map(Some)
}
