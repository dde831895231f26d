//! Reading the engines' JSON. It is read loosely, since the two differ and both add to it.

use sandbox_domain::Result;
use sandbox_domain::mounts::engine_paths::EnginePaths;
use sandbox_domain::plan::users;
use sandbox_domain::runtime::capabilities::{Capabilities, Enforcement, ImageFacts, RuntimeTraits};
use sandbox_domain::runtime::hardware::Cpu;
use sandbox_domain::runtime::instance::{HostMount, Instance, OrphanedVolume, State};
use sandbox_domain::settings::units::Cpus;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use serde_json::Value;

use crate::Dialect;
use crate::refusals::unreadable;

/// Tells the engines apart by the answer to `version`.
pub fn dialect(version: &Value) -> Dialect {
    let server = version.get("Server").unwrap_or(version);
    let mut components = server["Components"].as_array().into_iter().flatten();
    let podman_server = components
        .any(|component| component["Name"].as_str().is_some_and(|name| name.contains("Podman")));
    if podman_server || version["Client"].get("OsArch").is_some() {
        Dialect::Podman
    } else {
        Dialect::Docker
    }
}

/// Tells them apart by the API's answer to `info`. Docker always names its init program there, and Podman never does.
pub fn dialect_from_info(info: &Value) -> Dialect {
    if info["InitBinary"].as_str().is_none_or(str::is_empty) {
        Dialect::Podman
    } else {
        Dialect::Docker
    }
}

/// Reads a container from an entry of a listing, or from an inspection.
pub fn instance(json: &Value) -> Result<Instance> {
    let (state, name) = (&json["State"], json["Name"].as_str().or(json["Names"][0].as_str()));
    let (Some(id), Some(name), Some(status)) =
        (json["Id"].as_str(), name, state.as_str().or(state["Status"].as_str()))
    else {
        return Err(unreadable("list"));
    };
    let cause =
        match (state["OOMKilled"].as_bool(), state["Error"].as_str(), state["ExitCode"].as_i64()) {
            _ if !matches!(status, "exited" | "stopped" | "dead") => None,
            (_, Some(error), _) if !error.is_empty() => Some(error.into()),
            (Some(true), _, Some(137)) => Some("It was killed, and had run out of memory.".into()),
            (_, _, Some(137)) => Some("It was killed.".into()),
            (_, _, code) => code.map(|code| format!("Its main process exited with {code}.")),
        };
    let has_run = time(&state["StartedAt"]).is_some();
    Ok(Instance {
        id: id.into(),
        name: name.trim_start_matches('/').into(),
        labels: labels(json),
        state: match status {
            "running" => State::Running,
            "paused" => State::Paused,
            "exited" | "stopped" | "dead" => State::Stopped,
            // Podman puts one that has run back in these states when a start fails.
            "created" | "configured" | "initialized" if has_run => State::Stopped,
            "created" | "configured" | "initialized" => State::Created,
            "removing" => State::Removing,
            _ => State::Unknown,
        },
        created: time(&json["Created"]),
        finished: time(&state["FinishedAt"]),
        cause,
    })
}

/// Reads the bind mounts of an inspected container.
pub fn host_mounts(json: &Value) -> Result<Vec<HostMount>> {
    let mounts = json["Mounts"].as_array().into_iter().flatten();
    let read = |mount: &Value| {
        Some(HostMount {
            source: mount["Source"].as_str()?.into(),
            target: mount["Destination"].as_str()?.into(),
            read_only: !mount["RW"].as_bool()?,
        })
    };
    let binds = mounts.filter(|mount| mount["Type"] == "bind");
    binds.map(|mount| read(mount).ok_or_else(|| unreadable("inspect"))).collect()
}

/// Reads a volume from an entry of a listing, or from an inspection.
pub fn orphaned_volume(json: &Value) -> Result<OrphanedVolume> {
    let name = json["Name"].as_str().ok_or_else(|| unreadable("volume ls"))?;
    Ok(OrphanedVolume { name: name.into(), labels: labels(json) })
}

