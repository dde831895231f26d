//! A client's template: a name for builds, and the tags that choose among them. A snapshot of a sandbox is one too.
//!
//! A template stays until the client calls `Template.delete`, or `Sandbox.delete_snapshot` in older SDKs.

use serde::{Deserialize, Serialize};

use super::launch::Launch;
use super::{Document, id_of, over_limit};
use crate::network::hostnames::excerpt;
use crate::{Error, ErrorKind, Result};

/// The template that is the server's own image.
pub const BASE: &str = "base";
pub const DEFAULT_TAG: &str = "default";
/// How often a server notes that it still works on a build, in milliseconds.
pub const HEARTBEAT_INTERVAL: u64 = 10_000;
/// How long a build may wait for its files and its steps.
const WAITING_TIMEOUT: u64 = 60 * 60 * 1000;
const MAX_TAGS: usize = 100;
/// How many builds that no tag leads to are kept, for clients that name a build by its id.
const MAX_UNTAGGED: usize = 5;
const MAX_UNFINISHED: usize = 16;
const MAX_LOG: usize = 256 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub id: String,
    pub owner: String,
    pub name: String,
    pub created: u64,
    /// The sandbox that it was last a snapshot of.
    pub source: Option<String>,
    /// The oldest first.
    pub builds: Vec<Build>,
    /// The oldest first. A tag keeps its last ready build until a newer one is ready.
    pub tags: Vec<Tag>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// A UUID.
    pub id: String,
    pub created: u64,
    pub updated: u64,
    pub status: Status,
    pub launch: Launch,
}

/// What a build has printed. It is stored apart, since each new sandbox reads its template.
#[derive(Default, Serialize, Deserialize)]
pub struct BuildLog {
    /// Each line with its time.
    pub lines: Vec<(u64, String)>,
}

impl Document for BuildLog {
    const KIND: &str = "logs";
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Waiting,
    Building,
    Ready,
    /// `step` counts from 1, and is `None` outside the steps.
    Failed {
        step: Option<usize>,
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tag {
    pub name: String,
    pub build: String,
    pub created: u64,
}

impl Document for Template {
    const KIND: &str = "templates";
}

/// Splits `NAME[:TAG]`.
pub fn split(reference: &str) -> (&str, Option<&str>) {
    reference.split_once(':').map_or((reference, None), |(name, tag)| (name, Some(tag)))
}

fn check_word(what: &str, word: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte);
    if (1..=128).contains(&word.len()) && word.bytes().all(is_plain) {
        return Ok(());
    }
    let hint = "use 1 to 128 letters, digits, dots, dashes, underscores and slashes";
    Err(Error::invalid(format!("{} cannot be {what}", excerpt(word)), hint))
}

pub fn not_found(reference: &str) -> Error {
    let message = format!("the template {} does not exist", excerpt(reference));
    Error::new(ErrorKind::NotFound, message, "build it first, or use the template base")
}

impl Build {
    /// The task that holds its snapshot, if it gets one.
    pub fn holder(&self) -> String {
        format!("template-{}", self.id)
    }

    pub fn is_finished(&self) -> bool {
        !matches!(self.status, Status::Waiting | Status::Building)
    }

    pub fn log_id(&self) -> String {
        id_of(&["log", &self.id])
    }
}

impl BuildLog {
    /// Adds lines until it is full.
    pub fn add(&mut self, lines: impl IntoIterator<Item = (u64, String)>) {
        let cost = |line: &str| line.len() + 64;
        let mut size: usize = self.lines.iter().map(|(_, line)| cost(line)).sum();
        for (time, line) in lines {
            if size > MAX_LOG {
                return;
            }
            size += cost(&line);
            self.lines.push((
                time,
                if size > MAX_LOG { "the rest of the log is left out".into() } else { line },
            ));
        }
    }
}

impl Template {
    pub fn id_for(owner: &str, name: &str) -> String {
        id_of(&["template", owner, name])
    }

    pub fn new(owner: &str, name: &str, now: u64) -> Result<Self> {
        check_word("a template's name", name)?;
        if name == BASE {
            return Err(Error::invalid(
                "the template base is the server's own",
                "choose another name",
            ));
        }
        Ok(Self {
            id: Self::id_for(owner, name),
            owner: owner.into(),
            name: name.into(),
            created: now,
            ..Self::default()
        })
    }

