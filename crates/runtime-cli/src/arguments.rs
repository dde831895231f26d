//! A plan as a command line.

use sandbox_domain::mounts::Mount;
use sandbox_domain::plan::Plan;
use sandbox_domain::settings::Network;
use sandbox_domain::{Error, Result};
use sandbox_engine::container::{self, Attachment, PROXY_VARIABLES};
use sandbox_engine::{Dialect, discovery};

/// Longer values do not fit a line of an env file.
const LONGEST_LINE: usize = 32 << 10;

/// No variable's value is in `arguments`.
pub struct Create {
    pub arguments: Vec<String>,
    pub env_file: String,
    pub env: Vec<(String, Option<String>)>,
}

pub fn create(plan: &Plan, client: Dialect, server: Dialect) -> Result<Create> {
    let mut call = Create {
        arguments: vec!["create".into(), "--pull=never".into()],
        env_file: String::new(),
        env: Vec::new(),
    };
    if client == Dialect::Podman {
        call.arguments.push("--http-proxy=false".into());
    } else if discovery::docker_settings().get("proxies").is_some() {
        // Named without a value, and unset, a variable is left out.
        for name in PROXY_VARIABLES
            .into_iter()
            .filter(|name| !plan.entrypoint_env.keys().any(|given| given.as_str() == *name))
        {
            call.arguments.push(format!("--env={name}"));
            call.env.push((name.into(), None));
        }
    }
    for (name, value) in &plan.entrypoint_env {
        let (name, value) = (name.as_str(), value.expose());
        // The file is the rule: in the program's own environment, a name such as DOCKER_HOST would act on it.
        if value.contains(['\n', '\r']) || value.len() > LONGEST_LINE {
            call.arguments.push(format!("--env={name}"));
            call.env.push((name.into(), Some(value.into())));
        } else {
            call.env_file += &format!("{name}={value}\n");
        }
    }
    call.arguments.extend((!call.env_file.is_empty()).then(|| "--env-file=/dev/stdin".into()));
    call.arguments.extend(plan.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
    for target in container::labelled_volumes(plan, server) {
        let labels = plan.labels.iter().map(|(key, value)| format!("volume-label={key}={value}"));
        let fields = ["type=volume".into(), format!("target={target}")];
        call.arguments.push(long_mount(fields.into_iter().chain(labels)));
    }
    call.arguments.extend(common(plan, server)?);
    Ok(call)
}

/// The `docker run` that would make this container, but for the guest that is copied in and the label that holds the settings.
pub fn equivalent_run(plan: &Plan) -> Result<Vec<String>> {
    let labels = plan
        .labels
        .iter()
        .filter(|(key, _)| !key.ends_with("-settings"))
        .map(|(key, value)| format!("--label={key}={value}"));
    let env = plan.entrypoint_env.keys().map(|name| format!("--env={}", name.as_str()));
    Ok(["docker", "run", "--detach"]
        .map(String::from)
        .into_iter()
        .chain(labels)
        .chain(env)
        .chain(common(plan, Dialect::Docker)?)
        .collect())
}

fn common(plan: &Plan, dialect: Dialect) -> Result<Vec<String>> {
    let mut flags = vec![format!("--name={}", plan.stamp.name), "--cap-drop=ALL".into()];
    flags.extend(plan.privileges.iter().map(|privilege| format!("--cap-add={}", privilege.name())));
    flags.push("--security-opt=no-new-privileges".into());
    flags.extend(plan.stamp.private.then(|| "--rm".into()));
    flags.extend(container::user(plan).map(|user| format!("--user={user}")));
    flags.extend(container::network(plan).map(|network| format!("--network={network}")));
    flags.extend(plan.limits.cpus.map(|cpus| format!("--cpus={cpus}")));
    flags.extend(
        plan.limits
            .memory
            .iter()
            .flat_map(|size| [format!("--memory={size}"), format!("--memory-swap={size}")]),
    );
    flags.push(format!("--pids-limit={}", plan.limits.pids.map_or(-1, i64::from)));
    flags.extend(plan.limits.disk.map(|size| format!("--storage-opt=size={size}")));
    flags.extend(plan.settings.oci_runtime.iter().map(|runtime| format!("--runtime={runtime}")));
    for mount in &plan.mounts {
        flags.push(mount_flag(mount, dialect)?);
    }
    if plan.entrypoint.is_empty() {
        // These belong to a program of the image's that does not run.
        flags.extend(["--workdir=/", "--stop-signal=SIGTERM"].map(String::from));
        flags.extend((dialect == Dialect::Docker).then(|| "--no-healthcheck".into()));
    }
    let mut command = container::command(plan).into_iter();
    flags.extend(command.next().map(|program| format!("--entrypoint={program}")));
    let extra = plan.settings.extra_args.iter();
    if plan.network == Network::Off
        && extra.clone().any(|flag| matches!(flag.split('=').next(), Some("--net" | "--network")))
    {
        return Err(Error::invalid(
            "`extra_args` names a network, but the network is off",
            "leave out one of the two",
        ));
    }
    flags.extend(
        extra.cloned().chain(plan.settings.image.clone().map(|image| image.0)).chain(command),
    );
    Ok(flags)
}

/// The value of `--mount` is a line of CSV.
fn long_mount(fields: impl Iterator<Item = String>) -> String {
    let quoted = fields.map(|field| match field.contains([',', '"', '\n', '\r']) {
        true => format!("\"{}\"", field.replace('"', "\"\"")),
        false => field,
    });
    format!("--mount={}", quoted.collect::<Vec<_>>().join(","))
}

fn mount_flag(mount: &Mount, dialect: Dialect) -> Result<String> {
    let long_form = |kind: &str, source: &str| {
        let fields = [
            format!("type={kind}"),
            format!("source={source}"),
            format!("target={}", mount.target),
        ];
        long_mount(fields.into_iter().chain(mount.read_only.then(|| "readonly".into())))
    };
    Ok(match container::attachment(mount, dialect)? {
        Attachment::SharedMemory(size) => format!("--shm-size={size}"),
        Attachment::Tmpfs { options } => format!("--tmpfs={}:{options}", mount.target),
        Attachment::Bind { source, label: None } => long_form("bind", &source),
        Attachment::Bind { source, label } => {
            format!("--volume={}", container::colon_form(&source, mount, label)?)
        }
        Attachment::Volume { name } => long_form("volume", &name),
    })
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;
    use sandbox_domain::settings::Runtime;

    use super::*;

    /// The flags that start with one of `names`, in order.
    fn flags(plan: &Plan, dialect: Dialect, names: &[&str]) -> Vec<String> {
        let mut flags = create(plan, dialect, dialect).unwrap().arguments;
        flags.retain(|flag| names.iter().any(|name| flag.starts_with(name)));
        flags
    }

    #[test]
    fn every_container_drops_all_capabilities_and_gains_no_privileges() {
        let hardening = ["--cap-", "--security-opt", "--privileged"];
        let files = "--cap-drop=ALL --cap-add=DAC_OVERRIDE --cap-add=CHOWN --cap-add=FOWNER";
        let users = "--cap-add=SETUID --cap-add=SETGID --cap-add=KILL";
        for dialect in [Dialect::Docker, Dialect::Podman] {
            assert_eq!(
                flags(&samples::plain(Runtime::Cli).unwrap(), dialect, &hardening).join(" "),
                format!("{files} {users} --security-opt=no-new-privileges")
            );
            assert_eq!(
                flags(&samples::strict(Runtime::Cli).unwrap(), dialect, &hardening).join(" "),
                format!("{files} --security-opt=no-new-privileges")
            );
        }
    }

    #[test]
    fn the_user_network_and_limits_are_the_plans() {
        let names = ["--rm", "--user", "--network", "--cpus", "--memory", "--pids"];
        assert_eq!(
            flags(&samples::plain(Runtime::Cli).unwrap(), Dialect::Docker, &names).join(" "),
            "--user=0:0 --memory=5g --memory-swap=5g --pids-limit=4096"
        );
        assert_eq!(
            flags(&samples::strict(Runtime::Cli).unwrap(), Dialect::Docker, &names).join(" "),
            "--rm --user=1000:100 --network=none --cpus=0.5 --memory=1g --memory-swap=1g --pids-limit=4096"
        );
    }

    #[test]
    fn mounts_keep_their_restrictions() {
        let plan = samples::strict(Runtime::Cli).unwrap();
        assert_eq!(
            flags(&plan, Dialect::Docker, &["--mount", "--tmpfs=/run"]),
            [
                "--mount=type=bind,source=/usr,target=/data,readonly",
                "--tmpfs=/run:rw,noexec,nosuid,nodev,size=64m"
            ]
        );
    }
}
