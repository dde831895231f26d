//! The cases. A name is the promise that it checks.

mod admin;
mod agent_tasks;
mod agents;
mod allowed_requests;
mod builds;
mod cleanup;
mod clients_of_the_gate;
mod commands;
mod compose;
mod defaults;
mod deployments;
mod docker_behaviour;
mod dropped_output;
mod files;
mod fresh_commands;
mod gate;
mod git_copies;
mod git_mounts;
mod git_recovery;
mod guest_updates;
mod guides;
mod hardening;
mod hermes;
mod host_isolation;
mod identity;
mod image_archives;
mod image_layouts;
mod image_store;
mod images;
mod jobs;
mod kube;
pub mod library;
mod lifecycle;
mod limits;
mod load;
mod logs;
mod mcp;
mod mounts;
mod native;
mod network;
mod notices;
mod ports;
mod power_cuts;
mod private_engine;
mod private_starts;
mod pulls;
mod registries;
mod relay;
mod repositories;
mod resilience;
mod rollbacks;
mod secret_commands;
mod secrets;
mod setup;
mod shell_state;
mod snapshot_roots;
mod snapshots;
mod status_and_hints;
mod suspended_callers;
mod terminal;
mod token_leaks;
mod transient_errors;
mod variables;
mod working_copy;

pub const ALL: &[&[crate::Case]] = &[
    admin::CASES,
    allowed_requests::CASES,
    agent_tasks::CASES,
    agents::CASES,
    builds::CASES,
    compose::CASES,
    docker_behaviour::CASES,
    cleanup::CASES,
    clients_of_the_gate::CASES,
    commands::CASES,
    defaults::CASES,
    deployments::CASES,
    dropped_output::CASES,
    files::CASES,
    fresh_commands::CASES,
    gate::CASES,
    git_copies::CASES,
    git_mounts::CASES,
    git_recovery::CASES,
    guest_updates::CASES,
    guides::CASES,
    hardening::CASES,
    hermes::CASES,
    host_isolation::CASES,
    identity::CASES,
    image_archives::CASES,
    image_layouts::CASES,
    image_store::CASES,
    images::CASES,
    jobs::CASES,
    kube::CASES,
    library::CASES,
    lifecycle::CASES,
    limits::CASES,
    load::CASES,
    logs::CASES,
    mcp::CASES,
    mounts::CASES,
    native::CASES,
    network::CASES,
    notices::CASES,
    ports::CASES,
    power_cuts::CASES,
    private_engine::CASES,
    private_starts::CASES,
    pulls::CASES,
    registries::CASES,
    relay::CASES,
    repositories::CASES,
    resilience::CASES,
    rollbacks::CASES,
    secret_commands::CASES,
    secrets::CASES,
    setup::CASES,
    shell_state::CASES,
    snapshot_roots::CASES,
    snapshots::CASES,
    status_and_hints::CASES,
    suspended_callers::CASES,
    terminal::CASES,
    token_leaks::CASES,
    transient_errors::CASES,
    variables::CASES,
    working_copy::CASES,
];

/// Bytes of every value, in an order that does not repeat soon.
fn noise(length: usize) -> Vec<u8> {
    (0..length as u64)
        .map(|index| (index.wrapping_mul(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

/// Runs `sandbox ARGUMENTS` in a host script, and gives its peak memory in KiB.
fn peak_memory(world: &crate::World, arguments: &str) -> u64 {
    world
        .host(&format!("set -o pipefail; /usr/bin/time -f %M -o ../peak sandbox {arguments}"))
        .ok();
    std::fs::read_to_string(world.root.join("peak")).unwrap().trim().parse().unwrap()
}

/// The KiB that a call takes beyond an empty command, whose memory is mostly the pages of a debug build.
fn added_memory(world: &crate::World, arguments: &str) -> u64 {
    world.sh("true");
    let empty = peak_memory(world, "exec true");
    peak_memory(world, arguments).saturating_sub(empty)
}
