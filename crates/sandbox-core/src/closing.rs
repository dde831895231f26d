//! Stopping, removing and purging a task's sandbox.

use std::collections::BTreeSet;
use std::path::Path;

use sandbox_domain::folders::task_folder;
use sandbox_domain::ports::Engine;
use sandbox_domain::reaping::origin;
use sandbox_domain::record::Record;
use sandbox_domain::settings::{Choices, Given, Network, Tag};
use sandbox_domain::volumes::{Origin, Volume};
use sandbox_domain::{Error, ErrorKind, Result};

use crate::task::{Call, Task};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Removal {
    KeepFolders,
    Purge,
}

pub(crate) async fn stop_and_remove(engine: &dyn Engine, id: &str) -> Result<()> {
    // The stop is a courtesy to the processes. The removal is what counts.
    if let Err(error) = engine.stop(id).await {
        tracing::debug!(%error, "removing a sandbox that did not stop");
    }
    engine.remove(id, true).await.map(drop)
}

impl Task {
    /// False if the task has no sandbox.
    pub async fn stop(&self) -> Result<bool> {
        let scene = self.look().await?;
        let mut any = false;
        for known in scene.found.iter().filter(|known| !known.stamp.private) {
            scene.engine.stop(&known.instance.id).await?;
            any = true;
        }
        Ok(any)
    }

    /// False if there was nothing to remove.
    pub async fn remove(&self, removal: Removal) -> Result<bool> {
        let scene = self.look().await?;
        let purge = removal == Removal::Purge;
        let mut last = scene.record;
        let mut any = false;
        // A private sandbox is its owner's, unless it has the folders that are about to go.
        for known in scene
            .found
            .iter()
            .filter(|known| !known.stamp.private || (purge && known.stamp.effective().persistent))
        {
            stop_and_remove(&*scene.engine, &known.instance.id).await?;
            last = Some(Record {
                stamp: known.stamp.clone(),
                endpoint: scene.engine.place().endpoint,
                boot: None,
            });
            any = true;
        }
        // The settings are forgotten, but a later purge must still find the engine and an image.
        let tombstone = format!("{}.removed", self.identity.name());
        if let Some(last) = last.as_ref().filter(|last| last.stamp.effective().persistent) {
            self.host.save(&tombstone, &last.encode()).await?;
        }
        self.forget(&*scene.engine).await?;
        if purge {
            let last = self
                .host
                .load(&tombstone)
                .await?
                .map_or(Ok(None), |bytes| Record::decode(&bytes))?;
            any |= self.purge(&*scene.engine, last.as_ref()).await?;
            self.host.delete(&tombstone).await?;
        }
        Ok(any)
    }

    async fn purge(&self, engine: &dyn Engine, last: Option<&Record>) -> Result<bool> {
        self.purge_volumes(engine).await?;
        if let Some(last) = last.filter(|last| last.endpoint != engine.place().endpoint) {
            self.purge_volumes(&*self.reach_recorded(last).await?).await?;
        }
        let folder = task_folder(&self.host.facts(&[]).state_dir, &self.identity.name());
        let existed = !self.host.facts(std::slice::from_ref(&folder)).paths.is_empty();
        if existed && !self.host.delete_folder(&folder).await? {
            let emptied = self
                .empty_from_inside(
                    &folder,
                    last.map_or(&self.choices.given, |last| &last.stamp.choices.given),
                )
                .await;
            if !self.host.delete_folder(&folder).await? {
                let why = emptied.err().map(|error| format!(" ({error})")).unwrap_or_default();
                let message = format!(
                    "{} holds files of another user, which could not be deleted{why}",
                    folder.display()
                );
                return Err(Error::new(
                    ErrorKind::PermissionDenied,
                    message,
                    "purge again with {set image}, to do it in a container, or delete the folder as root",
                ));
            }
        }
        Ok(existed || last.is_some())
    }

    async fn purge_volumes(&self, engine: &dyn Engine) -> Result<()> {
        let identity = self.identity_on(engine);
        let Some(volumes) = engine.volumes() else { return Ok(()) };
        volumes.purge(&identity.name()).await?;
        for stray in volumes.strays(&identity.selector()).await? {
            if origin(&stray, &identity).is_some_and(|stamp| {
                stamp.profile == identity.profile && stamp.task == identity.task
            }) {
                volumes.remove_stray(&stray.name).await?;
            }
        }
        Ok(())
    }

    /// What a sandbox's root made, only a sandbox's root may be able to delete.
    async fn empty_from_inside(&self, folder: &Path, made_with: &Given) -> Result<()> {
        const MOUNTED: &str = "/purged";
        let volume = Volume {
            source: Origin::Host(folder.into()),
            target: MOUNTED.parse()?,
            read_only: false,
            relabel: None,
        };
        let given = Given {
            network: Some(Network::Off),
            volumes: Some(BTreeSet::from([volume])),
            ..Given::default()
        };
        let same_root =
            Given { runtime: made_with.runtime, image: made_with.image.clone(), ..given };
        let given = same_root.or(made_with.only(|setting| setting.is(Tag::ReachesEngine)));
        let call = Call { private: true, guarded: Vec::new(), ..self.call.clone() };
        let sandbox = Task {
            choices: Choices { given, ..Choices::default() },
            call,
            shortcut: None,
            ..self.clone()
        }
        .open()
        .await?;
        let files = sandbox.files().user("0");
        let emptied = async {
            for entry in files.list(MOUNTED).await? {
                files.remove_all(&format!("{MOUNTED}/{}", entry.name())).await?;
            }
            Ok(())
        };
        emptied.await.and(sandbox.close().await)
    }
}
