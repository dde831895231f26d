//! Plans for the adapters' own tests, which check what each makes of them.

use sandbox_domain::Result;
use sandbox_domain::mounts::host_facts::HostFacts;
use sandbox_domain::mounts::host_paths::{FileId, PathKind, PathLookup, PathTrace};
use sandbox_domain::mounts::volumes::Volume;
use sandbox_domain::plan::{Plan, PlanInputs, plan};
use sandbox_domain::runtime::capabilities::{Capabilities, RuntimeTraits};
use sandbox_domain::runtime::hardware::Cpu;
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::settings::units::{ByteSize, Cpus, GIB};
use sandbox_domain::settings::{Choices, Given, ImageName, Network, Pull};
use sandbox_domain::state::identity::Identity;

/// A long-lived sandbox with the default settings.
pub fn plain(runtime: &RuntimeTraits) -> Result<Plan> {
    sample(runtime, Given::default(), false)
}

/// A private sandbox of the user 1000:100 with no network, 1 GiB and half a CPU. At `/data` it has,
/// read-only, the host's `/usr` or else the volume `data`.
pub fn strict(runtime: &RuntimeTraits) -> Result<Plan> {
    let host_paths = !runtime.runs_elsewhere;
    let volume = if host_paths { "/usr:/data:ro" } else { "data:/data:ro" };
    let given = Given {
        network: Some(Network::Off),
        kube_enforces_network_policy: Some(true),
        memory: Some(ByteSize(GIB)),
        cpus: Some(Cpus(500)),
        host_user: Some(true),
        volumes: Some([Volume::parse(volume, |path| Ok(path.into()))?].into()),
        ..Given::default()
    };
    sample(runtime, given, true)
}

/// A sandbox with these settings, and with an image and the network where the runtime has those.
pub fn sample(runtime: &RuntimeTraits, mut given: Given, private: bool) -> Result<Plan> {
    let capabilities = Capabilities::at_best(runtime);
    if runtime.networks.contains(&Network::On) {
        given.network.get_or_insert(Network::On);
    }
    given.image = (!runtime.is_engineless).then(|| ImageName("image".into()));
    let identity = Identity {
        namespace: Default::default(),
        owner: "me".into(),
        profile: Default::default(),
        task: Default::default(),
    };
    let guest_cpu = Cpu::named("amd64");
    let spec = PlanInputs {
        origin: None,
        identity: &identity,
        choices: &Choices { given, ..Choices::default() },
        private,
        pull: Pull::Missing,
        env: &Variables::new(),
        guarded: &Default::default(),
        cwd: None,
        raw_flags: &Default::default(),
        guest_cpu: guest_cpu.as_ref(),
        kept_defaults: &Default::default(),
        git_left_by: None,
        group: None,
        incarnation: "1",
    };
    let found = PathLookup::Some(PathKind::Directory, FileId { device: 0, inode: 0, born: 0 });
    let usr = PathTrace { named: "/usr".into(), real: "/usr".into(), found, links: Vec::new() };
    let host = HostFacts {
        user: Some((1000, 100)),
        state_dir: "/state".into(),
        paths: [("/usr".into(), usr)].into(),
        ..HostFacts::default()
    };
    plan(&spec, &host, None, &capabilities)
}
