//! Finding, tagging and deleting templates, and making one of a sandbox.

use sandbox_core::Task;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::serve::egress::Egress;
use sandbox_domain::serve::launch::{Launch, Size};
use sandbox_domain::serve::template::{
    BASE, Build, BuildLog, DEFAULT_TAG, Status, Template, not_found, split,
};
use sandbox_domain::{Error, ErrorKind, Result};

use super::backend::Backend;

/// The name of the one snapshot that a build's task holds.
pub(super) const SNAPSHOT: &str = "template";
/// The most templates and snapshots of all clients together.
const MAX_TEMPLATES: usize = 10_000;

impl Backend {
    /// One of `owner`'s templates, by its name or its id. A tag after either is ignored.
    pub async fn template(&self, owner: &str, reference: &str) -> Result<Template> {
        let (name, _) = split(reference);
        for id in [&Template::id_for(owner, name), name] {
            if let Some(template) =
                self.store.get::<Template>(id).await?.filter(|it| it.owner == owner)
            {
                return Ok(template.settled(self.now()));
            }
        }
        Err(not_found(reference))
    }

    /// As [`template`](Self::template), unless all its builds have failed. Clients take one that exists as built.
    pub async fn built_template(&self, owner: &str, reference: &str) -> Result<Template> {
        let template = self.template(owner, reference).await?;
        let is_usable = match split(reference) {
            (_, None) => template
                .builds
                .iter()
                .any(|build| matches!(build.status, Status::Building | Status::Ready)),
            (_, tag) => template.ready(tag).is_some(),
        };
        if is_usable { Ok(template) } else { Err(not_found(reference)) }
    }

    /// The templates and snapshots of `owner`, the oldest first.
    pub async fn templates(&self, owner: &str) -> Result<Vec<Template>> {
        let all = self.store.all::<Template>().await?.into_iter();
        let mut own: Vec<_> =
            all.filter(|it| it.owner == owner).map(|it| it.settled(self.now())).collect();
        own.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        Ok(own)
    }

    /// Adds a build that waits for its steps to the template `NAME[:TAG]`, which is made if need be.
    pub async fn request_build(
        &self,
        owner: &str,
        reference: &str,
        tags: &[String],
        size: Size,
    ) -> Result<(Template, Build)> {
        self.ceiling.check_size(size)?;
        let ((name, tag), now, hex) = (split(reference), self.now(), self.random_hex(30));
        let mut tags: Vec<String> =
            tag.map(String::from).into_iter().chain(tags.iter().cloned()).collect();
        if tags.is_empty() {
            tags.push(DEFAULT_TAG.into());
        }
        let id = format!(
            "{}-{}-4{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..15],
            &hex[15..18],
            &hex[18..]
        );
        let build = Build {
            id,
            created: now,
            updated: now,
            launch: Launch { size, ..Launch::default() },
            ..Build::default()
        };
        let new = Template::new(owner, name, now)?;
        let ids = self.store.ids::<Template>().await?;
        if ids.len() >= MAX_TEMPLATES && !ids.contains(&new.id) {
            let message =
                format!("the server has its limit of {MAX_TEMPLATES} templates and snapshots");
            return Err(Error::new(ErrorKind::LimitExceeded, message, "delete some"));
        }
        let add = |stored: &mut Option<Template>| {
            let template =
                stored.insert(stored.clone().unwrap_or_else(|| new.clone()).settled(now));
            template.add_build(build.clone(), &tags)?;
            Ok((template.prune(), template.clone()))
        };
        let (dropped, template) = self.store.change(&new.id, add).await?;
        self.delete_builds(&dropped).await?;
        Ok((template, build))
    }

    /// Gives the build that `NAME[:TAG]` stands for more tags, and returns its id.
    pub async fn assign_tags(
        &self,
        owner: &str,
        reference: &str,
        tags: &[String],
    ) -> Result<String> {
        let assign = |template: &mut Template| {
            let build =
                template.ready(split(reference).1).ok_or_else(|| not_found(reference))?.id.clone();
            template.assign(&build, tags, self.now()).map(|()| build)
        };
        self.change_template(&self.template(owner, reference).await?.id, assign).await
    }

    /// Takes tags from a template. Their builds stay for a while.
    pub async fn remove_tags(&self, owner: &str, name: &str, tags: &[String]) -> Result<()> {
        let remove = |template: &mut Template| {
            template.tags.retain(|tag| !tags.contains(&tag.name));
            Ok(())
        };
        self.change_template(&self.template(owner, name).await?.id, remove).await
    }