    /// Marks the builds as failed that nobody works on any more, as after a server's death.
    pub fn settled(mut self, now: u64) -> Self {
        for build in &mut self.builds {
            let silence = now.saturating_sub(build.updated);
            let reason = match build.status {
                Status::Waiting if silence > WAITING_TIMEOUT => "its steps never arrived",
                Status::Building if silence > 6 * HEARTBEAT_INTERVAL => {
                    "the server stopped during the build"
                }
                _ => continue,
            };
            build.status = Status::Failed { step: None, reason: reason.into() };
        }
        self
    }

    pub fn add_build(&mut self, build: Build, tags: &[String]) -> Result<()> {
        if self.builds.iter().filter(|build| !build.is_finished()).count() >= MAX_UNFINISHED {
            return Err(over_limit(
                format!("{MAX_UNFINISHED} builds of this template are under way"),
                "wait for one",
            ));
        }
        let (id, now) = (build.id.clone(), build.created);
        self.builds.push(build);
        self.assign(&id, tags, now)
    }

    pub fn assign(&mut self, build: &str, tags: &[String], now: u64) -> Result<()> {
        for name in tags {
            check_word("a tag", name)?;
            self.tags.retain(|tag| (&tag.name, &*tag.build) != (name, build));
            self.tags.push(Tag { name: name.clone(), build: build.into(), created: now });
            if self.current_tags().count() > MAX_TAGS {
                return Err(over_limit(
                    format!("a template can have {MAX_TAGS} tags"),
                    "remove some",
                ));
            }
        }
        Ok(())
    }

    /// Each tag's latest assignment, whether or not that build is ready.
    pub fn current_tags(&self) -> impl Iterator<Item = &Tag> {
        let is_latest = |(index, tag): &(usize, &Tag)| {
            self.tags[index + 1..].iter().all(|later| later.name != tag.name)
        };
        self.tags.iter().enumerate().filter(is_latest).map(|(_, tag)| tag)
    }

    pub fn build(&self, id: &str) -> Option<&Build> {
        self.builds.iter().find(|build| build.id == id)
    }

    /// The ready build that a tag or a build's id stands for.
    pub fn ready(&self, tag: Option<&str>) -> Option<&Build> {
        let wanted = tag.unwrap_or(DEFAULT_TAG);
        let tagged = self.tags.iter().rev().filter(|tag| tag.name == wanted).map(|tag| &*tag.build);
        tagged
            .chain([wanted])
            .filter_map(|id| self.build(id))
            .find(|build| build.status == Status::Ready)
    }

    /// Takes out the old builds that no tag leads to, and returns them.
    pub fn prune(&mut self) -> Vec<Build> {
        let of_tag = |tag: &Tag| {
            [Some(tag.build.clone()), self.ready(Some(&tag.name)).map(|it| it.id.clone())]
        };
        let tagged: Vec<_> = self.current_tags().flat_map(of_tag).flatten().collect();
        let is_spare = |build: &Build| build.is_finished() && !tagged.contains(&build.id);
        let surplus =
            self.builds.iter().filter(|build| is_spare(build)).count().saturating_sub(MAX_UNTAGGED);
        let dropped: Vec<_> =
            self.builds.extract_if(.., |build| is_spare(build)).take(surplus).collect();
        self.tags.retain(|tag| dropped.iter().all(|build| build.id != tag.build));
        dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(template: &mut Template, id: &str, status: Status) {
        let build = Build { id: id.into(), status, ..Build::default() };
        template.add_build(build, &[DEFAULT_TAG.into()]).unwrap();
    }

    #[test]
    fn failed_rebuilds_never_cost_a_tag_its_last_good_build() {
        let mut template = Template::new("owner", "app", 0).unwrap();
        add(&mut template, "old", Status::Ready);
        add(&mut template, "good", Status::Ready);
        for number in 0..20 {
            add(
                &mut template,
                &number.to_string(),
                Status::Failed { step: None, reason: String::new() },
            );
            template.prune();
        }
        assert_eq!(template.ready(None).unwrap().id, "good");
        assert!(template.build("old").is_none());
        assert_eq!(template.builds.len(), MAX_UNTAGGED + 2);
    }

    #[test]
    fn a_build_whose_server_died_counts_as_failed() {
        let mut template = Template::new("owner", "app", 0).unwrap();
        add(&mut template, "cut", Status::Building);
        assert!(!template.clone().settled(HEARTBEAT_INTERVAL).builds[0].is_finished());
        assert!(template.settled(7 * HEARTBEAT_INTERVAL).builds[0].is_finished());
    }
}
