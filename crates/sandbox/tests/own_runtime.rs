//! A program's own runtime, and the checks for it. `cargo xtask test --only example` runs these.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../examples/own_runtime.rs"]
mod example;

use std::io;

use example::Bubblewrap;
use sandbox::runtime::{Ability, Check, Provider, Spec, check};
use sandbox::{ErrorKind, NoticeKind, Runtime, Settings, State};

/// It claims what bubblewrap does not do.
struct FalseClaims;

impl Provider for FalseClaims {
    type Stream = tokio::net::UnixStream;

    fn name(&self) -> &str {
        "false-claims"
    }

    fn abilities(&self) -> &[Ability] {
        &[Ability::NoExec, Ability::MemoryLimit, Ability::PidLimit]
    }

    async fn start(&self, spec: &Spec) -> io::Result<()> {
        Bubblewrap.start(spec).await
    }

    async fn is_running(&self, spec: &Spec) -> io::Result<bool> {
        Bubblewrap.is_running(spec).await
    }

    async fn connect(&self, spec: &Spec) -> io::Result<Self::Stream> {
        Bubblewrap.connect(spec).await
    }

    async fn stop(&self, spec: &Spec) -> io::Result<()> {
        Bubblewrap.stop(spec).await
    }
}

fn failed(checks: &[Check]) -> Vec<&str> {
    checks.iter().filter(|check| check.failure().is_some()).map(Check::name).collect()
}

#[tokio::test]
#[ignore = "it needs bubblewrap"]
async fn the_checks_find_each_false_claim() {
    let checks = check(&Settings::new().own_runtime(FalseClaims)).await;
    let false_claims = [
        "no program runs from a directory that forbids it",
        "the memory limit holds",
        "the pid limit holds",
    ];
    assert_eq!(failed(&checks), false_claims, "{checks:#?}");
    let found = [r#"gave "ran\n""#, "it took 128 MiB", "it started 80 processes"];
    for (failure, found) in checks.iter().filter_map(Check::failure).zip(found) {
        assert!(failure.contains(found), "{failure}");
    }
}

#[tokio::test]
#[ignore = "it needs bubblewrap"]
async fn no_check_takes_a_command_that_did_not_run_for_a_refusal() {
    let checks = check(&Settings::new().own_runtime(FalseClaims).set("cwd", "/proc/nowhere")).await;
    let has_passed = |check: &&Check| check.failure().is_none() && !check.is_skipped();
    assert_eq!(checks.iter().filter(has_passed).map(Check::name).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
#[ignore = "it needs user namespaces"]
async fn the_native_runtime_passes_the_checks() {
    let settings = Settings::new().runtime(Runtime::Native);
    let has_limits = settings.manager().unwrap().doctor().await[0].enforces.contains(&"memory");
    let checks = check(&settings).await;
    let is_excused = |name: &&str| !has_limits && name.ends_with("limit holds");
    assert!(failed(&checks).iter().all(is_excused), "{checks:#?}");
    assert!(!checks.iter().any(Check::is_skipped));
}

#[tokio::test]
#[ignore = "it needs bubblewrap"]
async fn what_a_runtime_lacks_is_refused_or_told_and_other_programs_only_list_its_tasks() {
    let state = tempfile::tempdir().unwrap();
    let without = Settings::new().set("state_dir", state.path().to_string_lossy());
    let with = without.clone().own_runtime(Bubblewrap);
    for (key, value) in [("image", "debian"), ("memory", "1g"), ("network", "on")] {
        let refusal = with.clone().set(key, value).open().await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{key}: {refusal}");
    }
    let first = with.open().await.unwrap().exec("touch kept").await.unwrap();
    let is_reported = first.notices().iter().any(|notice| {
        notice.kind() == NoticeKind::NotEnforced && notice.message().contains("system calls")
    });
    assert!(is_reported, "{first:?}");
    let snapshot = with.manager().unwrap().snapshots().save("ready").await;
    assert_eq!(snapshot.unwrap_err().kind(), ErrorKind::Unsupported);

    let listed = without.manager().unwrap().list().await.unwrap();
    assert_eq!((listed[0].runtime(), listed[0].state()), (Runtime::Own, State::Unknown));
    for other in [without.clone(), without.clone().own_runtime(FalseClaims)] {
        assert!(other.open().await.unwrap_err().message().contains("bubblewrap"));
        assert!(other.manager().unwrap().purge().await.is_err());
    }

    let replaced = with.clone().set("idle_timeout", "1h").recreate(true).open().await.unwrap();
    assert_eq!(replaced.exec("ls").await.unwrap().stdout(), b"kept\n");
    assert!(with.manager().unwrap().purge().await.unwrap());
    assert_eq!(std::fs::read_dir(state.path().join("own/bubblewrap")).unwrap().count(), 0);
}
