//! Reading the keys of one service. A key that is not here is refused.

use std::collections::BTreeMap;

use super::scope::{Scope, each_key, one_or_many, plain_name, refuse, scalar};
use super::service::{Condition, Restart, Service};
use super::{documents, mounts};
use crate::build::Build;
use crate::mounts::worktrees::lexically;
use crate::plan::hardening::is_dockers_default;
use crate::runtime::hardware::Gpus;
use crate::runtime::health::HealthCheck;
use crate::settings::expansion::plain_words;
use crate::settings::units::TimeSpan;
use crate::settings::{Draft, Given, Input, Setting, Value};
use crate::{Error, Notice, NoticeKind, Result};

/// The keys that are settings of ours under another name.
#[rustfmt::skip]
const SETTINGS: [(&str, &str); 6] = [
    ("cpus", "cpus"), ("image", "image"), ("mem_limit", "memory"), ("pids_limit", "pids"), ("platform", "platform"),
    ("shm_size", "shm_size"),
];
/// A sandbox does these anyway, or they make no difference to what runs in one.
#[rustfmt::skip]
const IGNORED: [&str; 13] = [
    "annotations", "cpu_shares", "expose", "init", "labels", "logging", "mem_reservation", "memswap_limit", "profiles",
    "stdin_open", "stop_grace_period", "stop_signal", "tty",
];
/// The limits that a service may set. A command's mark takes those on locks and resident memory.
#[rustfmt::skip]
const ULIMITS: [&str; 12] = [
    "core", "cpu", "data", "fsize", "memlock", "msgqueue", "nice", "nofile", "nproc", "rtprio", "sigpending", "stack",
];

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim()
        .parse()
        .map_err(|_| Error::invalid(format!("{text:?} is not a number in range"), "correct it"))
}

/// Reads a service. If it is built, this also gives the name that its `image` has for the result.
pub fn service(name: &str, keys: &Value, scope: &Scope<'_>) -> Result<(Service, Option<String>)> {
    let mut service = Service { name: name.into(), ..Service::default() };
    service.networks.insert("default".into(), Vec::new());
    let (mut aliases, mut environment) = (Vec::new(), BTreeMap::new());
    each_key(keys, |key, value| {
        match key {
            "container_name" => aliases.push(plain_name(value.text()?)?.to_owned()),
            "environment" => environment = variables(value, scope)?,
            _ => read_key(&mut service, key, value, scope)?,
        }
        Ok(())
    })?;
    service.environment.extend(environment);
    service.networks.values_mut().for_each(|own| own.extend(aliases.clone()));
    if keys.get("network_mode").is_some() && keys.get("networks").is_some() {
        return Err(Error::invalid("it has both `network_mode` and `networks`", "take one out"));
    }
    let settings = &mut service.settings;
    let mut tag = None;
    if let Some(build) = &mut settings.dockerfile {
        build.platform.clone_from(&settings.platform);
        tag = settings.image.replace(build.image_name()).map(|image| image.0);
    }
    if settings.image.is_none() {
        return Err(Error::invalid("it has neither `image` nor `build`", "give one"));
    }
    Ok((service, tag))
}

