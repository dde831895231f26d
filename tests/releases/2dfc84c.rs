//! A program that uses the whole public API of release 2dfc84c. It must keep working unchanged.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::SocketAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sandbox::{
    Checkup, Command, Control, Error, ErrorKind, Event, Fake, FileInfo, FileKind, Files, Forward,
    Info, Job, Manager, Notice, NoticeKind, Outcome, Output, Preview, Process, Progress, Reap,
    Reaped, Result, Runtime, Sandbox, Settings, State,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Does not compile unless each of the types has the bounds.
macro_rules! have {
    ([$($bounds:tt)+] $($type:ty),+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

fn traits() {
    have!([Send + Unpin + Debug + 'static] Process);
    have!([Send + Sync + Unpin + Debug + 'static] Forward);
    have!([Send + Sync + Unpin + Debug + Clone + 'static] Settings, Manager, Sandbox, Files, Command, Control, Fake, Reap, Preview, Checkup, Reaped, Event, Output, Job, Info, FileInfo, Error, Notice, Progress);
    have!([UnwindSafe + RefUnwindSafe] Error, Notice, Output, Info, Job, FileInfo, Reaped, Checkup);
    have!([Default] Settings, Fake, Reap, Reaped);
    have!([PartialEq] Event, Output, Job, Info, FileInfo);
    have!([Eq] Error, Notice, Progress);
    have!([Copy + Eq + Hash + Debug] ErrorKind, NoticeKind, Outcome, State, Runtime, FileKind);
    have!([Serialize] Output, Outcome, Job, Info, Error, Notice, Preview, Checkup, Reaped);
    have!([Serialize + DeserializeOwned] ErrorKind, NoticeKind, State, Runtime);
    have!([Display] Error, Notice, Preview, State, Runtime);
    have!([Ord + std::str::FromStr<Err = Error>] Runtime);
    have!([std::error::Error] Error);
}

/// The variants, in order, must have these words in JSON and these numbers in a cast.
macro_rules! words {
    ($type:ident: $($variant:ident)+ = $words:literal) => {
        let found = [$(serde_json::to_value($type::$variant).unwrap()),+];
        assert_eq!(found[..], $words.split(' ').collect::<Vec<_>>());
        assert!([$($type::$variant as usize),+].into_iter().eq(0..found.len()));
    };
}

fn variants() {
    words!(ErrorKind: InvalidInput EngineUnavailable ImageUnavailable StartFailed Drift Unsupported
        NotFound PermissionDenied IsADirectory LimitExceeded OutcomeUnknown
        = "invalid_input engine_unavailable image_unavailable start_failed drift unsupported \
           not_found permission_denied is_a_directory limit_exceeded outcome_unknown");
    words!(NoticeKind: Restarted Recreated CwdMissing PidLimit MemoryLimit ScratchFull NotEnforced Skipped
        = "restarted recreated cwd_missing pid_limit memory_limit scratch_full not_enforced skipped");
    words!(State: Running Starting Paused Stopped Created Removing Unknown
        = "running starting paused stopped created removing unknown");
    words!(Outcome: Exited Signaled TimedOut OutOfMemory Cancelled
        = "exited signaled timed_out out_of_memory cancelled");
    words!(Runtime: Auto Api Cli Native Kube = "auto api cli native kube");
}

async fn commands(sandbox: &Sandbox) -> Result<()> {
    let command = Command::shell("cat; echo $A $B $C; echo no >&2; exit 3")
        .workdir("/usr")
        .env("C", "c")
        .user("root")
        .session("one")
        .timeout(Duration::from_secs(60))
        .stdin("in ")
        .max_output(1 << 20);
    command.check()?;
    let output: Output = sandbox.exec(command).await?;
    assert_eq!(
        (output.exit_code(), output.outcome(), output.success()),
        (3u8, Outcome::Exited, false)
    );
    assert_eq!((output.stdout(), output.stderr()), (&b"in a b c\n"[..], &b"no\n"[..]));
    assert_eq!((output.stdout_dropped(), output.stderr_dropped()), (0u64, 0u64));
    assert!(output.duration() < Duration::from_secs(60));
    assert_eq!(sandbox.exec(String::from("cd /tmp")).await?.cwd(), "/tmp");
    assert_eq!(sandbox.exec(Command::words(["echo", "$A"])).await?.stdout(), b"$A\n");
    Ok(())
}

async fn processes(sandbox: &Sandbox) -> Result<()> {
    let mut process: Process =
        sandbox.spawn(Command::shell("cat; echo b >&2").piped_stdin()).await?;
    let control: Control = process.control();
    control.write(b"a").await?;
    assert_eq!(process.next().await?, Event::Stdout(b"a".to_vec()));
    control.close_stdin().await;
    assert_eq!(process.next().await?, Event::Stderr(b"b\n".to_vec()));
    assert!(matches!(process.next().await?, Event::Finished(output) if output.success()));

    let process = sandbox.spawn("sleep 60").await?;
    process.control().cancel();
    assert_eq!(process.collect().await?.outcome(), Outcome::Cancelled);

    let terminal = sandbox.terminal(Command::shell(""), 24u16, 80u16).await?;
    terminal.control().resize(30u16, 90u16).await;
    terminal.control().write(b"stty size; exit\n").await?;
    assert!(String::from_utf8_lossy(terminal.collect().await?.stdout()).contains("30 90"));

    let forward: Forward = sandbox.forward(0u16, 8000u16).await?;
    let address: SocketAddr = forward.address();
    assert!(address.ip().is_loopback() && address.port() != 0);
    Ok(())
}

async fn files(sandbox: &Sandbox) -> Result<()> {
    let files: Files = sandbox.files().user("root");
    files.write("d/a", "hello").await?;
    assert_eq!(files.write_from("d/b", &b"world"[..]).await?, 5u64);
    assert_eq!(files.read("d/a").await?, b"hello");
    assert_eq!(files.read_range("d/a", 1u64, 3u64).await?, b"ell");
    assert_eq!(files.read_to("d/b", Vec::new()).await?, 5u64);
    sandbox.exec("cd /workspace/d; chmod 640 a; ln -s a c; mkfifo ../pipe").await?;
    let info: FileInfo = files.stat("d/a").await?;
    assert_eq!(
        (info.name(), info.kind(), info.size(), info.mode()),
        ("a", FileKind::File, 5u64, 0o640u32)
    );
    assert!(info.modified() > SystemTime::UNIX_EPOCH);
    let listed: Vec<FileInfo> = files.list("d").await?;
    assert_eq!((listed[2].kind(), listed[2].link_target()), (FileKind::Link, Some("a")));
    assert_eq!(files.stat("d").await?.kind(), FileKind::Folder);
    assert_eq!(files.stat("pipe").await?.kind(), FileKind::Other);
    assert_eq!(files.get("d", "copy").await?, 10u64);
    assert_eq!(files.put(std::path::Path::new("copy"), "again").await?, 10u64);
    files.write("long enough for progress", vec![1; 3 << 20]).await?;
    files.get("long enough for progress", "long").await?;
    files.remove("d/a").await?;
    files.remove_all("d").await?;
    let error: Error = files.read("d/b").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotFound
            && error.message().contains("d/b")
            && !error.hint().is_empty()
    );
    Ok(())
}

async fn jobs(sandbox: &Sandbox) -> Result<()> {
    let job: Job = sandbox.start_job("echo log").await?;
    assert!(
        job.command() == "echo log" && job.started() > SystemTime::UNIX_EPOCH && !job.is_lost()
    );
    let mut log = Vec::new();
    assert_eq!(sandbox.job_log(job.id(), true, &mut log).await?, 0u64);
    assert!(log == b"log\n" && sandbox.wait_job(job.id()).await?.success());
    assert_eq!(sandbox.jobs().await?[0].exit_code(), Some(0u8));
    let long = sandbox.start_job(Command::shell("sleep 60")).await?;
    assert!(long.is_running());
    assert_eq!(sandbox.kill_job(long.id()).await?.outcome(), Some(Outcome::Cancelled));
    Ok(())
}

async fn managing(settings: &Settings, sandbox: &Sandbox) -> Result<()> {
    let manager: Manager = settings.manager()?;
    let info: Info = manager.status().await?;
    assert_eq!((info.task(), info.profile(), info.image()), ("task", "profile", None));
    assert_eq!(
        (info.runtime(), info.state(), info.is_private()),
        (Runtime::Native, State::Running, false)
    );
    assert!(
        !info.id().is_empty()
            && info.name().contains("task")
            && info.created() > Some(SystemTime::UNIX_EPOCH)
    );
    assert!(
        info.settings().any(|setting| setting == ("network", "off"))
            && info.is_enforced("memory").is_some()
    );
    assert_eq!(manager.list().await?, [info]);

    let preview: Preview = manager.plan().await?;
    let _: &[Notice] = preview.notices();
    assert!(preview.to_string().contains("/workspace"));
    let checkups: Vec<Checkup> = manager.doctor().await;
    let checkup = checkups.into_iter().find(|checkup| checkup.runtime == Runtime::Native).unwrap();
    let Checkup { works, tried, engine, enforces, does_not_enforce, error, .. } = checkup;
    let _: (String, Vec<&'static str>, Vec<&'static str>) = (engine, enforces, does_not_enforce);
    assert_eq!((works, tried, error), (true, true, None::<Error>));

    assert!(manager.stop().await?);
    let options = Reap::default().older_than(Duration::ZERO).dry_run(true).all_profiles(true);
    let Reaped { removed, volumes, failures, .. } = manager.reap(options).await;
    let _: (&Vec<Info>, Vec<String>, Vec<Error>) = (&removed, volumes, failures);
    assert_eq!(removed.len(), 1);
    let output = sandbox.exec("true").await?;
    let is_restart =
        |notice: &Notice| notice.kind() == NoticeKind::Restarted && !notice.message().is_empty();
    assert!(output.notices().iter().any(is_restart));
    let later: Vec<Notice> = sandbox.take_notices();
    assert!(!later.iter().any(is_restart));

    sandbox.close().await?;
    assert!(manager.remove().await?);
    settings.open().await?.close_and_remove().await?;
    manager.purge().await?;
    assert_eq!(settings.open_existing().await.unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

async fn faking() -> Result<()> {
    let fake = Fake::new();
    fake.respond(|script: &str| (3u8, script.into()));
    let sandbox = Settings::new().image("any").fake(&fake).open().await?;
    assert_eq!(sandbox.exec("one").await?.stdout(), b"one");
    fake.stop_all();
    assert_eq!(sandbox.exec("two").await?.notices()[0].kind(), NoticeKind::Restarted);
    fake.remove_all();
    assert_eq!(sandbox.exec("three").await?.notices()[0].kind(), NoticeKind::Recreated);
    fake.lose_next_command();
    assert_eq!(sandbox.exec("four").await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    fake.set_unavailable(true);
    assert_eq!(sandbox.exec("five").await.unwrap_err().kind(), ErrorKind::EngineUnavailable);
    assert_eq!(fake.commands(), ["one", "two", "three", "four"]);
    Ok(())
}

async fn all() -> Result<()> {
    std::fs::write("settings.toml", "timeout = 60\n").unwrap();
    let copied = Arc::new(Mutex::new(0u64));
    let seen = copied.clone();
    let settings = Settings::from_environment()
        .config("settings.toml")
        .task("task")
        .profile("profile")
        .runtime(Runtime::Native)
        .env("A", "a")
        .env("B", String::from("b"))
        .set("network", "off")
        .set_list("readonly_dirs", ["/usr/share:/share"])
        .recreate(false)
        .on_progress(move |Progress { activity, bytes, total, finished, .. }| {
            let _: (String, Option<u64>, bool) = (activity, total, finished);
            *seen.lock().unwrap() += bytes;
        });
    let sandbox: Sandbox = settings.open().await?;
    commands(&sandbox).await?;
    processes(&sandbox).await?;
    files(&sandbox).await?;
    jobs(&sandbox).await?;
    managing(&settings, &sandbox).await?;
    assert!(*copied.lock().unwrap() > 0);

    let private = settings.open_private().await?;
    assert!(private.is_private() && !sandbox.is_private());
    private.close().await?;
    faking().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    traits();
    variants();
    // Only a future that is Send can be spawned.
    tokio::spawn(all()).await.unwrap()
}
