//! `cargo xtask soak`: many clients on a private engine, while all that can go wrong does.
//!
//! Each command appends what it found to a ledger in its task's durable workspace. The ledgers are
//! then read on the host, and compared with what each client got.

mod clients;
mod faults;
mod leaks;
mod renames;
mod snapshots;
mod verdict;

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::scope;
use std::time::{Duration, Instant};

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, Running, read};
use clients::Response;

const CLIENTS: usize = 16;
const TASKS: usize = 20;
const RUN_TIMEOUT: Duration = Duration::from_secs(30 * 60);

struct Soak<'a> {
    lab: &'a Lab,
    fixture: &'a Fixture,
    commands: usize,
    started: Instant,
    next: AtomicUsize,
    engine_is_down: AtomicBool,
    running: [Mutex<Option<Child>>; CLIENTS],
    /// What each client got, by its command's number.
    responses: Mutex<BTreeMap<usize, Response>>,
    /// The task of each container that the soak itself removed, and so may lose its packages.
    removed: Mutex<Vec<usize>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random(below: usize) -> usize {
    RandomState::new().hash_one(0) as usize % below
}

/// Makes a directory with a disk of its own, small enough to fill.
fn mount_disk(dir: &Path, size: &str) -> Result<Running> {
    fs::create_dir(dir)?;
    read(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={size},mode=700"), "disk"])
            .arg(dir),
    )?;
    let mut unmount = Command::new("umount");
    unmount.arg("--lazy").arg(dir);
    Ok(Running(unmount))
}

/// Runs only the part about snapshots.
pub fn run_snapshots(rounds: usize) -> Result {
    let lab = Lab::open()?;
    let binary = lab.build(false)?;
    let (_engine, host) = lab.private_docker()?;
    disturb_snapshots(&lab, &binary, &host, rounds)
}

/// Kills saves, rollbacks, forks and applies. Docker gets fewer rounds, since one there takes as long as many native ones.
fn disturb_snapshots(lab: &Lab, binary: &Path, host: &str, rounds: usize) -> Result {
    renames::run(&Fixture::new(lab, "renames-native", binary, &[])?, 2 + rounds / 20)?;
    snapshots::run(&Fixture::new(lab, "soak-native", binary, &[])?, rounds)?;
    let env = [
        ("DOCKER_HOST", host),
        ("SANDBOX_IMAGE", "sandbox-lab/volume"),
        ("SANDBOX_NETWORK", "off"),
    ];
    renames::run(&Fixture::new(lab, "renames-docker", binary, &env)?, 1 + rounds / 60)?;
    snapshots::run(&Fixture::new(lab, "soak-docker", binary, &env)?, rounds / 5)
}

pub fn run(commands: usize) -> Result {
    let lab = Lab::open()?;
    let binary = lab.build(commands >= 10_000)?;
    let (_engine, host) = lab.private_docker()?;
    let env = [
        ("DOCKER_HOST", host.as_str()),
        // It declares a VOLUME, so that each container has an anonymous one to leak.
        ("SANDBOX_IMAGE", "sandbox-lab/volume"),
        ("SANDBOX_NETWORK", "off"),
        ("SANDBOX_OCI_RUNTIME", "failing-runc"),
    ];
    disturb_snapshots(&lab, &binary, &host, commands / 15)?;
    let fixture = Fixture::new(&lab, "soak", &binary, &env)?;
    let soak = Soak {
        lab: &lab,
        fixture: &fixture,
        commands,
        started: Instant::now(),
        next: 0.into(),
        engine_is_down: false.into(),
        running: Default::default(),
        responses: Mutex::default(),
        removed: Mutex::default(),
    };
    let _disk = mount_disk(&soak.state_dir(), "32m")?;
    soak.lay_out_projects()?;
    let before = soak.on_the_engine()?;
    let faults = scope(|threads| {
        let soak = &soak;
        let clients: Vec<_> =
            soak.running.iter().map(|slot| threads.spawn(|| soak.client(slot))).collect();
        let faults = soak.faults();
        // The clients must not wait for an engine that failed to come back.
        soak.engine_is_down.store(false, Relaxed);
        clients
            .into_iter()
            .try_for_each(|client| client.join().map_err(|_| "a client panicked")?)
            .and(faults)
    })?;
    soak.judge(&faults, &before)
}

impl Soak<'_> {
    fn is_over(&self) -> bool {
        self.next.load(Relaxed) >= self.commands || self.started.elapsed() > RUN_TIMEOUT
    }

    fn docker(&self, arguments: &[&str]) -> Result<String> {
        read(&mut self.fixture.program("docker", arguments))
    }

    fn state_dir(&self) -> PathBuf {
        self.fixture.dir.join("state")
    }

    /// A directory that no sandbox is given.
    fn decoy(&self) -> PathBuf {
        self.fixture.dir.join("decoy")
    }

    fn projects(&self) -> PathBuf {
        self.fixture.dir.join("projects")
    }

    /// The directory that a task mounts writable. It mounts its `data` too.
    fn project(&self, task: usize) -> PathBuf {
        self.projects().join(task.to_string())
    }

    fn lay_out_projects(&self) -> Result {
        fs::create_dir(self.decoy())?;
        for project in (0..TASKS).map(|task| self.project(task)) {
            fs::create_dir_all(project.join("data"))?;
            std::os::unix::fs::symlink(self.decoy(), project.join("link"))?;
        }
        Ok(())
    }
}