fn read_key(service: &mut Service, key: &str, value: &Value, scope: &Scope<'_>) -> Result<()> {
    let (settings, granted) = (&mut service.settings, scope.granted);
    if let Some((_, ours)) = SETTINGS.into_iter().find(|(theirs, _)| *theirs == key) {
        return set(settings, ours, value);
    }
    match key {
        _ if IGNORED.contains(&key) => {}
        "build" => settings.dockerfile = Some(build(value, scope)?.into()),
        "pull_policy" => service.pull = value.parse().ok(),
        "runtime" if value.text()? == "runc" => {}
        "runtime" => set(settings, "oci_runtime", value)?,
        "deploy" => deploy(settings, value)?,
        "gpus" => {
            settings.gpus = Some(if let Value::List(devices) = value {
                gpus(devices)?
            } else {
                value.parse()?
            })
        }
        "entrypoint" => service.entrypoint = Some(command(value)?),
        "command" => service.command = Some(command(value)?),
        "env_file" => service.environment = env_files(value, scope)?,
        "user" => service.user = Some(value.text()?.to_owned()).filter(|user| !user.is_empty()),
        "working_dir" => {
            service.working_dir =
                Some(lexically("/".as_ref(), value.text()?.as_ref()).display().to_string())
        }
        "hostname" => service.hostname = Some(format!("{:.63}", plain_name(value.text()?)?)),
        "healthcheck" => service.health = Some(health_check(value)?),
        "restart" => service.restart = restart(value)?,
        "depends_on" => service.depends_on = dependencies(value)?,
        "networks" => service.networks = networks(value)?,
        "network_mode" => match value.text()? {
            "bridge" | "default" => {}
            "none" => service.networks.clear(),
            "host" => {
                granted.check_host_network()?;
                service.networks.clear();
                service.on_host_network = true;
            }
            _ => return Err(refuse()),
        },
        "extra_hosts" => extra_hosts(service, value, scope)?,
        "ulimits" => each_key(value, |name, limit| {
            ulimit(name, limit).map(|limit| service.ulimits.push(limit))
        })?,
        "volumes" => value
            .list()?
            .iter()
            .try_for_each(|volume| mounts::add_volume(service, volume, scope))?,
        "tmpfs" => {
            one_or_many(value)?.iter().try_for_each(|entry| mounts::add_tmpfs(service, entry))?
        }
        "ports" => value
            .list()?
            .iter()
            .try_for_each(|entry| ports(entry).map(|ports| service.ports.extend(ports)))?,
        "privileged" | "read_only" if !value.bool()? => {}
        "privileged" => granted.check_flag(key, None)?,
        "cap_add" => {
            for capability in one_or_many(value)?.iter().filter(|name| !is_dockers_default(name)) {
                granted.check_flag("cap-add", Some(capability))?;
            }
        }
        "devices" | "security_opt" | "pid" | "ipc" | "uts" => {
            let flag = if key == "devices" { "device".into() } else { key.replace('_', "-") };
            one_or_many(value)?
                .iter()
                .try_for_each(|entry| granted.check_flag(&flag, Some(entry)))?;
        }
        _ if *value == Value::List(Vec::new()) => {}
        _ => return Err(refuse()),
    }
    Ok(())
}

/// Reads a value as our setting `key` reads it, but for a path: a file names no archive of the host's as its image.
fn set(settings: &mut Given, key: &str, value: &Value) -> Result<()> {
    let no_path = || Err(Error::invalid("it is a path, and not a name", "name an image"));
    let unlimited = Value::Number("0".into());
    let value = if key == "pids" && value.text()? == "-1" { &unlimited } else { value };
    let mut draft = Draft::default();
    let input = Input { value, resolve: &|_| no_path(), here: &no_path };
    Setting::named(key).map_or(Ok(()), |setting| (setting.read)(&mut draft, &input))?;
    *settings = draft.given.or(std::mem::take(settings));
    Ok(())
}

fn command(value: &Value) -> Result<Vec<String>> {
    if let Value::List(_) = value { one_or_many(value) } else { plain_words(value.text()?) }
}

/// A list or a table of variables. A name with no value takes the caller's, if there is one.
fn variables(value: &Value, scope: &Scope<'_>) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (name, value) in documents::entries(value)? {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Error::invalid(
                format!("{name:?} is not the name of a variable"),
                "write NAME=VALUE",
            ));
        }
        let value =
            if value == Value::Null { (scope.lookup)(&name) } else { scalar(&value).map(Some) };
        let value = value.map_err(|error| error.within(&name))?;
        variables.extend(value.map(|value| (name, value)));
    }
    Ok(variables)
}

fn env_files(value: &Value, scope: &Scope<'_>) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for entry in
        if let Value::List(entries) = value { entries } else { std::slice::from_ref(value) }
    {
        let (path, is_there) = scope.resolve(entry.get("path").unwrap_or(entry).text()?)?;
        scope.granted.check_env_file(&path, scope.directory)?;
        if is_there || entry.get("required").map_or(Ok(true), Value::bool)? {
            variables.extend(documents::env_file(&scope.host.read(&path)?, &path, scope.lookup)?);
        }
    }
    Ok(variables)
}

