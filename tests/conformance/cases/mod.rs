//! The cases. A name is the promise that it checks.

mod commands;
mod copies;
mod crowds;
mod defaults;
mod deployments;
mod doubt;
mod exposure;
mod files;
mod fresh;
mod gaps;
mod gate;
mod guides;
mod hardening;
mod hermes;
mod identity;
mod images;
mod jobs;
mod kube;
mod leaks;
mod leftovers;
pub mod library;
mod lifecycle;
mod limits;
mod losses;
mod mcp;
mod mounts;
mod native;
mod network;
mod operator;
mod ports;
mod power_cuts;
mod pulls;
mod relay;
mod repositories;
mod restarts;
mod rollbacks;
mod roots;
mod secrets;
mod shell_state;
mod snapshots;
mod store;
mod styles;
mod suspended;
mod terminal;
mod variables;
mod wedges;

pub const ALL: &[&[crate::Case]] = &[
    commands::CASES,
    copies::CASES,
    crowds::CASES,
    defaults::CASES,
    deployments::CASES,
    doubt::CASES,
    exposure::CASES,
    files::CASES,
    fresh::CASES,
    gaps::CASES,
    gate::CASES,
    guides::CASES,
    hardening::CASES,
    hermes::CASES,
    identity::CASES,
    images::CASES,
    jobs::CASES,
    kube::CASES,
    leaks::CASES,
    leftovers::CASES,
    library::CASES,
    lifecycle::CASES,
    limits::CASES,
    losses::CASES,
    mcp::CASES,
    mounts::CASES,
    native::CASES,
    network::CASES,
    operator::CASES,
    ports::CASES,
    power_cuts::CASES,
    pulls::CASES,
    relay::CASES,
    repositories::CASES,
    restarts::CASES,
    rollbacks::CASES,
    roots::CASES,
    secrets::CASES,
    shell_state::CASES,
    snapshots::CASES,
    store::CASES,
    styles::CASES,
    suspended::CASES,
    terminal::CASES,
    variables::CASES,
    wedges::CASES,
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
