//! The state of a running guest.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use sandbox_protocol::{BOOT_FORMAT, Boot};
use tokio::sync::Semaphore;

use crate::command::preparation::Preparation;
use crate::detached::table::DetachedCommands;
use crate::files::watch::Watches;
use crate::jobs::main_job::MainJob;
use crate::jobs::table::Jobs;
use crate::network::resolver;
use crate::network::state::Network;
use crate::process::children::Processes;
use crate::process::signals::Signals;
use crate::process::tree;
use crate::resources::limit_monitor::LimitMonitor;
use crate::resources::{cgroup, rlimits};
use crate::server::lifetime::Lifetime;
use crate::server::pause::Pause;
use crate::shell::environment;
use crate::shell::logins::Logins;
use crate::shell::pool::ShellPool;
use crate::shell::sessions::Sessions;
use crate::shell::start_cache::StartCache;
use crate::snapshot::checkpoints::Checkpoints;
use crate::snapshot::freeze::Freezer;
use crate::storage::repair::OwnFiles;
use crate::storage::state_files;
use crate::users::setup::Users;

pub struct Guest {
    pub boot_id: String,
    /// The image's variables: what a login starts from.
    pub env: Rc<BTreeMap<String, String>>,
    /// What a direct command starts from.
    pub image_env: BTreeMap<String, String>,
    /// The directory that an empty `cwd` stands for.
    pub start: String,
    pub cgroup_limits: BTreeMap<String, Option<u64>>,
    pub users: Users,
    pub processes: Rc<Processes>,
    /// A permit for each forwarded connection.
    pub connections: Semaphore,
    pub shells: Rc<ShellPool>,
    pub logins: Logins,
    pub sessions: Sessions,
    pub start_cache: StartCache,
    pub jobs: Jobs,
    pub detached: DetachedCommands,
    pub watches: Watches,
    pub pause: Pause,
    pub main_job: MainJob,
    pub signals: Signals,
    pub preparation: Preparation,
    pub own_files: OwnFiles,
    pub limits: Rc<LimitMonitor>,
    pub lifetime: Rc<Lifetime>,
    pub freezer: Freezer,
    pub checkpoints: Checkpoints,
    pub network: Rc<Network>,
}

impl Guest {
    /// Reads the boot file, and prepares the sandbox for commands.
    pub fn start() -> io::Result<Rc<Self>> {
        let boot_file = state_files::read(state_files::BOOT.as_ref())?;
        let boot: Boot = serde_json::from_slice(&boot_file)?;
        if boot.format > BOOT_FORMAT {
            return Err(io::Error::other(
                "this guest is older than the `sandbox` that made the sandbox; check `guest_path`",
            ));
        }
        let dir = state_files::dir(&boot.incarnation);
        // If this fails, the state lasts until the next stop, and each failed save says so.
        let _ = state_files::prepare(&dir);
        let env = Rc::new(environment::of_image(&boot));
        let processes = Rc::new(Processes::new(rlimits::set_own(&boot.ulimits))?);
        let limits = Rc::new(LimitMonitor::open(boot.scratch.clone()));
        let here = || Some(std::env::current_dir().ok()?.to_str()?.to_owned());
        let start = boot.start.clone().or_else(here).unwrap_or_else(|| "/".into());
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let guest = Rc::new(Self {
            boot_id: format!("{:016x}", u64::from_ne_bytes(random)),
            users: Users::prepare(&boot),
            shells: Rc::new(ShellPool::new(env.clone(), processes.clone(), limits.clone())),
            connections: Semaphore::new(rlimits::max_connections()),
            logins: Logins::new(boot.pristine),
            sessions: Sessions::new(dir.clone(), !boot.private),
            start_cache: StartCache::default(),
            jobs: Jobs::load(dir.clone()),
            detached: DetachedCommands::default(),
            watches: Watches::default(),
            pause: Pause::default(),
            main_job: MainJob::default(),
            signals: Signals::default(),
            image_env: environment::for_direct_commands(&boot),
            preparation: Preparation::new(&dir, &boot.incarnation),
            own_files: OwnFiles::new(boot_file, dir),
            lifetime: Rc::new(Lifetime::new(&boot)),
            freezer: Freezer::default(),
            checkpoints: Checkpoints::default(),
            network: Rc::new(Network::new(&boot)),
            cgroup_limits: cgroup::limits(),
            start,
            env,
            processes,
            limits,
        });
        if boot.offline {
            // If this fails, a lookup fails all the same, and a gate tries again and says why it cannot.
            let _ = resolver::ensure_started(&guest.network);
        }
        Ok(guest)
    }

    /// Whether any process runs, apart from the spare shells.
    pub fn has_processes(&self) -> bool {
        let spares = self.shells.spare_pids();
        tree::all().iter().any(|pid| !spares.contains(pid))
    }
}
