//! `cargo xtask soak`: many clients on a private engine, while everything that can be killed is.
//!
//! Each command appends its own number to a ledger in its task's durable workspace. The ledgers are
//! then read on the host, and compared with what each client was told.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::Result;
use crate::lab::{Lab, read};
use crate::scene::{Scene, processes_with};

const CLIENTS: usize = 16;
const TASKS: usize = 20;
const COMMANDS_PER_FAULT: usize = 50;
const HANG: Duration = Duration::from_secs(180);
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);

struct Soak<'a> {
    lab: &'a Lab,
    scene: Scene,
    commands: usize,
    started: Instant,
    next: AtomicUsize,
    engine_is_down: AtomicBool,
    running: [Mutex<Option<Child>>; CLIENTS],
    /// What the client of each command was told.
    told: Mutex<BTreeMap<usize, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random(below: usize) -> usize {
    RandomState::new().hash_one(0) as usize % below
}

fn tally<'a>(names: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

pub fn run(commands: usize) -> Result {
    let lab = Lab::open()?;
    let binary = lab.build(commands >= 10_000)?;
    let (_engine, host) = lab.private_docker()?;
    // It declares a VOLUME, so that each container has an anonymous one to leak.
    let image = "sandbox-lab/volume";
    let scene = Scene::new(
        &lab,
        "soak",
        &binary,
        &[("DOCKER_HOST", &host), ("SANDBOX_IMAGE", image), ("SANDBOX_NETWORK", "off")],
    )?;
    let soak = Soak {
        lab: &lab,
        scene,
        commands,
        started: Instant::now(),
        next: 0.into(),
        engine_is_down: false.into(),
        running: Default::default(),
        told: Mutex::default(),
    };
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
        self.next.load(Relaxed) >= self.commands || self.started.elapsed() > LONGEST_RUN
    }

    fn docker(&self, arguments: &[&str]) -> Result<String> {
        read(&mut self.scene.program("docker", arguments))
    }

    fn on_the_engine(&self) -> Result<BTreeSet<String>> {
        Ok([self.docker(&["ps", "-aq"])?, self.docker(&["volume", "ls", "-q"])?]
            .iter()
            .flat_map(|names| names.lines().map(String::from))
            .collect())
    }

    fn client(&self, slot: &Mutex<Option<Child>>) -> Result {
        while !self.is_over() {
            let number = self.next.fetch_add(1, Relaxed);
            if number >= self.commands {
                break;
            }
            let task = random(TASKS);
            let verb: &[&str] =
                if number.is_multiple_of(200) { &["run", "--persistent"] } else { &["exec"] };
            let mut command = self.scene.sandbox(verb);
            command.args([
                "--json",
                "--task",
                &task.to_string(),
                "--runtime",
                ["api", "cli"][task % 2],
                &format!("echo {number} >>ledger; sleep 0.0{}", random(10)),
            ]);
            *lock(slot) = Some(
                command
                    .stdin(Stdio::null())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::null())
                    .spawn()?,
            );
            let started = Instant::now();
            while lock(slot).as_mut().map(Child::try_wait).transpose()?.flatten().is_none()
                && started.elapsed() < HANG
            {
                sleep(Duration::from_millis(10));
            }
            let mut child = lock(slot).take().ok_or("a client's process is missing")?;
            child.kill()?;
            let result: Value =
                serde_json::from_slice(&child.wait_with_output()?.stdout).unwrap_or_default();
            let told = match (&result["exit_code"], result["error"]["kind"].as_str()) {
                _ if started.elapsed() >= HANG => "hung",
                (_, Some(kind)) => kind,
                (Value::Null, _) => "client killed",
                (code, _) if code == 0 => "ran",
                _ => "ran and failed",
            };
            lock(&self.told).insert(number, told.into());
            // Commands refused by an engine that is down would use up the count and prove little.
            while told == "engine_unavailable" && self.engine_is_down.load(Relaxed) {
                sleep(Duration::from_millis(100));
            }
        }
        Ok(())
    }

    fn faults(&self) -> Result<Vec<&'static str>> {
        let (mut done, rounds) = (Vec::new(), self.commands / COMMANDS_PER_FAULT);
        let restart_every = (rounds / 2).clamp(1, 50);
        for round in 1..rounds {
            while self.next.load(Relaxed) < round * COMMANDS_PER_FAULT && !self.is_over() {
                sleep(Duration::from_millis(10));
            }
            if lock(&self.running[random(CLIENTS)])
                .as_mut()
                .is_some_and(|client| client.kill().is_ok())
            {
                done.push("client killed");
            }
            if round % restart_every == 0 {
                self.engine_is_down.store(true, Relaxed);
                ["down", "up"].into_iter().try_for_each(|action| {
                    read(&mut self.lab.script("dockerd", &[action])).map(drop)
                })?;
                self.engine_is_down.store(false, Relaxed);
                done.push("engine restarted");
            } else {
                done.extend(self.hit_something(round));
            }
        }
        Ok(done)
    }

    /// `None` if its victim was gone already.
    fn hit_something(&self, round: usize) -> Option<&'static str> {
        let listed = self.docker(&["ps", "-q"]).ok()?;
        let container = listed.lines().nth(random(listed.lines().count().max(1)))?;
        let kill = |pid| kill_process(Pid::from_raw(pid)?, Signal::KILL).ok();
        match round % 5 {
            0 => self
                .docker(&["rm", "--force", "--volumes", container])
                .ok()
                .map(|_| "container removed"),
            1 => self.docker(&["kill", container]).ok().map(|_| "container killed"),
            2 => self.docker(&["stop", container]).ok().map(|_| "container stopped"),
            3 => kill(
                self.docker(&["inspect", "-f", "{{.State.Pid}}", container]).ok()?.parse().ok()?,
            )
            .map(|()| "guest killed"),
            _ => kill(
                *processes_with("cmdline", "__background")
                    .iter()
                    .find(|pid| self.scene.processes().contains(pid))?,
            )
            .map(|()| "relay killed"),
        }
    }

    /// Docker, stopped in the middle of a start, can forget the `runc init` that it had begun.
    /// No guest ever ran there, and no call to the engine reaches the process.
    fn clear_the_engines_orphans(&self) -> Result<usize> {
        let (containers, mut count) = (self.docker(&["ps", "-aq", "--no-trunc"])?, 0);
        let unstarted = processes_with("cmdline", "runc\0init\0");
        for pid in processes_with("mountinfo", &format!("{}/", self.scene.folder.display()))
            .into_iter()
            .filter(|pid| unstarted.contains(pid))
        {
            let file =
                |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            if containers.lines().any(|known| file("cgroup").contains(known)) {
                continue;
            }
            let shim = file("stat")
                .rsplit(')')
                .next()
                .and_then(|fields| fields.split_whitespace().nth(1)?.parse().ok());
            let shim = shim.filter(|shim| {
                processes_with("cmdline", &self.lab.0.join("dockerd").to_string_lossy())
                    .contains(shim)
            });
            shim.into_iter()
                .chain([pid])
                .filter_map(Pid::from_raw)
                .for_each(|pid| _ = kill_process(pid, Signal::KILL));
            count += 1;
        }
        Ok(count)
    }

    fn judge(&self, faults: &[&str], before: &BTreeSet<String>) -> Result {
        let mut ledgers = String::new();
        for task in std::fs::read_dir(self.scene.folder.join("state/tasks"))? {
            ledgers +=
                &std::fs::read_to_string(task?.path().join("workspace/ledger")).unwrap_or_default();
        }
        let (runs, told) = (tally(ledgers.lines()), lock(&self.told));
        let count = |holds: &dyn Fn(&str, bool) -> bool| {
            told.iter()
                .filter(|(number, told)| holds(told, runs.contains_key(&*number.to_string())))
                .count()
        };
        println!(
            "{} commands from {CLIENTS} clients over {TASKS} sandboxes in {} s",
            told.len(),
            self.started.elapsed().as_secs()
        );
        println!(
            "faults:  {:?}\nresults: {:?}",
            tally(faults.iter().copied()),
            tally(told.values().map(String::as_str))
        );

        (0..TASKS).try_for_each(|task| {
            read(&mut self.scene.sandbox(&["rm", "--purge", "--task", &task.to_string()])).map(drop)
        })?;
        let orphans = self.clear_the_engines_orphans()?;
        println!("starts that the engine itself abandoned at a restart: {orphans}");
        // A private sandbox whose owner never connected takes 30 s to end.
        let mut leaks = (0, 0);
        for _ in 0..60 {
            let _ = read(&mut self.scene.sandbox(&["reap", "--older-than", "0"]));
            let inside = processes_with("mountinfo", &format!("{}/", self.scene.folder.display()));
            leaks = (
                self.on_the_engine()?.difference(before).count(),
                self.scene.processes().len() + inside.len(),
            );
            if leaks == (0, 0) {
                break;
            }
            sleep(Duration::from_secs(1));
        }
        let counts = [
            ("commands run twice", runs.values().filter(|runs| **runs > 1).count()),
            ("acknowledged writes lost", count(&|told, ran| told == "ran" && !ran)),
            (
                "commands run although refused",
                count(&|told, ran| {
                    ran && !["ran", "ran and failed", "outcome_unknown", "client killed", "hung"]
                        .contains(&told)
                }),
            ),
            ("hangs", count(&|told, _| told == "hung") + self.commands - told.len()),
            ("leaked containers and volumes", leaks.0),
            ("leaked processes", leaks.1),
        ];
        counts.iter().for_each(|(name, count)| println!("{name:<30} {count}"));
        match counts.iter().all(|(_, count)| *count == 0)
            && count(&|told, _| told == "ran") > self.commands / 2
        {
            true => Ok(()),
            false => Err("the soak found a fault, or too few commands ran to tell".into()),
        }
    }
}
