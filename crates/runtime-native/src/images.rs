//! The ports for images, archives and saved roots, served from the store of images.

use std::io::{self, Cursor, Read};
use std::path::Path;

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::{Plan, Root};
use sandbox_domain::ports::{GuestFiles, ImageCopy, Images, OnProgress, Roots};
use sandbox_domain::runtime::capabilities::ImageFacts;
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::Created;
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::archives::{Archives, BUFFER_SIZE, GuestDirectory, OnTypeConflict, Tar};
use sandbox_engine::refusals::Answer;
use sandbox_engine::{image_contents, seed};
use sandbox_images::Lease;
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::archive_helper::{self, HelperRoot};
use crate::errors::gone;
use sandbox_fs::{size_of, unless_absent};

use crate::native::{Native, blocking};
use crate::overlay::{ImageRoot, MountMode, UPPER};
use crate::probe;
use crate::sandbox_dir::SandboxDir;
use crate::sandbox_dir::TMP_ON_DISK;
use crate::saved_layers;
use crate::setup::id_map::IdMap;
use crate::unpacked;
use crate::unpacker::store_at;

impl Native {
    /// Makes the sandbox's directory, and leases its image, which cannot be removed from then on.
    pub(crate) async fn create_dir(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        let Root::Image { name, .. } = &plan.root else {
            return SandboxDir::create(&self.root, plan, guest, None);
        };
        let store = &self.puller.store;
        let own = store.clone();
        let _held = blocking(move || own.hold()).await?;
        let image = self.puller.find(name)?;
        let root = ImageRoot {
            store: store.dir.clone(),
            image: image.id.clone(),
            layers: store.trees(&image.layers),
            subordinate: IdMap::for_images().subordinate,
            is_throwaway: plan.metadata.private,
        };
        store.add_lease(&Lease {
            sandboxes: self.root.clone(),
            sandbox: SandboxDir::id_for(plan),
            image: image.id,
        })?;
        SandboxDir::create(&self.root, plan, guest, Some(root))
    }

    pub(crate) fn with_image(&self, id: &str) -> Result<(SandboxDir, ImageRoot)> {
        let dir = self.find(id)?.ok_or_else(|| gone(&self.root))?;
        let root = dir.description.root.clone().ok_or_else(|| gone(&self.root))?;
        Ok((dir, root))
    }
}

#[async_trait]
impl Images for Native {
    async fn describe(&self, name: &str) -> Result<ImageFacts> {
        self.puller.find(name)?.facts()
    }

    /// Ignores the platform, which the puller has already, since it is part of a stored name.
    async fn pull(&self, name: &str, _: Option<&Platform>, progress: OnProgress) -> Result<()> {
        blocking(probe::try_namespaces).await?;
        self.puller.pull(name, progress).await.map(drop)
    }

    async fn survey_image(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents> {
        image_contents::survey_image(self, helper, image).await
    }

    async fn copy(&self, copying: &ImageCopy<'_>, progress: OnProgress) -> Result<()> {
        seed::copy(self, copying, progress).await
    }
}

#[async_trait]
impl Archives for Native {
    async fn make(&self, plan: &Plan, _: GuestDirectory<'_>) -> Result<Created> {
        self.create_dir(plan, &GuestFiles { program: Default::default(), boot: String::new() })
            .await
    }

    async fn export(&self, id: &str, path: &str) -> Result<Option<Tar>> {
        let (dir, root) = self.with_image(id)?;
        let path = path.to_owned();
        let (pieces, mut received) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let pass_on = || {
                let jail = HelperRoot::Overlay(&dir.path, &root, MountMode::ReadOnly);
                let mut packed = archive_helper::pack(&jail, "pack", &path)?;
                loop {
                    let mut piece = Vec::new();
                    if (&mut packed).take(BUFFER_SIZE as u64).read_to_end(&mut piece)? == 0
                        || pieces.blocking_send(Ok(Cursor::new(piece))).is_err()
                    {
                        return Ok(());
                    }
                }
            };
            pass_on().or_else(|error: io::Error| pieces.blocking_send(Err(error)))
        });
        let Some(first) = received.recv().await else { return Ok(None) };
        let mut first = Some(first);
        let all = futures_util::stream::poll_fn(move |context| {
            first.take().map_or_else(|| received.poll_recv(context), |first| Some(first).into())
        });
        Ok(Some(Box::pin(StreamReader::new(all))))
    }

    /// Unpacks at `path`, which is in the root, or is the target of a durable directory.
    async fn import(&self, id: &str, path: &str, tar: Tar, _: OnTypeConflict) -> Result<Answer> {
        let (dir, root) = self.with_image(id)?;
        let path = path.to_owned();
        let mut tar = SyncIoBridge::new(tar);
        blocking(move || {
            let mount = dir.description.mounts.iter().find(|mount| mount.target == path);
            let (jail, path) = match mount.map(|mount| &mount.source) {
                Some(MountSource::DurableDirectory(durable)) => {
                    (HelperRoot::Dir(durable, root.ids().unshifted()), "/")
                }
                _ => (HelperRoot::Overlay(&dir.path, &root, MountMode::Writable), &*path),
            };
            let unpacked = archive_helper::unpack(&jail, "unpack", path, &mut tar);
            Ok(unpacked.map(drop).map_err(|error| error.to_string()))
        })
        .await
    }
}

#[async_trait]
impl Roots for Native {
    async fn image_of(&self, id: &str) -> Result<String> {
        Ok(self.with_image(id)?.1.image)
    }

    async fn size(&self, id: &str) -> Result<Option<u64>> {
        let Some(dir) = self.find(id)? else { return Ok(None) };
        let measure = move || {
            let size = |part| unless_absent(size_of(&dir.path.join(part))).ok();
            let parts: Option<Vec<_>> =
                [UPPER, TMP_ON_DISK, unpacked::FILES].into_iter().map(size).collect();
            Ok(parts.map(|sizes| sizes.into_iter().flatten().sum()))
        };
        blocking(measure).await
    }

    /// Always true: all that it writes is in its directory, with nothing in between that could keep it back.
    async fn shows(&self, _: &str, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn storing(&self, _: &str) -> Result<RootStorage> {
        Ok(RootStorage::Exact)
    }

    async fn save(&self, id: &str, saved: &SavedRoot, _: RootStorage, _: &Path) -> Result<()> {
        let (dir, root) = self.with_image(id)?;
        let name = saved.image.clone();
        blocking(move || {
            let (store, upper) = (store_at(root.store.clone()), dir.path.join(UPPER));
            let below = store.find(&root.image)?;
            store.save_root(&name, &below, dir.description.labels, |tree, merge| match merge {
                Some(merge) => saved_layers::merge(&root, merge, &upper, tree),
                None => saved_layers::copy(&root, &upper, tree),
            })
        })
        .await
    }

    async fn saved(&self, labels: &Labels) -> Result<Vec<String>> {
        self.puller.store.saved_roots(labels)
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        let (store, name) = (self.puller.store.clone(), image.to_owned());
        blocking(move || store.discard_root(&name)).await
    }
}
