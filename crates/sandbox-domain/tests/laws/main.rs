//! Each "always" and "never" of the policy, for arbitrary settings and facts.

mod agents;
mod git_crossing;
mod host_paths;
mod images;
mod layout;
mod lifecycle;
mod network;
mod notices;
mod plans;
mod requests;
mod samples;
mod text;
mod working_copy;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
