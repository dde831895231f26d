//! The promises that a runtime can break. The conformance suite has them all at greater length.

use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use runtime_own::Ability;

use crate::{Command, Event, NoticeKind, Output, Sandbox, Settings, State};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
pub type Body = for<'a> fn(Fixture<'a>) -> Pin<Box<dyn Future<Output = Outcome> + Send + 'a>>;

/// What a check has to work with.
pub struct Fixture<'a> {
    pub settings: Settings,
    /// An empty directory on the host.
    pub dir: &'a Path,
}

macro_rules! checks {
    ($($body:ident $(if $ability:ident)?: $name:literal,)+) => {
        pub const CHECKS: &[(&str, Option<Ability>, Body)] =
            &[$(($name, checks!(@needs $($ability)?), |fixture| Box::pin($body(fixture)))),+];
    };
    (@needs) => { None };
    (@needs $ability:ident) => { Some(Ability::$ability) };
}

checks! {
    commands: "a command has its status, its two streams and the shell's state",
    bytes: "megabytes of any bytes pass both ways",
    time_out: "a time-out ends all that the command started",
    handles: "a job outlives its handle, and two handles share the sandbox",
    stopping: "a stop is seen and told, and keeps the workspace",
    idling: "a guest that has ended by itself is seen to have",
    removal: "a removal keeps the durable directories, and a private sandbox leaves nothing",
    mounts: "a mount is writable or read-only as asked",
    isolation: "the host's files, processes and variables are out of sight",
    network: "with the network off there is a loopback, and no more",
    privileges: "it has only the listed capabilities, and can gain none",
    no_exec if NoExec: "no program runs from a directory that forbids it",
    filter if SystemCallFilter: "system calls are filtered",
    memory if MemoryLimit: "the memory limit holds",
    pids if PidLimit: "the pid limit holds",
}

fn require(holds: bool, otherwise: impl Into<String>) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.into().into()) }
}

/// Requires that `script` prints `wanted`, and no more than a line end beside it.
async fn expect(sandbox: &Sandbox, script: &str, wanted: &str) -> Outcome<Output> {
    let output = sandbox.exec(script).await?;
    let [said, errors] = [output.stdout(), output.stderr()].map(String::from_utf8_lossy);
    let otherwise = format!("`{script}` gave {said:?} and {errors:?}, not {wanted:?}");
    require(said.trim_end() == wanted, otherwise).map(|()| output)
}

async fn commands(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.open().await?;
    let output =
        expect(&sandbox, "cd /tmp; export A=1; echo out; echo err >&2; exit 3", "out").await?;
    let seen = (output.exit_code(), output.stderr());
    require(seen == (3, b"err\n"), format!("the status and stderr were {seen:?}"))?;
    expect(&sandbox, "echo $A $PWD", "1 /tmp").await.map(drop)
}

async fn bytes(fixture: Fixture<'_>) -> Outcome {
    let files = fixture.settings.open().await?.files();
    let content: Vec<u8> = (0..=u8::MAX).cycle().take(4 << 20).collect();
    files.write("bytes", &content).await?;
    require(files.read("bytes").await? == content, "other bytes came back")
}

async fn time_out(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.open().await?;
    expect(&sandbox, "echo warm", "warm").await?;
    let command = Command::shell("sleep 600 & echo $! >pid; wait").timeout(Duration::from_secs(2));
    let outcome = sandbox.exec(command).await?.outcome();
    require(outcome == crate::Outcome::TimedOut, format!("it ended as {outcome:?}"))?;
    expect(&sandbox, "[ -e /proc/$(cat pid) ] || echo gone", "gone").await.map(drop)
}

async fn handles(fixture: Fixture<'_>) -> Outcome {
    let first = fixture.settings.open().await?;
    let job = first.start_job("until [ -e go ]; do sleep 1; done; exit 7").await?;
    first.close().await?;
    let second = fixture.settings.open().await?;
    let third = fixture.settings.open().await?;
    second.exec("touch go").await?;
    let code = third.wait_job(job.id()).await?.exit_code();
    require(code == 7, format!("the job ended with {code}"))
}

async fn stopping(fixture: Fixture<'_>) -> Outcome {
    let manager = fixture.settings.manager()?;
    fixture
        .settings
        .open()
        .await?
        .exec("touch kept /var/tmp/lost; sleep 600 >/dev/null 2>&1 &")
        .await?;
    manager.stop().await?;
    let state = manager.status().await?.state();
    require(state == State::Stopped, format!("after a stop it was {state}"))?;
    let sandbox = fixture.settings.open().await?;
    let output = expect(&sandbox, "ls; [ -e /var/tmp/lost ] && echo lost", "kept").await?;
    let is_reported = output.notices().iter().any(|notice| notice.kind() == NoticeKind::Restarted);
    require(is_reported, "no notice told of the restart")
}

