//! Reading a Compose file, and those that it includes.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::keys;
pub use super::scope::Host;
use super::scope::{Scope, each_key, one_or_many, plain_name, refuse};
use super::trust::Granted;
use super::{Compose, ComposeSource, Document, documents};
use crate::mounts::worktrees::lexically;
use crate::settings::{Network, Value};
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

const MAX_SERVICES: usize = 32;
const MAX_FILES: usize = 64;
/// The most that is stored of a project. It goes into a label, which may be one argument of a program.
const MAX_STORED: usize = 96 << 10;
const MAIN_NAMES: [&str; 2] = ["default", "main"];

/// Reads a project. Also gives the notices for what it takes otherwise than Docker would.
pub fn read(
    source: &ComposeSource,
    granted: &Granted,
    host: &dyn Host,
) -> Result<(Compose, Vec<Notice>)> {
    let directory = host.resolve(&source.directory)?.0;
    let mut files = source
        .documents
        .iter()
        .filter_map(|it| if let Document::File(file) = it { Some(file) } else { None });
    let compose =
        Compose { file: files.next().unwrap_or(&source.directory).clone(), ..Compose::default() };
    let mut reader = Reader {
        source,
        granted,
        host,
        top: &directory,
        compose,
        declared: Declared::default(),
        seen: BTreeSet::new(),
        tags: Vec::new(),
        has_marked_main: false,
        notices: Vec::new(),
    };
    reader.add(&source.documents, &directory)?;
    reader.finish().map_err(|error| error.within(&reader.compose))?;
    Ok((reader.compose, reader.notices))
}

#[derive(Default)]
struct Declared {
    networks: BTreeSet<String>,
    volumes: BTreeSet<String>,
}

struct Reader<'a> {
    source: &'a ComposeSource,
    granted: &'a Granted,
    host: &'a dyn Host,
    /// The project's directory.
    top: &'a Path,
    compose: Compose,
    declared: Declared,
    /// The files that have been included.
    seen: BTreeSet<PathBuf>,
    /// For each service that is built, the name that its `image` gives the result.
    tags: Vec<Option<String>>,
    /// Whether a service has Inspect's `x-default`, and so is the main one whatever its name.
    has_marked_main: bool,
    notices: Vec<Notice>,
}

