//! The conformance suite: every case, against every target that has what the case needs.
//!
//! `cargo xtask test` starts the engines and names them in `SANDBOX_TEST_TARGETS`. A case of a target
//! that is not named is reported as ignored, so plain `cargo test` passes on a machine with no engine.

mod archives;
mod cases;
mod lab;
mod notices;
mod process;
mod servers;
mod skip;
mod target;
mod tmux;
mod watchdog;
mod world;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use target::{Need, TARGETS, Target};
use world::World;

pub struct Case {
    name: &'static str,
    needs: &'static [Need],
    run: fn(&World),
}

/// Lists a module's cases, each with what it needs of a target.
#[macro_export]
macro_rules! cases {
    ($($name:ident $(: $($need:ident)&+)?),+ $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$($crate::Case {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($($crate::target::Need::$need),+)?],
            run: $name,
        }),+];
    };
}

fn main() {
    if let Ok(name) = std::env::var(cases::library::INNER) {
        return cases::library::run_inner(&name);
    }
    let available = std::env::var("SANDBOX_TEST_TARGETS").unwrap_or_default();
    let is_known = |name| ["", "none"].contains(&name) || TARGETS.iter().any(|it| it.name == name);
    assert!(available.split(',').all(is_known), "there is no such target: {available}");
    for case in cases::ALL.iter().copied().flatten() {
        assert!(TARGETS.iter().any(|target| target.runs(case)), "no target runs {}", case.name);
    }
    let mut trials = Vec::new();
    for target in TARGETS {
        let skipped = !available.split(',').any(|name| name == target.name);
        if skipped && !available.is_empty() {
            continue;
        }
        for case in cases::ALL.iter().copied().flatten().filter(|case| target.runs(case)) {
            let name = name_on(target, case);
            trials.push(
                Trial::ignorable_test(name, move || run(target, case, skipped))
                    .with_ignored_flag(skipped),
            );
        }
    }
    if available.is_empty() {
        eprintln!(
            "skipped: the conformance suite needs engines and images; `cargo xtask test` provides them"
        );
    }
    // A filter may have several parts, as in `jobs|ports`.
    let mut arguments = Arguments::from_args();
    if let Some(parts) = arguments.filter.take_if(|filter| filter.contains('|')) {
        trials.retain(|trial| parts.split('|').any(|part| trial.name().contains(part)));
    }
    libtest_mimic::run(&arguments, trials).exit();
}

fn name_on(target: &Target, case: &Case) -> String {
    format!("{}::{}", target.name, case.name.trim_start_matches("conformance::cases::"))
}

fn run(target: &'static Target, case: &Case, skipped: bool) -> Result<Completion, Failed> {
    if skipped {
        return Err("this target is not set up; run `cargo xtask test`".into());
    }
    // The cases of such a target share an engine that one of them restarts.
    static ENGINE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _lock = target.has(Need::Restarts).then(|| ENGINE.lock());
    let _watchdog = watchdog::watch(name_on(target, case));
    skip::run(|| {
        let world = World::new(target);
        (case.run)(&world);
        world.assert_nothing_remains();
    })
}
