//! Where an agent's program comes from, if the sandbox does not have the mounts for the caller's.
//!
//! The image's own program comes first. Otherwise the caller's is mounted read-only, with its package or virtual
//! environment and its interpreter. One in a directory that a sandbox could write is never taken.

use super::entry::Agent;
use crate::{Error, ErrorKind};

#[derive(Debug, Clone, Copy)]
pub struct ProgramFacts {
    pub is_on_host: bool,
    /// Whether a command in the sandbox finds it now.
    pub is_inside: bool,
    /// Whether the sandbox was made with an earlier one of the caller's.
    pub was_the_hosts: bool,
    pub can_remount: bool,
    pub is_busy: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProgramStep {
    Run,
    /// The sandbox is made anew from a snapshot of itself, with the caller's program.
    Remount,
    /// It would have to be, and that would end its processes.
    Busy,
    /// Only `setup` can still bring it.
    TryAfterSetup,
}

pub fn next_step(facts: ProgramFacts) -> ProgramStep {
    let can_mount = facts.is_on_host && facts.can_remount;
    match (facts.is_inside, can_mount) {
        (true, true) if facts.was_the_hosts && !facts.is_busy => ProgramStep::Remount,
        (true, _) => ProgramStep::Run,
        (false, true) if facts.is_busy => ProgramStep::Busy,
        (false, true) => ProgramStep::Remount,
        (false, false) => ProgramStep::TryAfterSetup,
    }
}

pub fn needs_a_mount(program: &str) -> Error {
    let message = format!(
        "the sandbox has no {program}, and cannot be given yours while processes run in it"
    );
    Error::new(ErrorKind::Busy, message, "end them with {stop}, or use another task")
}

/// The error for an agent whose program is neither in the sandbox nor the caller's.
pub fn missing(agent: &Agent, program: &str) -> Error {
    let message = format!(
        "{program} is neither in the sandbox, nor a Linux program on your PATH that can be mounted"
    );
    let how = match agent.install.as_str() {
        "" => "install it".into(),
        install => format!("install it with `{}`", install.replace('{', "{{")),
    };
    let hint = format!("{how}, here or by {{set setup}}; or give an {{set image}} that has it");
    Error::new(ErrorKind::NotFound, message, hint)
}
