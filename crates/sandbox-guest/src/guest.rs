//! All that one running guest knows.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use sandbox_protocol::{BOOT_FORMAT, Boot};
use tokio::sync::Semaphore;

use crate::jobs::Jobs;
use crate::lifetime::Lifetime;
use crate::limits::Limits;
use crate::own_files::OwnFiles;
use crate::processes::Processes;
use crate::shell::{Logins, Sessions, Shells, Starts};
use crate::users::Users;
use crate::{own_limits, storage};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Guest {
    pub boot_id: String,
    /// The image's variables: what a login starts from.
    pub env: BTreeMap<String, String>,
    pub users: Users,
    pub processes: Processes,
    /// A permit for each forwarded connection.
    pub connections: Semaphore,
    pub shells: Shells,
    pub logins: Logins,
    pub sessions: Sessions,
    pub starts: Starts,
    pub jobs: Jobs,
    pub own_files: OwnFiles,
    pub limits: Limits,
    pub lifetime: Lifetime,
}

impl Guest {
    pub fn start() -> io::Result<Rc<Self>> {
        let boot_file = storage::read(storage::BOOT.as_ref())?;
        let boot: Boot = serde_json::from_slice(&boot_file)?;
        if boot.format > BOOT_FORMAT {
            return Err(io::Error::other(
                "this guest is older than the `sandbox` that made the sandbox; check `guest_path`",
            ));
        }
        let folder = storage::folder(&boot.incarnation);
        // Without it the state lasts until the next stop, and each failed save says so.
        let _ = storage::prepare(&folder);
        let mut env: BTreeMap<String, String> = boot.env.iter().cloned().collect();
        let own = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        env.extend(own.filter(|(name, _)| !boot.entrypoint_env.contains(name)));
        let path = env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        let shells = Shells::find(&format!("{path}:{DEFAULT_PATH}"));
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        Ok(Rc::new(Self {
            boot_id: format!("{:016x}", u64::from_ne_bytes(random)),
            users: Users::prepare(&boot),
            processes: Processes::new(own_limits::settle())?,
            connections: Semaphore::new(own_limits::most_connections()),
            logins: Logins::default(),
            sessions: Sessions::new(folder.clone(), !boot.private),
            starts: Starts::default(),
            jobs: Jobs::load(folder.clone()),
            own_files: OwnFiles::new(boot_file, folder),
            limits: Limits::open(boot.scratch.clone()),
            lifetime: Lifetime::new(&boot),
            env,
            shells,
        }))
    }
}