fn build(value: &Value, scope: &Scope<'_>) -> Result<Build> {
    let (mut build, mut context, mut dockerfile) =
        (Build::default(), ".".to_owned(), "Dockerfile".to_owned());
    if let Value::Text(text) = value {
        context.clone_from(text);
    } else {
        each_key(value, |key, value| {
            match key {
                "context" => context = value.text()?.into(),
                "dockerfile" => dockerfile = value.text()?.into(),
                "args" => build.args = variables(value, scope)?,
                "target" => build.target = Some(value.text()?.into()),
                "no_cache" => build.no_cache = value.bool()?,
                "pull" => build.pull = value.bool()?,
                "labels" | "tags" | "cache_from" | "shm_size" => {}
                _ => return Err(refuse()),
            }
            Ok(())
        })?;
    }
    if context.contains("://") || context.starts_with("git@") {
        return Err(refuse().within("a context that is not a directory"));
    }
    build.context = scope.resolve(&context)?.0;
    build.dockerfile = scope.host.resolve(&lexically(&build.context, dockerfile.as_ref()))?.0;
    scope.granted.check_nearby(&build.context, scope.top)?;
    scope.granted.check_nearby(&build.dockerfile, scope.top)?;
    Ok(build)
}

fn deploy(settings: &mut Given, value: &Value) -> Result<()> {
    let mut resource = |kind: &str, key: &str, value: &Value| match (kind, key) {
        ("limits", "cpus" | "memory" | "pids") => set(settings, key, value),
        ("reservations", "cpus" | "memory") => Ok(()),
        ("reservations", "devices") => gpus(&value.list()?).map(|gpus| settings.gpus = Some(gpus)),
        _ => Err(refuse()),
    };
    each_key(value, |key, value| match key {
        "resources" => {
            each_key(value, |kind, value| each_key(value, |key, value| resource(kind, key, value)))
        }
        "replicas" if value.text()? == "1" => Ok(()),
        _ => Err(refuse()),
    })
}

fn gpus(devices: &[Value]) -> Result<Gpus> {
    let [device] = devices else {
        return if devices.is_empty() { Ok(Gpus::Count(0)) } else { Err(refuse()) };
    };
    let mut gpus = Gpus::All;
    each_key(device, |key, value| {
        match key {
            "driver" if value.text()? == "nvidia" => {}
            "capabilities" if one_or_many(value)?.iter().any(|it| it == "gpu") => {}
            "count" => gpus = value.parse()?,
            "device_ids" => gpus = format!("device={}", one_or_many(value)?.join(",")).parse()?,
            _ => return Err(refuse()),
        }
        Ok(())
    })?;
    Ok(gpus)
}

fn health_check(value: &Value) -> Result<HealthCheck> {
    let (mut check, mut is_disabled) = (HealthCheck::default(), false);
    let time = |value: &Value| value.parse().map(|time: TimeSpan| time.0 * 1_000_000);
    each_key(value, |key, value| {
        match (key, value) {
            ("test", Value::List(_)) => check.test = one_or_many(value)?,
            ("test", script) => check.test = vec!["CMD-SHELL".into(), script.text()?.into()],
            ("interval", _) => check.interval = time(value)?,
            ("timeout", _) => check.timeout = time(value)?,
            ("start_period", _) => check.start_period = time(value)?,
            ("start_interval", _) => check.start_interval = time(value)?,
            ("retries", _) => check.retries = number(value.text()?)?,
            ("disable", _) => is_disabled = value.bool()?,
            _ => return Err(refuse()),
        }
        Ok(())
    })?;
    if is_disabled {
        check.test = vec!["NONE".into()];
    }
    if check.test.first().is_some_and(|kind| !["NONE", "CMD", "CMD-SHELL"].contains(&kind.as_str()))
    {
        return Err(Error::invalid(
            "test: it does not start with CMD, CMD-SHELL or NONE",
            "put one of those first",
        ));
    }
    Ok(check)
}