    /// Deletes a template or a snapshot, with all its builds. Sandboxes that started from it go on.
    pub async fn delete_template(&self, owner: &str, reference: &str) -> Result<()> {
        let template = self.template(owner, reference).await?;
        self.delete_builds(&template.builds).await?;
        let deleted =
            self.store.change::<Template, _>(&template.id, |stored| Ok(stored.take())).await?;
        let mut since = deleted.unwrap_or_default().builds;
        since.retain(|build| !template.builds.contains(build));
        self.delete_builds(&since).await
    }

    /// Saves a sandbox's files as a template, called `NAME[:TAG]` if that is given. It holds none of its processes.
    pub async fn snapshot(
        &self,
        owner: &str,
        id: &str,
        reference: Option<&str>,
    ) -> Result<(Template, Build)> {
        self.require_snapshots("a snapshot or a fork")?;
        let served = self.reach(self.lease(owner, id).await?).await?;
        let reference =
            reference.map_or_else(|| format!("snapshot-{}", self.random_hex(12)), String::from);
        let (template, mut build) =
            self.request_build(owner, &reference, &[], served.lease.launch.size).await?;
        let saved =
            Box::pin(served.sandbox.save_snapshot_for(&build.holder().parse()?, SNAPSHOT, false))
                .await;
        build.launch = Launch { snapshot: Some(build.holder()), ..served.lease.launch };
        build.status = match &saved {
            Ok(_) => Status::Ready,
            Err(error) => Status::Failed { step: None, reason: error.message().into() },
        };
        let template = self.finish_build(&template.id, &build, Some(id)).await?;
        saved.map(|_| (template, build))
    }

    /// The id and the name of the template `NAME[:TAG]`, and what its sandboxes start from.
    pub(super) async fn launch_of(
        &self,
        owner: &str,
        reference: &str,
    ) -> Result<(String, String, Launch)> {
        if reference == BASE {
            return Ok((BASE.into(), BASE.into(), self.base_launch()));
        }
        match self.template(owner, reference).await {
            Ok(template) => {
                let launch = template
                    .ready(split(reference).1)
                    .ok_or_else(|| not_found(reference))?
                    .launch
                    .clone();
                Ok((template.id, template.name, launch))
            }
            // Where nothing can be built, an image stands for a template.
            Err(error) if error.kind() == ErrorKind::NotFound && !self.has_snapshots() => Ok((
                reference.into(),
                reference.into(),
                Launch { image: Some(reference.into()), ..Launch::default() },
            )),
            Err(error) => Err(error),
        }
    }

    pub(super) fn require_snapshots(&self, what: &str) -> Result<()> {
        let message = || {
            format!("{what} is not served on the {} runtime", self.store.engine.traits().runtime)
        };
        let hint = "build and push an image, and name that as the template";
        if self.has_snapshots() { Ok(()) } else { Err(Error::unsupported(message(), hint)) }
    }

    pub(super) async fn change_template<T>(
        &self,
        id: &str,
        edit: impl Fn(&mut Template) -> Result<T>,
    ) -> Result<T> {
        self.store.change(id, |stored| edit(stored.as_mut().ok_or_else(|| not_found(id))?)).await
    }

    /// Stores how a build has ended. Its snapshot is deleted if it has failed, or if its template is gone.
    pub(super) async fn finish_build(
        &self,
        template: &str,
        build: &Build,
        source: Option<&str>,
    ) -> Result<Template> {
        let finish = |template: &mut Template| {
            let stored = template
                .builds
                .iter_mut()
                .find(|it| it.id == build.id)
                .ok_or_else(|| not_found(&build.id))?;
            (stored.status, stored.launch, stored.updated) =
                (build.status.clone(), build.launch.clone(), self.now());
            template.source = source.map(String::from);
            Ok(template.clone())
        };
        let finished = self.change_template(template, finish).await;
        match finished {
            Err(_) => self.delete_builds(std::slice::from_ref(build)).await?,
            Ok(_) if build.status != Status::Ready => self.delete_snapshot(build).await?,
            Ok(_) => {}
        }
        finished
    }

    /// What a build has printed, each line with its time.
    pub async fn build_log(&self, build: &Build) -> Result<Vec<(u64, String)>> {
        Ok(self.store.get::<BuildLog>(&build.log_id()).await?.unwrap_or_default().lines)
    }

    async fn delete_builds(&self, builds: &[Build]) -> Result<()> {
        for build in builds {
            self.delete_snapshot(build).await?;
            self.store
                .change::<BuildLog, _>(&build.log_id(), |log| Ok(log.take().is_some()))
                .await?;
        }
        Ok(())
    }

    async fn delete_snapshot(&self, build: &Build) -> Result<()> {
        if self.has_snapshots() {
            let holder =
                self.context_for_new(&build.holder(), &Launch::default(), &Egress::default())?;
            Box::pin(Task::new(holder).remove(Removal::Purge)).await?;
        }
        Ok(())
    }
}
