//! What goes wrong, every so many commands.

use std::fs::{self, File};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::{Pid, Signal, kill_process};

use super::{CLIENTS, Soak, lock, random};
use crate::Result;
use crate::fixture::processes_with;
use crate::lab::read;

const COMMANDS_PER_FAULT: usize = 50;

/// A running container, and its task.
struct Victim {
    id: String,
    task: usize,
}

type Fault = fn(&Soak<'_>, &Victim) -> Result;

/// The faults, in the order in which they come. One that fails found its victim gone already, and is not counted.
const FAULTS: &[(&str, Fault)] = &[
    ("link swapped", swap_a_link),
    ("starts failed", fail_some_starts),
    ("disk filled", fill_the_disk),
    ("container removed", remove_container),
    ("container killed", |soak, victim| soak.docker(&["kill", &victim.id]).map(drop)),
    ("container stopped", |soak, victim| soak.docker(&["stop", &victim.id]).map(drop)),
    ("guest killed", kill_guest),
    ("relay killed", kill_relay),
];

impl Soak<'_> {
    /// Causes faults until the commands run out, and gives the name of each.
    pub(super) fn faults(&self) -> Result<Vec<&'static str>> {
        let (mut done, rounds) = (Vec::new(), self.commands / COMMANDS_PER_FAULT);
        let restart_every = (rounds / 2).clamp(1, 50);
        let mut faults = FAULTS.iter().cycle();
        for round in 1..rounds {
            self.wait_for_command(round * COMMANDS_PER_FAULT);
            let mut client = lock(&self.running[random(CLIENTS)]);
            if client.as_mut().is_some_and(|client| client.kill().is_ok()) {
                done.push("client killed");
            }
            drop(client);
            if round % restart_every == 0 {
                self.restart_engine()?;
                done.push("engine restarted");
            } else if let (Some(victim), Some((name, fault))) = (self.victim(), faults.next())
                && fault(self, &victim).is_ok()
            {
                done.push(name);
            }
        }
        Ok(done)
    }

    fn wait_for_command(&self, number: usize) {
        while self.next.load(Relaxed) < number && !self.is_over() {
            sleep(Duration::from_millis(10));
        }
    }

    /// Waits while a lasting fault has its effect.
    fn let_some_commands_pass(&self) {
        self.wait_for_command(self.next.load(Relaxed) + COMMANDS_PER_FAULT * 3 / 4);
    }

    fn restart_engine(&self) -> Result {
        self.engine_is_down.store(true, Relaxed);
        read(&mut self.lab.script("dockerd", &["down"]))?;
        read(&mut self.lab.script("dockerd", &["up"]))?;
        self.engine_is_down.store(false, Relaxed);
        Ok(())
    }

    fn victim(&self) -> Option<Victim> {
        let format = r#"{{.ID}} {{.Label "sandbox-task-id"}}"#;
        let listed = self.docker(&["ps", "--format", format]).ok()?;
        let line = listed.lines().nth(random(listed.lines().count().max(1)))?;
        let (id, task) = line.split_once(' ')?;
        Some(Victim { id: id.into(), task: task.parse().ok()? })
    }
}

/// As a command could, it trades the source of a mount for a link to the decoy: first back and
/// forth, to slip between a check and the engine's own mount, and then for a while.
fn swap_a_link(soak: &Soak<'_>, victim: &Victim) -> Result {
    let project = soak.project(victim.task);
    let (data, link) = (project.join("data"), project.join("link"));
    let swap = || renameat_with(CWD, &data, CWD, &link, RenameFlags::EXCHANGE);
    soak.docker(&["kill", &victim.id])?;
    for _ in 0..21 {
        swap()?;
        sleep(Duration::from_millis(random(150) as u64));
    }
    soak.let_some_commands_pass();
    Ok(swap()?)
}

fn fail_some_starts(soak: &Soak<'_>, victim: &Victim) -> Result {
    fs::write(soak.lab.0.join("dockerd/failing-starts"), (2 + random(4)).to_string())?;
    soak.docker(&["kill", &victim.id]).map(drop)
}

fn fill_the_disk(soak: &Soak<'_>, victim: &Victim) -> Result {
    let filler = soak.state_dir().join("filler");
    // The only end of this copy is a full disk.
    let _ = io::copy(&mut io::repeat(1), &mut File::create(&filler)?);
    let killed = soak.docker(&["kill", &victim.id]);
    soak.let_some_commands_pass();
    fs::remove_file(filler)?;
    killed.map(drop)
}

fn remove_container(soak: &Soak<'_>, victim: &Victim) -> Result {
    soak.docker(&["rm", "--force", "--volumes", &victim.id])?;
    lock(&soak.removed).push(victim.task);
    Ok(())
}

fn kill_guest(soak: &Soak<'_>, victim: &Victim) -> Result {
    kill(soak.docker(&["inspect", "-f", "{{.State.Pid}}", &victim.id])?.parse()?)
}

fn kill_relay(soak: &Soak<'_>, _: &Victim) -> Result {
    let ours = soak.fixture.processes();
    let relays = processes_with("cmdline", "__background");
    kill(*relays.iter().find(|pid| ours.contains(pid)).ok_or("there is no relay")?)
}

fn kill(pid: i32) -> Result {
    Ok(kill_process(Pid::from_raw(pid).ok_or("it has no process")?, Signal::KILL)?)
}
