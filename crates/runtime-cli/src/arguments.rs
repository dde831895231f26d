//! A plan as a command line.

use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::mounts::mount::Mount;
use sandbox_domain::plan::Plan;
use sandbox_domain::plan::hardening::Measure;
use sandbox_domain::runtime::hardware::Gpus;
use sandbox_domain::settings::Network;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, Result};
use sandbox_engine::Dialect;
use sandbox_engine::archives::GuestDirectory;
use sandbox_engine::container::{self, EngineMount, PROXY_VARIABLES};
use sandbox_engine::guest_update::VolumeHelper;

/// The longest value that fits a line of an env file.
const MAX_LINE: usize = 32 << 10;

/// One call of `create`. No variable's value is in its `arguments`.
pub struct CreateCall {
    pub arguments: Vec<String>,
    pub env_file: String,
    /// Changes to the program's own environment. `None` unsets a variable.
    pub env: Vec<(String, Option<String>)>,
}

/// Which forms of flags the program and its engine each expect.
#[derive(Clone, Copy)]
pub struct FlagSyntax {
    pub client: Dialect,
    pub server: Dialect,
    /// Whether it has `bind-recursive`. Docker 25 brought that in for `bind-nonrecursive`, which Docker 29 no longer takes.
    pub has_bind_recursive: bool,
    /// Whether Docker's settings name proxies, which it then puts into every container.
    pub adds_proxies: bool,
}

impl FlagSyntax {
    const DOCKER: Self = Self {
        client: Dialect::Docker,
        server: Dialect::Docker,
        has_bind_recursive: true,
        adds_proxies: false,
    };
}

