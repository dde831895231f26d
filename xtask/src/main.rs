//! The repository's own tasks: `cargo xtask TASK`. Start at `main`, which hands each to the module of its name.

mod bench;
mod compat;
mod dist;
mod fixture;
mod fuzz;
mod install;
mod lab;
mod layers;
#[cfg(test)]
mod manual;
mod python;
mod real_files;
mod report;
mod soak;
mod test;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: cargo xtask TASK
  test [--only SUITE,…] [FILTER]  every test that this machine can run; it names those that it cannot
  layers                          check the rules for who may depend on whom
  docs                            write the reference, the man page and the generated Python files
  soak [COMMANDS]                 many clients against a private engine, under faults
  soak --snapshots ROUNDS         only the saves, rollbacks, forks and applies that are cut off
  compat [FILTER]                 open each release's sandboxes, and run the examples in the last one's docs
  fuzz [SECONDS]                  run each parser's fuzz target, by default for 300 s
  bench [PART…]                   measure against the peers, and draw docs/latency.svg
  real-files                      count the Compose files and Dockerfiles of inspect_evals that we take
  dist                            build the static binary and the wheel into target/dist, and try each
  install-check                   install with cargo and with pip, in each way, and try each
  release-check                   compat, a short soak and install-check, which are too slow for CI";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let result = match arguments[..] {
        ["test", "--only", suites, ref filter @ ..] => test::run(Some(suites), filter),
        ["test", ref filter @ ..] => test::run(None, filter),
        ["layers"] => layers::check(),
        ["docs"] => lab::run(
            lab::cargo(&[
                "test",
                "--workspace",
                "--all-features",
                "--lib",
                "--",
                "reference",
                "generated",
            ])
            .env("SANDBOX_WRITE_DOCS", "1"),
        ),
        ["soak"] => soak::run(10_000),
        ["soak", "--snapshots", rounds] => {
            rounds.parse().map_err(|_| USAGE.into()).and_then(soak::run_snapshots)
        }
        ["soak", commands] => commands.parse().map_err(|_| USAGE.into()).and_then(soak::run),
        ["compat"] => compat::check(""),
        ["compat", filter] => compat::check(filter),
        ["fuzz"] => fuzz::run(300),
        ["fuzz", seconds] => seconds.parse().map_err(|_| USAGE.into()).and_then(fuzz::run),
        ["bench", ref parts @ ..] => bench::run(parts),
        ["real-files"] => real_files::check(),
        ["dist"] => dist::build(),
        ["install-check"] => install::check(),
        ["release-check"] => {
            compat::check("").and_then(|()| soak::run(600)).and_then(|()| install::check())
        }
        _ => Err(USAGE.into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
