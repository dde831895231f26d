//! Signalling a running command, and ending all that commands have left.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sandbox_protocol::{Failure, FailureKind};
use tokio::time::{Instant, sleep};

use super::children::{Child, Processes};
use super::tree;
use crate::best_effort::best_effort;

/// A process in an uninterruptible call cannot be waited out.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Who gets a command's signals.
#[derive(Clone, Copy, PartialEq)]
pub enum Recipient {
    /// Its own process, which is the program that was asked for.
    Itself,
    /// The one program that its shell runs. `bash -c` would have become that program.
    ItsProgram,
    /// Its whole process group, as at a terminal.
    ItsGroup,
}

impl Recipient {
    pub fn of(script: &[u8], is_direct: bool) -> Self {
        if is_direct {
            return Self::Itself;
        }
        let mut quote = None;
        for byte in script.trim_ascii() {
            match (quote, byte) {
                (None, b'\'' | b'"') => quote = Some(byte),
                (None, b';' | b'&' | b'|' | b'(' | b'\n') => return Self::ItsGroup,
                (Some(open), _) if open == byte => quote = None,
                _ => {}
            }
        }
        Self::ItsProgram
    }
}

/// The commands whose callers know their pids.
#[derive(Default)]
pub struct Signals(RefCell<HashMap<Pid, (Child, Recipient)>>);

/// Keeps a command in [`Signals`] while it lives.
pub struct Listed<'a>(&'a Signals, Pid);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().remove(&self.1);
    }
}

impl Signals {
    pub fn list(&self, child: &Child, recipient: Recipient) -> Listed<'_> {
        self.0.borrow_mut().insert(child.pid, (child.clone(), recipient));
        Listed(self, child.pid)
    }

    /// Sends a signal to a command. One that is over gets none, and that is no failure.
    pub fn send(&self, pid: u32, number: u8) -> Result<(), Failure> {
        let signal = numbered(number)?;
        let listed = self.0.borrow();
        let found =
            i32::try_from(pid).ok().and_then(Pid::from_raw).and_then(|pid| listed.get(&pid));
        let Some((child, recipient)) = found.filter(|(child, _)| !child.has_ended()) else {
            return Ok(());
        };
        let has_shell = *recipient == Recipient::ItsProgram && tree::is_our_shell(child.pid);
        let programs = if has_shell { tree::children_of(child.pid) } else { Vec::new() };
        match (recipient, programs.iter().min_by_key(|pid| pid.as_raw_pid())) {
            (Recipient::ItsGroup, _) => best_effort(kill_process_group(child.pid, signal)),
            (_, Some(program)) => best_effort(kill_process(*program, signal)),
            (_, None) => child.signal(signal),
        }
        Ok(())
    }
}

pub fn numbered(number: u8) -> Result<Signal, Failure> {
    let unknown = || Failure::new(FailureKind::InvalidInput, format!("{number} is no signal"));
    Signal::from_named_raw(number.into()).ok_or_else(unknown)
}

/// Kills every process but those that are `spared`, until none is left. Each gets no time to start another, or to write.
pub async fn kill_all_but(
    processes: &Processes,
    spared: impl Fn() -> Vec<Pid>,
) -> Result<(), Failure> {
    let (deadline, mut clean_scans) = (Instant::now() + KILL_TIMEOUT, 0);
    // One scan can miss a process that forks and exits as it passes.
    while clean_scans < 3 {
        let mut others = tree::all();
        let spared = spared();
        others.retain(|pid| !spared.contains(pid));
        for pid in &others {
            best_effort(kill_process_group(*pid, Signal::KILL));
            best_effort(kill_process(*pid, Signal::KILL));
        }
        // Every process is the guest's descendant, so with no child left, none has been missed.
        let is_clean = others.is_empty() && !(spared.is_empty() && processes.collect());
        clean_scans = if is_clean { clean_scans + 1 } else { 0 };
        if Instant::now() > deadline {
            let message = format!("{} processes do not end", others.len());
            return Err(Failure::new(FailureKind::Other, message));
        }
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}
