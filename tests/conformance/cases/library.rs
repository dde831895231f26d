//! Cases for the library. Each runs in a process of its own, whose environment chooses the target.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox::internal::serve::{AtDeadline, FileChange, FileEvent};
use sandbox::{Command, ErrorKind, Event, FileKind, NoticeKind, Outcome, Settings, State};
use tokio::io::AsyncReadExt;

use crate::process::run;
use crate::world::World;

/// Names the case that this process runs, in place of the suite.
pub const INNER: &str = "SANDBOX_TEST_INNER";

macro_rules! library_cases {
    ($($name:ident),+ $(,)?) => {
        crate::cases![$($name),+];
        $(fn $name(w: &World) {
            let uid = w.target.uid.map(|uid| ("SANDBOX_TEST_UID", uid.to_string()));
            run(w.program(std::env::current_exe().unwrap()).env(INNER, stringify!($name)).envs(uid)).ok();
        })+

        pub fn run_inner(name: &str) {
            if let Ok(uid) = std::env::var("SANDBOX_TEST_UID") {
                rustix::thread::set_thread_groups(&[]).unwrap();
                rustix::thread::set_thread_gid(rustix::process::Gid::from_raw(uid.parse().unwrap())).unwrap();
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid.parse().unwrap())).unwrap();
                rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable).unwrap();
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            match name {
                $(stringify!($name) => runtime.block_on(inner::$name(Settings::from_environment())).unwrap(),)+
                _ => unreachable!(),
            }
        }
    };
}

library_cases![
    commands_stream_take_input_and_can_be_cancelled,
    a_stalled_reader_holds_up_nothing_else,
    times_are_the_sandboxs_own_and_a_job_cut_off_is_lost,
    a_handle_outlives_its_sandbox,
    closing_is_safe_twice_and_a_private_sandbox_ends_with_its_handle,
    files_can_be_read_written_listed_and_removed,
    an_error_of_the_hosts_keeps_its_cause,
    a_program_holds_the_gate_and_changes_the_rules,
    a_detached_program_outlives_its_handle_and_a_pause_and_not_its_deadline,
    a_watch_and_a_connection_reach_inside,
];

mod inner {
    use super::*;