fn labels(json: &Value) -> Labels {
    let all = json["Config"]["Labels"].as_object().or(json["Labels"].as_object());
    let text = |(key, value): (&String, &Value)| Some((key.clone(), value.as_str()?.into()));
    all.into_iter().flatten().filter_map(text).collect()
}

/// Reads a time as milliseconds since 1970. "Never" is written as the year 1, which comes out as `None`.
fn time(json: &Value) -> Option<u64> {
    match json.as_str() {
        Some(text) => text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok(),
        None => json.as_u64()?.checked_mul(1000),
    }
    .filter(|millis| *millis > 0)
}

fn words(json: &Value) -> Vec<String> {
    let listed = json.as_array().into_iter().flatten().filter_map(Value::as_str);
    listed.chain(json.as_str()).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The id of an inspected container's image.
pub fn image_of(json: &Value) -> Result<String> {
    json["Image"].as_str().map(String::from).ok_or_else(|| unreadable("inspect"))
}

/// The digests of an inspected image's layers, the lowest first.
pub fn layers(image: &Value) -> Vec<String> {
    words(&image["RootFS"]["Layers"])
}

/// How to store the root of an inspected `container`, which was made from the inspected `image`.
pub fn root_storage(container: &Value, image: &Value, dialect: Dialect) -> RootStorage {
    let max_layers: usize = match dialect {
        // It refuses more than 125.
        Dialect::Docker => 120,
        // Podman 4 cannot start a private sandbox once the layers' paths fill a page, which takes 45 to 60.
        Dialect::Podman => 40,
    };
    let spare_layers = max_layers.saturating_sub(layers(image).len());
    let is_overlay = container["Driver"].as_str().is_some_and(|name| name.contains("overlay"));
    RootStorage::on_engine(spare_layers, time(&container["Created"]), is_overlay)
}

/// Every name in a listing of images.
pub fn image_names(json: &Value) -> Vec<String> {
    json.as_array().into_iter().flatten().flat_map(|image| words(&image["RepoTags"])).collect()
}

pub fn image(json: &Value) -> Result<ImageFacts> {
    let id = json["Id"].as_str().ok_or_else(|| unreadable("image inspect"))?;
    let config = &json["Config"];
    Ok(ImageFacts {
        id: id.into(),
        size: json["Size"].as_u64().unwrap_or(0),
        cpu: json["Architecture"].as_str().and_then(Cpu::named),
        workdir: Some(
            config["WorkingDir"].as_str().filter(|dir| dir.starts_with('/')).unwrap_or("/").into(),
        ),
        contents: Default::default(),
        entrypoint: words(&config["Entrypoint"]),
        command: words(&config["Cmd"]),
        // Podman's own program has it beside the configuration.
        health: [config, json]
            .into_iter()
            .find_map(|it| serde_json::from_value(it["Healthcheck"].clone()).ok()),
        user: config["User"].as_str().filter(|user| !users::is_root(user)).map(String::from),
        env: words(&config["Env"])
            .iter()
            .filter_map(|entry| entry.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        volumes: match &config["Volumes"] {
            Value::Object(paths) => paths.keys().cloned().collect(),
            paths => words(paths),
        },
    })
}

/// Reads what an engine can do from its answer to `info`, in Docker's form or in Podman's own.
pub fn capabilities(
    info: &Value,
    traits: RuntimeTraits,
    dialect: Dialect,
    sharing: EnginePaths,
) -> Result<Capabilities> {
    let host = &info["host"];
    let version = info["ServerVersion"]
        .as_str()
        .or(info["version"]["Version"].as_str())
        .ok_or_else(|| unreadable("info"))?;
    let rootless = host["security"]["rootless"] == true
        || words(&info["SecurityOptions"]).iter().any(|option| option.contains("rootless"));
    let controllers = words(&host["cgroupControllers"]);
    let limits = |docker: &str, controller: &str| match dialect {
        Dialect::Docker => info[docker] == true,
        // Podman's copy of Docker's answer looks for a file of cgroup v1 to tell of CPUs. The guest will see what is set.
        Dialect::Podman if host.is_null() => {
            !rootless
                || (info["CgroupVersion"] == "2" && (info[docker] == true || controller == "cpu"))
        }
        Dialect::Podman => {
            !rootless
                || (host["cgroupVersion"] == "v2"
                    && controllers.iter().any(|found| found == controller))
        }
    };
    let driver =
        info["Driver"].as_str().or(info["store"]["graphDriverName"].as_str()).unwrap_or_default();
    let on_xfs = [&info["DriverStatus"], &info["store"]["graphStatus"]]
        .iter()
        .any(|status| status.to_string().contains("\"xfs\""));
    let cpus = info["NCPU"].as_u64().or(host["cpus"].as_u64()).filter(|cpus| *cpus > 0);
    Ok(Capabilities {
        description: format!("{dialect:?} {version}"),
        sharing,
        cpu: info["Architecture"].as_str().or(host["arch"].as_str()).and_then(Cpu::named),
        // It would remount such a mount without the flags that a user namespace has locked.
        copies_past_read_only: !(rootless && dialect == Dialect::Docker),
        traits,
        enforces: Enforcement {
            cpus: limits("CpuCfsQuota", "cpu"),
            memory: limits("MemoryLimit", "memory"),
            pids: limits("PidsLimit", "pids"),
            disk: matches!(driver, "overlay2" | "overlay") && on_xfs && !rootless,
            mount_options: true,
        },
        limits_remedy: None,
        max_cpus: cpus.and_then(|cpus| u32::try_from(cpus.saturating_mul(1000)).ok()).map(Cpus),
        root_is_caller: rootless,
        has_one_user: false,
        runs_images: true,
        filters_system_calls: true,
    })
}

#[cfg(test)]
mod tests {
    use sandbox_domain::settings::Runtime;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_state_and_a_time_that_never_was_are_unknown_and_no_error() {
        let found = instance(&json!({"Id": "a", "Name": "/n", "State": {"Status": "novel", "FinishedAt": "0001-01-01T00:00:00Z"}})).unwrap();
        assert_eq!((found.name.as_str(), found.state, found.finished), ("n", State::Unknown, None));
    }

    #[test]
    fn an_entry_without_an_id_is_an_error_and_not_left_out() {
        assert!(instance(&json!({"Names": ["n"], "State": "running"})).is_err());
    }

    #[test]
    fn an_entrypoint_may_be_a_string() {
        assert_eq!(
            image(&json!({"Id": "a", "Config": {"Entrypoint": "/init"}})).unwrap().entrypoint,
            ["/init"]
        );
    }

    #[test]
    fn rootless_podman_on_cgroup_v2_is_given_a_cpu_limit_whatever_its_api_says() {
        let info = json!({"ServerVersion": "5", "SecurityOptions": ["name=rootless"], "CgroupVersion": "2", "CpuCfsQuota": false});
        let found =
            capabilities(&info, crate::traits(Runtime::Api), Dialect::Podman, EnginePaths::All);
        assert!(found.unwrap().enforces.cpus);
    }

    #[test]
    fn a_rootless_engine_on_cgroup_v1_enforces_no_limit() {
        let info = json!({"version": {"Version": "4"}, "host": {"security": {"rootless": true}, "cgroupVersion": "v1"}});
        let found =
            capabilities(&info, crate::traits(Runtime::Cli), Dialect::Podman, EnginePaths::All)
                .unwrap();
        assert!(
            found.root_is_caller
                && !found.enforces.memory
                && !found.enforces.cpus
                && !found.enforces.pids
        );
    }
}