fn restart(value: &Value) -> Result<Restart> {
    let text = scalar(value)?;
    match text.split_once(':').unwrap_or((&text, "")) {
        ("no" | "false", "") => Ok(Restart::Never),
        ("always" | "unless-stopped", "") => Ok(Restart::Always),
        ("on-failure", "" | "0") => Ok(Restart::OnFailure(u32::MAX)),
        ("on-failure", times) => number(times).map(Restart::OnFailure),
        _ => Err(refuse()),
    }
}

fn dependencies(value: &Value) -> Result<BTreeMap<String, Condition>> {
    let dependency = |(name, keys): (String, Value)| match keys
        .get("condition")
        .map_or(Ok("service_started"), Value::text)?
    {
        "service_started" => Ok((name, Condition::Started)),
        "service_healthy" => Ok((name, Condition::Healthy)),
        "service_completed_successfully" => Ok((name, Condition::Completed)),
        _ => Err(refuse().within("condition").within(name)),
    };
    documents::entries(value)?.into_iter().map(dependency).collect()
}

fn networks(value: &Value) -> Result<BTreeMap<String, Vec<String>>> {
    let mut networks = BTreeMap::new();
    for (name, keys) in documents::entries(value)? {
        let mut aliases = Vec::new();
        let read = each_key(&keys, |key, value| match key {
            "aliases" => one_or_many(value)?
                .iter()
                .try_for_each(|alias| plain_name(alias).map(|it| aliases.push(it.to_owned()))),
            _ => Err(refuse()),
        });
        read.map_err(|error| error.within(&name))?;
        networks.insert(name, aliases);
    }
    if networks.is_empty() {
        networks.insert("default".into(), Vec::new());
    }
    Ok(networks)
}

fn extra_hosts(service: &mut Service, value: &Value, scope: &Scope<'_>) -> Result<()> {
    for (key, address) in documents::entries(value)? {
        let (name, address) = if address == Value::Null {
            key.split_once(':').unwrap_or((&key, ""))
        } else {
            (&*key, address.text()?)
        };
        if address == "host-gateway" {
            let message =
                format!("{name} does not lead to the host, as the service {} asks", service.name);
            let hint = "a rule such as NAME:PORT=127.0.0.1:PORT gives it one port of the host's";
            scope
                .notices
                .borrow_mut()
                .push(Notice::new(NoticeKind::SettingIgnored, message).with_hint(hint));
            continue;
        }
        let invalid =
            |_| Error::invalid(format!("{address:?} is not an address"), "write NAME:ADDRESS");
        service.extra_hosts.push((
            plain_name(name)?.into(),
            address.trim_matches(['[', ']']).parse().map_err(invalid)?,
        ));
    }
    Ok(())
}

fn ulimit(name: &str, limit: &Value) -> Result<(String, Option<u64>, Option<u64>)> {
    if !ULIMITS.contains(&name) {
        return Err(refuse());
    }
    let part = |key| {
        number(limit.get(key).unwrap_or(limit).text()?).map(|limit: i64| limit.try_into().ok())
    };
    Ok((name.into(), part("soft")?, part("hard")?))
}

/// The pairs of one entry of `ports`. Whatever address it names, they are published on the loopback alone.
fn ports(entry: &Value) -> Result<Vec<(u16, u16)>> {
    const MAX_RANGE: usize = 256;
    let part = |key| entry.get(key).map_or(Ok(""), Value::text);
    let (published, own, protocol) = if let Value::Table(_) = entry {
        (part("published")?, part("target")?, part("protocol")?)
    } else {
        let text = entry.text()?;
        let (ports, protocol) = text.split_once('/').unwrap_or((text, ""));
        let mut parts = ports.rsplit(':');
        let own = parts.next().unwrap_or_default();
        (parts.next().unwrap_or_default(), own, protocol)
    };
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Ok::<_, Error>(number::<u16>(first)?..=number(last)?)
    };
    let own = range(own)?;
    if !["", "tcp"].contains(&protocol) || own.len() > MAX_RANGE || own.contains(&0) {
        return Err(refuse().within("a port that is not TCP's, or a range of over 256"));
    }
    let published = if published.is_empty() { 0..=0 } else { range(published)? };
    Ok(published.chain(std::iter::repeat(0)).zip(own).collect())
}