impl Reader<'_> {
    /// Adds the project that these documents make together.
    fn add(&mut self, parts: &[Document], directory: &Path) -> Result<()> {
        let (source, granted, host) = (self.source, self.granted, self.host);
        let outside = |name: &str| match (source.variables.get(name), host.variable(name)) {
            (None, Some(value)) => granted.check_variable(name).map(|()| Some(value)),
            (given, _) => Ok(given.cloned()),
        };
        let dot_env = OnceCell::new();
        let read_dot_env = || match host.resolve(&directory.join(".env"))? {
            (path, true) => {
                granted.check_env_file(&path, directory)?;
                documents::env_file(&host.read(&path)?, &path, &outside)
            }
            _ => Ok(BTreeMap::new()),
        };
        let lookup = |name: &str| match outside(name)? {
            None => Ok(dot_env
                .get_or_init(read_dot_env)
                .as_ref()
                .map_err(Error::clone)?
                .get(name)
                .cloned()),
            found => Ok(found),
        };
        let (mut merged, mut place) = (Value::Null, directory.display().to_string());
        for part in parts {
            let text = match part {
                Document::Text(text) => text.clone(),
                Document::File(file) => {
                    place = file.display().to_string();
                    host.read(file)?
                }
            };
            let mut add = || {
                let mut document = host.parse_yaml(&text)?;
                documents::fill(&mut document, &lookup)?;
                documents::merge("", &mut merged, document)
            };
            add().map_err(|error| error.within(&place))?;
        }
        let notices = RefCell::default();
        let scope =
            Scope { granted, host, top: self.top, directory, lookup: &lookup, notices: &notices };
        let mut included = Vec::new();
        let read = each_key(&merged, |key, value| match key {
            "version" | "name" => Ok(()),
            "services" => each_key(value, |name, keys| self.add_service(name, keys, &scope)),
            "networks" => self.add_networks(value),
            "volumes" => self.add_volumes(value),
            "include" => value
                .list()?
                .iter()
                .try_for_each(|entry| includes(entry, &scope).map(|files| included.push(files))),
            _ => Err(refuse()),
        });
        read.map_err(|error| error.within(&place))?;
        self.notices.extend(notices.into_inner());
        for files in included {
            let Some(first) = files.first().filter(|first| self.seen.insert(first.to_path_buf()))
            else {
                continue;
            };
            if self.seen.len() > MAX_FILES {
                return Err(over_the_limit(&format!("{MAX_FILES} included files")).within(&place));
            }
            self.add(
                &Vec::from_iter(files.iter().cloned().map(Document::File)),
                first.parent().unwrap_or(first),
            )?;
        }
        Ok(())
    }

    fn add_service(&mut self, name: &str, keys: &Value, scope: &Scope<'_>) -> Result<()> {
        // Nothing turns a profile on.
        if keys.get("profiles").is_some_and(|profiles| *profiles != Value::List(Vec::new())) {
            return Ok(());
        }
        if self.compose.find(name).is_ok() {
            return Err(Error::invalid(
                "another file has a service of this name",
                "rename one of them",
            ));
        }
        if self.compose.services.len() == MAX_SERVICES {
            return Err(over_the_limit(&format!("{MAX_SERVICES} services")));
        }
        let (service, tag) = keys::service(plain_name(name)?, keys, scope)?;
        let is_marked = keys.get("x-default").is_some_and(|mark| mark.bool() == Ok(true));
        let position = if is_marked { 0 } else { self.tags.len() };
        self.compose.services.insert(position, service);
        self.tags.insert(position, tag);
        self.has_marked_main |= is_marked;
        Ok(())
    }

    fn add_networks(&mut self, networks: &Value) -> Result<()> {
        for (name, keys) in documents::entries(networks)? {
            let read = each_key(&keys, |key, value| match key {
                "internal" => value.bool().map(|is_internal| {
                    self.compose.internal.extend(is_internal.then(|| name.clone()))
                }),
                "driver" if value.text()? == "bridge" => Ok(()),
                "name" | "labels" | "attachable" => Ok(()),
                _ => Err(refuse()),
            });
            read.and(plain_name(&name)).map_err(|error| error.within(&name))?;
            self.declared.networks.insert(name);
        }
        Ok(())
    }

    fn add_volumes(&mut self, volumes: &Value) -> Result<()> {
        for (name, keys) in documents::entries(volumes)? {
            let read = each_key(&keys, |key, value| match key {
                "driver" if value.text()? == "local" => Ok(()),
                "labels" => Ok(()),
                _ => Err(refuse()),
            });
            read.and(plain_name(&name)).map_err(|error| error.within(&name))?;
            self.declared.volumes.insert(name);
        }
        Ok(())
    }

    /// Checks what spans services, and puts the main one first.
    fn finish(&mut self) -> Result<()> {
        let Self { compose, declared, tags, .. } = self;
        if compose.services.is_empty() {
            return Err(Error::invalid(
                "it has no `services`, or only some with `profiles`",
                "check that this is a Compose file",
            ));
        }
        let built: Vec<_> = compose
            .services
            .iter()
            .zip(&*tags)
            .map(|(it, tag)| (tag.clone(), it.settings.clone()))
            .collect();
        let names: Vec<_> = compose.services.iter().map(|service| service.name.clone()).collect();
        for service in &mut compose.services {
            let image = service.settings.image.as_ref().map(|image| image.0.clone());
            if let Some((_, other)) = built.iter().find(|(tag, _)| *tag == image) {
                service.settings.image.clone_from(&other.image);
                service.settings.dockerfile.clone_from(&other.dockerfile);
            }
            let network = service
                .networks
                .keys()
                .find(|name| *name != "default" && !declared.networks.contains(*name));
            let volume = service.volumes.iter().map(|it| &it.name).find(|name| {
                !declared.volumes.contains(*name) && !name.starts_with(super::mounts::ANONYMOUS)
            });
            let dependency = service.depends_on.keys().find(|name| !names.contains(name));
            let unknown = [("networks", network), ("volumes", volume), ("depends_on", dependency)];
            if let Some((key, Some(name))) = unknown.into_iter().find(|(_, name)| name.is_some()) {
                let message = format!("services: {}: {key}: {name} is not declared", service.name);
                return Err(Error::invalid(
                    message,
                    "declare it at the top level, or correct its spelling",
                ));
            }
        }
        let main = MAIN_NAMES
            .into_iter()
            .find_map(|name| compose.find(name).ok())
            .filter(|_| !self.has_marked_main);
        compose.services[..=main.unwrap_or(0)].rotate_right(1);
        compose.waves()?;
        let shares_the_hosts = self.granted.settings.network == Some(Network::Host);
        if shares_the_hosts
            && compose.has_several()
            && !compose.services.iter().any(|it| it.on_host_network)
        {
            return Err(Error::unsupported(
                "several services cannot share the host's network and keep their own",
                "name the hosts that they need with {set allow}",
            ));
        }
        if serde_json::to_vec(&compose).map_or(0, |stored| stored.len()) > MAX_STORED {
            return Err(over_the_limit("96 KiB for the keys of all its services"));
        }
        if compose.is_own_service_isolated() && self.granted.settings.network == Some(Network::On) {
            let message = format!(
                "the service {} stays offline, as its Compose file says",
                compose.services[0].name
            );
            self.notices.push(Notice::new(NoticeKind::SettingIgnored, message));
        }
        Ok(())
    }
}

fn over_the_limit(limit: &str) -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("the project is over the limit of {limit}"),
        "make it smaller",
    )
}

/// The files of one entry of `include`, which are laid over each other.
fn includes(entry: &Value, scope: &Scope<'_>) -> Result<Vec<PathBuf>> {
    let mut paths = entry;
    if let Value::Table(_) = entry {
        each_key(entry, |key, _| if key == "path" { Ok(()) } else { Err(refuse()) })?;
        paths = entry.get("path").unwrap_or(&Value::Null);
    }
    let file = |path: String| {
        let real = scope.host.resolve(&lexically(scope.directory, path.as_ref()))?.0;
        scope.granted.check_nearby(&real, scope.top).map(|()| real)
    };
    one_or_many(paths)?.into_iter().map(file).collect()
}