async fn idling(fixture: Fixture<'_>) -> Outcome {
    let settings = fixture.settings.set("idle_timeout", "1");
    settings.open().await?.close().await?;
    for _ in 0..600 {
        if settings.manager()?.status().await?.state() == State::Stopped {
            return expect(&settings.open().await?, "echo awake", "awake").await.map(drop);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err("it still counts as running, a minute after its idle time-out".into())
}

async fn removal(fixture: Fixture<'_>) -> Outcome {
    let manager = fixture.settings.manager()?;
    fixture.settings.open().await?.exec("touch kept").await?;
    manager.remove().await?;
    let private = fixture.settings.open_private().await?;
    expect(&private, "ls", "").await?;
    private.close().await?;
    require(manager.list().await?.is_empty(), "a sandbox is still listed")?;
    expect(&fixture.settings.open().await?, "ls", "kept").await.map(drop)
}

async fn mounts(fixture: Fixture<'_>) -> Outcome {
    let [open, closed] = ["open", "closed"].map(|name| fixture.dir.join(name));
    [&open, &closed].into_iter().try_for_each(std::fs::create_dir)?;
    std::fs::write(closed.join("given"), "")?;
    let volumes = [format!("{}:/open", open.display()), format!("{}:/closed:ro", closed.display())];
    let sandbox = fixture.settings.set_list("volumes", volumes).open().await?;
    expect(&sandbox, "touch /open/new /closed/new; ls /closed", "given").await?;
    require(open.join("new").exists(), "what it wrote did not reach the host")
}

async fn isolation(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.open().await?;
    let look =
        Command::shell(r#"[ -e "$DIR" ] || echo hidden"#).env("DIR", fixture.dir.to_string_lossy());
    let is_hidden = sandbox.exec(look).await?.stdout() == b"hidden\n";
    require(is_hidden, "a temporary directory of the host's is not hidden")?;
    let program = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let processes = sandbox.exec("cat /proc/[0-9]*/cmdline").await?;
    require(!processes.stdout().is_empty(), "it cannot list its own processes")?;
    let is_seen = !program.is_empty()
        && processes.stdout().windows(program.len()).any(|part| part == program);
    require(!is_seen, "it sees the process that started it")?;
    let variables = sandbox.exec("export -p").await?;
    require(variables.success(), "it cannot list its own variables")?;
    let leaked = ["CARGO_MANIFEST_DIR", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"]
        .into_iter()
        .find(|name| String::from_utf8_lossy(variables.stdout()).contains(name));
    require(leaked.is_none(), format!("it has the caller's {}", leaked.unwrap_or_default()))
}

async fn network(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.set("network", "off").open().await?;
    expect(&sandbox, "grep -c '^ *lo:' /proc/net/dev", "1").await?;
    // The status of grep is 1 if it found no line, and 2 if it could not look.
    expect(&sandbox, "grep -v -e ^Iface -e ^lo /proc/net/route; echo $?", "1").await.map(drop)
}

async fn privileges(fixture: Fixture<'_>) -> Outcome {
    /// CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID.
    const ALLOWED: u64 = 0xeb;
    let sandbox = fixture.settings.open().await?;
    expect(&sandbox, "grep NoNewPrivs /proc/self/status", "NoNewPrivs:\t1").await?;
    let line = sandbox.exec("grep CapPrm /proc/self/status").await?;
    let line = String::from_utf8_lossy(line.stdout());
    let held = u64::from_str_radix(line.trim_start_matches("CapPrm:").trim(), 16)?;
    require(held & !ALLOWED == 0, format!("it has the capabilities {held:#x}"))
}

async fn no_exec(fixture: Fixture<'_>) -> Outcome {
    let script =
        "cp /bin/sh /var/tmp/sh && { /var/tmp/sh -c 'echo ran'; [ $? = 126 ] && echo refused; }";
    expect(&fixture.settings.open().await?, script, "refused").await.map(drop)
}

async fn filter(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.open().await?;
    expect(&sandbox, "grep Seccomp: /proc/self/status", "Seccomp:\t2").await.map(drop)
}

/// A string doubles in the shell, which must hold 1 MiB and then fail before 128 MiB.
async fn memory(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.set("memory", "32m").open().await?;
    let doubling =
        "a=12345678; n=8; while [ $n -lt 134217728 ]; do a=$a$a; n=$((n * 2)); echo $n; done; a=";
    let output = sandbox.exec(doubling).await?;
    let has_held = |bytes: &str| String::from_utf8_lossy(output.stdout()).contains(bytes);
    require(!has_held("134217728"), "it took 128 MiB under a limit of 32")?;
    let was_stopped = has_held("1048576") && output.outcome() != crate::Outcome::TimedOut;
    require(was_stopped, format!("it failed for another cause than the limit: {output:?}"))
}

/// The shell starts processes, and must say that it cannot fork before it has 80.
async fn pids(fixture: Fixture<'_>) -> Outcome {
    let sandbox = fixture.settings.set("pids", "64").open().await?;
    expect(&sandbox, "sleep 0 & wait $! && echo started", "started").await?;
    let script = "n=0; while [ $n -lt 80 ]; do sleep 600 & n=$((n + 1)); done";
    let mut process = sandbox.spawn(script).await?;
    let mut errors = String::new();
    // Bash would go on trying for a long time.
    while !errors.contains("fork") {
        match process.next().await? {
            Event::Stderr(bytes) => errors += &String::from_utf8_lossy(&bytes),
            Event::Finished(output) => {
                require(!output.success(), "it started 80 processes under a limit of 64")?;
                return Err(format!("it failed for another cause than the limit: {errors}").into());
            }
            _ => {}
        }
    }
    process.control().cancel();
    Ok(process.collect().await.map(drop)?)
}