impl CreateCall {
    /// The start of every such call. It keeps the caller's proxies out of the container, but for those that `is_given`.
    fn new(labels: &Labels, syntax: FlagSyntax, is_given: impl Fn(&str) -> bool) -> Self {
        let mut arguments = vec!["create".into(), "--pull=never".into()];
        let mut env = Vec::new();
        if syntax.client == Dialect::Podman {
            arguments.push("--http-proxy=false".into());
        } else if syntax.adds_proxies {
            // Named without a value, and unset, a variable is left out.
            for name in PROXY_VARIABLES.into_iter().filter(|name| !is_given(name)) {
                arguments.push(format!("--env={name}"));
                env.push((name.into(), None));
            }
        }
        arguments.extend(labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        Self { arguments, env_file: String::new(), env }
    }
}

pub fn create_helper(helper: &VolumeHelper, syntax: FlagSyntax) -> CreateCall {
    let VolumeHelper { name, image, mount, labels } = helper;
    let mut call = CreateCall::new(labels, syntax, |_| false);
    call.arguments.extend(["--user=0:0", "--network=none", "--entrypoint=none"].map(String::from));
    call.arguments.extend([format!("--name={name}"), format!("--volume={mount}"), image.clone()]);
    call
}

pub fn create(
    plan: &Plan,
    guest_dir: GuestDirectory<'_>,
    syntax: FlagSyntax,
) -> Result<CreateCall> {
    let is_given = |name: &str| plan.entrypoint_env.keys().any(|given| given.as_str() == name);
    let mut call = CreateCall::new(&plan.labels, syntax, is_given);
    for (name, value) in &plan.entrypoint_env {
        let (name, value) = (name.as_str(), value.expose());
        // The file is the rule: in the program's own environment, a name such as DOCKER_HOST would act on it.
        if value.contains(['\n', '\r']) || value.len() > MAX_LINE {
            call.arguments.push(format!("--env={name}"));
            call.env.push((name.into(), Some(value.into())));
        } else {
            call.env_file += &format!("{name}={value}\n");
        }
    }
    if !call.env_file.is_empty() {
        call.arguments.push("--env-file=/dev/stdin".into());
    }
    match guest_dir {
        GuestDirectory::OnItsRoot => {}
        GuestDirectory::OnNewVolume => call.arguments.push(format!("--volume={GUEST_DIR}")),
        GuestDirectory::SharedWith(id) => call.arguments.push(format!("--volumes-from={id}")),
    }
    for target in container::labelled_volumes(plan, syntax.server) {
        let labels = plan.labels.iter().map(|(key, value)| format!("volume-label={key}={value}"));
        let fields = ["type=volume".into(), format!("target={target}")];
        call.arguments.push(long_mount(fields.into_iter().chain(labels)));
    }
    call.arguments.extend(common(plan, syntax)?);
    Ok(call)
}

/// The `docker run` that would make this container, but for the guest that is copied in and the label that holds the settings.
pub fn equivalent_run(plan: &Plan) -> Result<Vec<String>> {
    let labels = plan.labels.iter().filter(|(key, _)| !key.ends_with("-settings"));
    let mut words = ["docker", "run", "--detach"].map(String::from).to_vec();
    words.extend(labels.map(|(key, value)| format!("--label={key}={value}")));
    words.extend(plan.entrypoint_env.keys().map(|name| format!("--env={}", name.as_str())));
    Ok([words, common(plan, FlagSyntax::DOCKER)?].concat())
}

/// The flags, image and command that `create` and `run` share.
fn common(plan: &Plan, syntax: FlagSyntax) -> Result<Vec<String>> {
    let mut flags = vec![format!("--name={}", plan.name)];
    for measure in &plan.hardening {
        match measure {
            Measure::KeepOnly(kept) => {
                flags.push("--cap-drop=ALL".into());
                flags.extend(kept.iter().map(|kept| format!("--cap-add={}", kept.name())));
            }
            Measure::NoNewPrivileges => flags.push("--security-opt=no-new-privileges".into()),
            // Both engines apply their default profile unasked.
            Measure::SystemCallFilter => {}
        }
    }
    if plan.metadata.private {
        flags.push("--rm".into());
    }
    let limits = &plan.limits;
    let optional = [
        ("--user", container::user(plan)),
        ("--network", container::network(plan).map(String::from)),
        ("--cpus", limits.cpus.map(|cpus| cpus.to_string())),
        ("--memory", limits.memory.map(|size| size.to_string())),
        ("--memory-swap", limits.memory.map(|size| size.to_string())),
        ("--pids-limit", Some(limits.pids.map_or(-1, i64::from).to_string())),
        ("--storage-opt", limits.disk.map(|size| format!("size={size}"))),
        ("--runtime", plan.settings.oci_runtime.clone()),
        ("--platform", plan.settings.platform.as_ref().map(ToString::to_string)),
    ];
    flags.extend(
        optional.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))),
    );
    match (&plan.settings.gpus, syntax.server) {
        (Gpus::Count(0), _) => {}
        // The value is a line of CSV.
        (gpus @ Gpus::Devices(_), Dialect::Docker) => flags.push(format!("--gpus=\"{gpus}\"")),
        (gpus, Dialect::Docker) => flags.push(format!("--gpus={gpus}")),
        (gpus, Dialect::Podman) => {
            flags
                .extend(container::gpu_devices(gpus).iter().map(|name| format!("--device={name}")));
        }
    }
    flags.extend(container::hostname(plan, syntax.server).map(|name| format!("--hostname={name}")));
    flags.extend(container::own_host(plan, syntax.server).map(|line| format!("--add-host={line}")));
    let aliases = plan.networks.first().into_iter().flat_map(|first| &first.names);
    flags.extend(aliases.map(|name| format!("--network-alias={name}")));
    if let Some(server) = container::resolver(plan, syntax.server) {
        flags.extend([format!("--dns={server}"), "--dns-search=.".into()]);
    }
    if let Some(key) = container::low_ports(plan, syntax.server) {
        flags.push(format!("--sysctl={key}=0"));
    }
    for mount in &plan.mounts {
        flags.push(mount_flag(mount, syntax)?);
    }
    if plan.entrypoint.is_empty() {
        // These belong to a program of the image's that does not run.
        flags.extend(["--workdir=/", "--stop-signal=SIGTERM"].map(String::from));
        if syntax.server == Dialect::Docker {
            flags.push("--no-healthcheck".into());
        }
    }
    let command = container::command(plan);
    flags.push(format!("--entrypoint={}", command[0]));
    let extra = plan.settings.extra_args.iter();
    if plan.network == Network::Off
        && extra.clone().any(|flag| matches!(flag.split('=').next(), Some("--net" | "--network")))
    {
        return Err(Error::invalid(
            "`extra_args` names a network, but the network is off",
            "leave out one of the two",
        ));
    }
    flags.extend(extra.cloned().chain([plan.image()?.0.into()]).chain(command.into_iter().skip(1)));
    Ok(flags)
}