    pub async fn a_detached_program_outlives_its_handle_and_a_pause_and_not_its_deadline(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let first = settings.open().await?;
        let command =
            Command::program(["sh", "-c", "read line; echo $line >&2; exit 3"]).piped_stdin();
        let pid = first.spawn_detached(command, "mine", None).await?.pid();
        first.pause().await?;
        first.close().await?;

        let sandbox = settings.open().await?;
        assert_eq!(sandbox.list_detached().await?, [(pid, "mine".into())]);
        assert_eq!(sandbox.exec(format!("cut -d' ' -f3 /proc/{pid}/stat")).await?.stdout(), b"T\n");
        sandbox.resume().await?;
        let mut attached = sandbox.detached(pid).attach().await?;
        sandbox.detached(pid).write(b"typed\n").await?;
        assert_eq!(attached.next().await?, Event::Stderr(b"typed\n".into()));
        assert!(
            matches!(attached.next().await?, Event::Finished(output) if output.exit_code() == 3)
        );
        assert_eq!(
            sandbox.detached(pid).send_signal(9).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );

        let mut endless =
            sandbox.spawn_detached(Command::program(["sleep", "600"]), "", None).await?;
        sandbox.set_deadline(Duration::from_secs(600), AtDeadline::Stop).await?;
        sandbox.set_deadline(Duration::from_millis(300), AtDeadline::Stop).await?;
        assert_eq!(endless.next().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        settings.manager()?.purge().await.map(drop)
    }

    pub async fn a_watch_and_a_connection_reach_inside(settings: Settings) -> sandbox::Result<()> {
        let sandbox = settings.open_private().await?;
        assert_eq!(
            sandbox.connect(8000).await.err().map(|error| error.kind()),
            Some(ErrorKind::NotFound)
        );
        let mut watch = sandbox.files().watch("/tmp", true).await?;
        let server = "import os, socket; s = socket.create_server(('127.0.0.1', 8000)); os.makedirs('/tmp/a/up'); s.accept()[0].send(b'hi')";
        sandbox.start_job(Command::words(["python3", "-c", server])).await?;
        let is_up =
            |event: &FileEvent| (&*event.name, event.change) == ("a/up", FileChange::Created);
        while !watch.next().await?.iter().any(is_up) {}
        let mut said = String::new();
        sandbox.connect(8000).await?.read_to_string(&mut said).await.unwrap();
        assert_eq!(said, "hi");
        sandbox.close().await
    }

    async fn until(mut holds: impl AsyncFnMut() -> bool) {
        let wait = async {
            while !holds().await {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(crate::process::WAIT_TIMEOUT, wait).await.unwrap();
    }

    pub async fn a_program_holds_the_gate_and_changes_the_rules(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let rule = format!("db.test:5432={}", server.local_addr().unwrap());
        std::thread::spawn(move || {
            for stream in server.incoming() {
                std::io::Write::write_all(&mut stream.unwrap(), b"hello").unwrap();
            }
        });
        let settings = settings.set("kube_enforces_network_policy", "true").set("allow", &rule);
        let (sandbox, network) = (settings.open().await?, settings.manager()?.network());
        let script = "cat </dev/tcp/db.test/5432";
        assert_eq!(sandbox.exec(script).await?.stdout(), b"hello");
        assert_eq!(network.reached().await?, [rule]);
        network.set(sandbox::Rules::new()).await?;
        let refused = sandbox.exec(script).await?;
        assert!(!refused.success());
        assert_eq!(refused.notices()[0].kind(), NoticeKind::NetworkDenied);
        Ok(())
    }

    pub async fn commands_stream_take_input_and_can_be_cancelled(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let sandbox = settings.env("A", "fixed").open().await?;
        let output = sandbox
            .exec(
                Command::words(["sh", "-c", "cat; echo $A $B >&2"])
                    .stdin(vec![7; 3 << 20])
                    .env("B", "own")
                    .max_output(10),
            )
            .await?;
        assert_eq!(
            (output.stdout(), output.stdout_dropped(), output.stderr()),
            (&[7; 10][..], (3 << 20) - 10, &b"fixed own\n"[..])
        );
        assert_eq!(
            sandbox
                .exec(Command::shell("sleep 600").timeout(Duration::from_millis(50)))
                .await?
                .outcome(),
            Outcome::TimedOut
        );

        let mut process = sandbox.spawn(Command::shell("cat").piped_stdin()).await?;
        process.control().write(b"echo").await?;
        assert_eq!(process.next().await?, Event::Stdout(b"echo".into()));
        process.control().cancel();
        assert_eq!(process.collect().await?.outcome(), Outcome::Cancelled);

        let mut over = sandbox.spawn("true").await?;
        assert!(matches!(over.next().await?, Event::Finished(_)) && over.next().await.is_err());
        assert!(over.collect().await?.success());

        let mut dropped = sandbox.spawn("echo started; sleep 600").await?;
        let _control = dropped.control();
        dropped.next().await?;
        drop(dropped);
        until(async || !sandbox.exec("pgrep -x sleep").await.unwrap().success()).await;

        let terminal = sandbox.terminal(Command::shell(""), 33, 77).await?;
        terminal.control().write(b"stty size; exit\n").await?;
        assert!(String::from_utf8_lossy(terminal.collect().await?.stdout()).contains("33 77"));
        Ok(())
    }

    pub async fn a_stalled_reader_holds_up_nothing_else(settings: Settings) -> sandbox::Result<()> {
        let sandbox = settings.open().await?;
        let stalled = sandbox.spawn("head -c 30000000 /dev/zero").await?;
        until(async || {
            sandbox.exec("grep -q '(head) S' /proc/[0-9]*/stat").await.unwrap().success()
        })
        .await;
        assert_eq!(
            sandbox.exec("head -c 5000000 /dev/zero").await?.stdout_dropped(),
            5_000_000 - (1 << 20)
        );
        assert_eq!(stalled.collect().await?.stdout_dropped(), 30_000_000 - (1 << 20));
        Ok(())
    }

    pub async fn times_are_the_sandboxs_own_and_a_job_cut_off_is_lost(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let before = SystemTime::now() - Duration::from_secs(1);
        let (sandbox, manager) = (settings.open().await?, settings.manager()?);
        sandbox.exec("touch -d @-5 f").await?;
        assert_eq!(
            sandbox.files().stat("f").await?.modified(),
            UNIX_EPOCH - Duration::from_secs(5)
        );
        let job = sandbox.start_job("sleep 600").await?;
        for time in [job.started(), manager.status().await?.created().unwrap()] {
            assert!((before..SystemTime::now()).contains(&time), "{time:?}");
        }
        manager.stop().await?;
        assert!(!job.is_lost() && sandbox.jobs().await?[0].is_lost());
        Ok(())
    }

    pub async fn a_handle_outlives_its_sandbox(settings: Settings) -> sandbox::Result<()> {
        let (sandbox, manager) = (settings.open().await?, settings.manager()?);
        sandbox.exec("echo kept >f").await?;
        // A native sandbox can end within moments of its last answer, and more than one round finds that.
        for kind in [NoticeKind::Restarted, NoticeKind::Recreated].repeat(3) {
            assert!(if kind == NoticeKind::Restarted {
                manager.stop().await?
            } else {
                manager.remove().await?
            });
            let output = sandbox.exec("cat f").await?;
            assert!(
                output.stdout() == b"kept\n"
                    && output.notices().iter().any(|notice| notice.kind() == kind),
                "{output:?}"
            );
        }
        Ok(())
    }

    pub async fn closing_is_safe_twice_and_a_private_sandbox_ends_with_its_handle(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let (sandbox, manager) = (settings.open().await?, settings.manager()?);
        sandbox.exec("sleep 600 &").await?;
        sandbox.close().await?;
        sandbox.close().await?;
        assert_eq!(sandbox.exec("true").await.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert!(settings.open().await?.exec("pgrep -x sleep").await?.success());
        sandbox.close_and_remove().await?;
        assert_eq!(manager.status().await.unwrap_err().kind(), ErrorKind::NotFound);

        let (closed, dropped) =
            (settings.open_private().await?, settings.clone().set("reuse", "false").open().await?);
        assert_eq!(manager.list().await?.len(), 2);
        closed.close().await?;
        closed.close().await?;
        assert_eq!(manager.list().await?.len(), 1);
        drop(dropped);
        until(async || {
            manager.list().await.unwrap().iter().all(|info| info.state() != State::Running)
        })
        .await;
        Ok(())
    }

    pub async fn files_can_be_read_written_listed_and_removed(
        settings: Settings,
    ) -> sandbox::Result<()> {
        let sandbox = settings.open().await?;
        let files = sandbox.files();
        files.write("/tmp/d/e/f", b"01\xff\x00456").await?;
        sandbox.exec("ln -s e/f /tmp/d/link").await?;
        assert_eq!(files.read_range("/tmp/d/link", 2, 3).await?, b"\xff\x004");
        files.write("/tmp/d/link", "through").await?;
        assert_eq!(files.read("/tmp/d/e/f").await?, b"through");
        let listed = files.list("/tmp/d").await?;
        assert_eq!(
            listed
                .iter()
                .map(|file| (file.name(), file.kind(), file.link_target()))
                .collect::<Vec<_>>(),
            [("e", FileKind::Folder, None), ("link", FileKind::Link, Some("e/f"))]
        );
        let file = files.stat("/tmp/d/e/f").await?;
        assert_eq!((file.size(), file.mode()), (7, 0o644));
        assert_eq!(files.remove("/tmp/d").await.unwrap_err().kind(), ErrorKind::IsADirectory);
        files.remove_all("/tmp/d").await?;
        assert_eq!(files.stat("/tmp/d").await.unwrap_err().kind(), ErrorKind::NotFound);
        Ok(())
    }

    pub async fn an_error_of_the_hosts_keeps_its_cause(settings: Settings) -> sandbox::Result<()> {
        let error = settings.open().await?.files().put("absent", "/tmp/").await.unwrap_err();
        let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
        assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::NotFound));
        Ok(())
    }
}