pub fn csv_field(field: String) -> String {
    let is_plain = !field.contains([',', '"', '\n', '\r']);
    if is_plain { field } else { format!("\"{}\"", field.replace('"', "\"\"")) }
}

/// A `--mount` flag, whose value is a line of CSV.
fn long_mount(fields: impl Iterator<Item = String>) -> String {
    format!("--mount={}", fields.map(csv_field).collect::<Vec<_>>().join(","))
}

fn mount_flag(mount: &Mount, syntax: FlagSyntax) -> Result<String> {
    let long_form = |kind: &str, source: &str| {
        let mut fields = vec![
            format!("type={kind}"),
            format!("source={source}"),
            format!("target={}", mount.target),
        ];
        if mount.read_only {
            // Podman knows the longer word only for a bind.
            fields.push(if kind == "volume" { "ro" } else { "readonly" }.into());
        }
        if container::starts_empty(mount, syntax.server) {
            fields.push("volume-nocopy".into());
        }
        if container::leaves_out_nested_mounts(mount) {
            let is_new = syntax.has_bind_recursive;
            fields
                .push(if is_new { "bind-recursive=disabled" } else { "bind-nonrecursive" }.into());
        }
        long_mount(fields.into_iter())
    };
    Ok(match container::engine_mount(mount, syntax.server)? {
        EngineMount::SharedMemory(size) => format!("--shm-size={size}"),
        EngineMount::Tmpfs { options } => format!("--tmpfs={}:{options}", mount.target),
        EngineMount::Bind { source, label: None } => long_form("bind", &source),
        EngineMount::Bind { source, label } => {
            format!("--volume={}", container::colon_form(&source, mount, label, syntax.server)?)
        }
        EngineMount::Volume { name } => long_form("volume", &name),
    })
}

#[cfg(test)]
mod tests {
    use runtime_fake::samples;

    use super::*;

    /// The flags that start with one of `names`, in order.
    fn flags(plan: &Plan, dialect: Dialect, names: &[&str]) -> Vec<String> {
        let mut flags = create(
            plan,
            GuestDirectory::OnItsRoot,
            FlagSyntax { client: dialect, server: dialect, ..FlagSyntax::DOCKER },
        )
        .unwrap()
        .arguments;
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
                flags(&samples::plain(&crate::TRAITS).unwrap(), dialect, &hardening).join(" "),
                format!("{files} {users} --security-opt=no-new-privileges")
            );
            assert_eq!(
                flags(&samples::strict(&crate::TRAITS).unwrap(), dialect, &hardening).join(" "),
                format!("{files} --security-opt=no-new-privileges")
            );
        }
    }

    #[test]
    fn the_user_network_and_limits_are_the_plans() {
        let names = ["--rm", "--user", "--network", "--cpus", "--memory", "--pids"];
        assert_eq!(
            flags(&samples::plain(&crate::TRAITS).unwrap(), Dialect::Docker, &names).join(" "),
            "--user=0:0 --memory=5g --memory-swap=5g --pids-limit=4096"
        );
        assert_eq!(
            flags(&samples::strict(&crate::TRAITS).unwrap(), Dialect::Docker, &names).join(" "),
            "--rm --user=1000:100 --network=none --cpus=0.5 --memory=1g --memory-swap=1g --pids-limit=4096"
        );
    }

    #[test]
    fn gpus_are_asked_for_in_each_engines_words() {
        let given = sandbox_domain::settings::Given {
            gpus: "device=0,2".parse().ok(),
            ..Default::default()
        };
        let plan = samples::sample(&crate::TRAITS, given, true).unwrap();
        let names = ["--gpus", "--device"];
        assert_eq!(flags(&plan, Dialect::Docker, &names), [r#"--gpus="device=0,2""#]);
        assert_eq!(
            flags(&plan, Dialect::Podman, &names),
            ["--device=nvidia.com/gpu=0", "--device=nvidia.com/gpu=2"]
        );
    }

    #[test]
    fn mounts_keep_their_restrictions() {
        let plan = samples::strict(&crate::TRAITS).unwrap();
        assert_eq!(
            flags(&plan, Dialect::Docker, &["--mount", "--tmpfs=/run"]),
            [
                "--mount=type=bind,source=/usr,target=/data,readonly,bind-recursive=disabled",
                "--tmpfs=/run:rw,noexec,nosuid,nodev,size=64m"
            ]
        );
    }
}
