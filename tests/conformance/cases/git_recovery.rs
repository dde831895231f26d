//! Whatever both sides do to a copy, and wherever a call is cut off, nothing that either wrote is lost.

use std::collections::{BTreeMap, BTreeSet};

use super::working_copy::{changes, host};
use crate::notices::notice_kinds;
use crate::world::World;

crate::cases![
    random_work_on_both_sides_loses_no_line: Native,
    a_call_that_is_killed_at_any_point_can_be_finished: Native,
    a_call_that_meets_a_full_disk_can_be_finished: Native & Mounting,
];

const FILES: [&str; 3] = ["a", "d/b", "d/c"];

/// Plays one seed's steps. Each edit adds a line of its own, so that it can be followed.
struct Play<'a> {
    w: &'a World,
    random: u64,
    /// The task in use, and the lines that it must have, or else the host.
    task: String,
    agents: BTreeSet<String>,
    /// The same for each task that was left, and for the snapshot.
    left: BTreeMap<String, BTreeSet<String>>,
    saved: Option<BTreeSet<String>>,
    users: BTreeSet<String>,
    /// The host's files before each apply that can be taken back, and after it.
    applies: Vec<(String, String)>,
    history: Vec<String>,
}

const SHOW: &str = "find . -name .git -prune -o -type f -print | sort | xargs tail -vn +1";

impl Play<'_> {
    fn below(&mut self, limit: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % limit
    }

    fn call(&mut self, arguments: &[&str]) -> serde_json::Value {
        self.history.push(arguments.join(" "));
        let (name, rest) = arguments.split_at(if arguments[0] == "snapshot" { 2 } else { 1 });
        let result = self.w.json(&[name, &["--task", &self.task], rest].concat());
        let kind = result["error"]["kind"].as_str();
        assert!(matches!(kind, None | Some("conflict")), "{result} after {:#?}", self.history);
        result
    }

    fn inside(&self, script: &str) -> String {
        self.w.ok(&["exec", "--task", &self.task, script])
    }

    /// A script that adds a line to a file, or makes a new file, and the line.
    fn edit(&mut self, side: &str) -> (String, String) {
        let line = format!("<{side}-{}>", self.history.len());
        let script = match self.below(FILES.len() + 1) {
            at if at < FILES.len() => {
                format!("sed -i '{}i {line}' {}", 1 + self.below(12), FILES[at])
            }
            _ => format!("echo '{line}' >>new-{}", self.below(3)),
        };
        self.history.push(format!("{side}: {script}"));
        (script, line)
    }

    fn step(&mut self) {
        let commit = "git add -A; git commit -q --allow-empty -m x";
        match self.below(20) {
            0..=3 => {
                let (script, line) = self.edit("agent");
                self.inside(&script);
                self.agents.insert(line);
            }
            4..=7 => {
                let (script, line) = self.edit("user");
                host(self.w, &script);
                self.users.insert(line);
            }
            8 => drop(self.call(&["exec", commit])),
            9 => {
                self.history.push("user: commit".into());
                host(self.w, commit);
            }
            10..=12 => self.cross("sync"),
            13..=15 => self.cross("apply"),
            16 => self.undo(),
            17 if self.saved.is_some() => {
                self.call(&["rollback", "s"]);
                let lost = std::mem::replace(&mut self.agents, self.saved.clone().unwrap());
                if lost != self.agents {
                    let from = ["run", "--task", &self.task, "--from", "before-rollback", SHOW];
                    self.assert_has(&(self.w.ok(&from) + &host(self.w, SHOW)), &lost);
                }
            }
            17 | 18 => {
                self.call(&["snapshot", "save", "--force", "s"]);
                self.saved = Some(self.agents.clone());
            }
            _ => {
                let fork = format!("{}f", self.task);
                self.call(&["fork", &fork]);
                self.left.insert(std::mem::replace(&mut self.task, fork), self.agents.clone());
                (self.saved, self.applies) = (None, Vec::new());
            }
        }
    }

    /// A call that clashes must write nothing, and is then made with markers.
    fn cross(&mut self, verb: &str) {
        let before = [host(self.w, SHOW), self.inside(SHOW)];
        if self.call(&[verb]).get("error").is_some() {
            assert_eq!([host(self.w, SHOW), self.inside(SHOW)], before, "{:#?}", self.history);
            assert_eq!(self.call(&[verb, "--markers"]).get("error"), None, "{:#?}", self.history);
        }
        let after = host(self.w, SHOW);
        if verb == "apply" {
            // A line that the user has committed and then taken out, as by an undo, is held back with a warning.
            let is_held_back = notice_kinds(&self.call(&["diff", "--stat"])).contains(&"skipped");
            let committed = if is_held_back { host(self.w, "git log -p") } else { String::new() };
            self.assert_has(&(committed + &after), &self.agents);
            self.applies.extend((after != before[0]).then(|| (before[0].clone(), after)));
        } else {
            self.assert_has(&self.inside(SHOW), &self.users);
            assert_eq!(after, before[0]);
        }
    }

    fn undo(&mut self) {
        let Some((before, after)) = self.applies.last().cloned() else { return };
        let now = host(self.w, SHOW);
        if self.call(&["apply", "--undo"]).get("error").is_some() {
            assert!(now != after && host(self.w, SHOW) == now, "{:#?}", self.history);
            return;
        }
        assert!(now != after || host(self.w, SHOW) == before, "{:#?}", self.history);
        self.applies.pop();
    }

    #[track_caller]
    fn assert_has(&self, files: &str, lines: &BTreeSet<String>) {
        let lost: Vec<_> = lines.iter().filter(|line| !files.contains(*line)).collect();
        assert!(lost.is_empty(), "{lost:?} are lost after {:#?}", self.history);
    }
}

fn random_work_on_both_sides_loses_no_line(w: &World) {
    let seeds = if std::env::var_os("SANDBOX_TEST_THOROUGH").is_some() { 0..60 } else { 0..3 };
    for seed in seeds {
        host(
            w,
            "find . -mindepth 1 -delete; git init -q; mkdir d; seq 30 | tee a d/b >d/c; git add .; git commit -qm first",
        );
        let task = format!("seed{seed}");
        w.ok(&["exec", "--task", &task, "--copy-cwd", "true"]);
        let mut play = Play {
            w,
            random: seed,
            task,
            agents: BTreeSet::new(),
            left: BTreeMap::new(),
            saved: None,
            users: BTreeSet::new(),
            applies: Vec::new(),
            history: vec![format!("seed {seed}")],
        };
        for _ in 0..35 {
            play.step();
            let on_host = host(w, SHOW);
            play.assert_has(&on_host, &play.users);
            play.assert_has(&(on_host + &play.inside(SHOW)), &play.agents);
        }
        play.left.insert(play.task.clone(), play.agents.clone());
        for (task, agents) in std::mem::take(&mut play.left) {
            (play.task, play.agents) = (task, agents);
            play.cross("apply");
            play.assert_has(&host(w, SHOW), &play.users);
            w.ok(&["rm", "--purge", "--yes", "--task", &play.task]);
        }
        host(w, "git fsck --no-dangling");
    }
}

fn a_call_that_is_killed_at_any_point_can_be_finished(w: &World) {
    host(w, "git init -q; mkdir d; seq 30 | tee a d/b >gone; git add .; git commit -qm first");
    w.ok(&["exec", "--copy-cwd", "true"]);
    // Every step that lasts is a rename, an unlink or a sync, so a kill before each of those meets every state.
    let killed = |call: &str, count: usize, arguments: &str| {
        let strace = format!(
            "strace -f -b execve -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={count}"
        );
        w.host(&format!("{strace} sandbox {arguments}")).code != 0
    };
    let (mut round, mut kills) = (0, 0);
    for call in ["renameat,renameat2,rename", "unlinkat", "fsync", "fdatasync"] {
        for count in 1.. {
            round += 1;
            w.sh(&format!("sed -i 1s/.*/agent{round}/ a; rm -f gone agent*; echo x >agent{round}; echo {round} >d/b"));
            host(
                w,
                &format!(
                    "sed -i 30s/.*/user{round}/ a; echo {round} >user; git add user; git commit -qm x user"
                ),
            );
            let mut was_killed = killed(call, count, "sync");
            w.ok(&["sync"]);
            let (before, wanted) = (host(w, SHOW), w.sh(SHOW));
            assert!(
                wanted.contains(&format!("agent{round}\n2"))
                    && wanted.contains(&format!("29\nuser{round}"))
            );
            assert_eq!(
                w.sh("git status --short user; git log -1 --format=%H"),
                host(w, "git log -1 --format=%H")
            );

            was_killed |= killed(call, count, "apply");
            w.ok(&["apply"]);
            assert_eq!(host(w, SHOW), wanted, "{call} {count}");
            if killed(call, count, "apply --undo") {
                was_killed = true;
                // It may have been killed when all was done.
                if host(w, SHOW) != before {
                    w.ok(&["apply", "--undo"]);
                }
            }
            assert_eq!(host(w, SHOW), before, "{call} {count}");
            w.ok(&["apply"]);
            assert_eq!(host(w, SHOW), wanted, "{call} {count}");
            kills += usize::from(was_killed);
            if !was_killed {
                break;
            }
        }
    }
    assert!(kills > 8, "{kills}");
}

fn a_call_that_meets_a_full_disk_can_be_finished(w: &World) {
    w.disk("small", "1m");
    w.set("SANDBOX_STATE_DIR", w.disk("../state", "12m").display());
    let fill = |dir: &str, left: &str| {
        host(
            w,
            &format!("cat /dev/zero >{dir}/filler 2>/dev/null || truncate -s -{left} {dir}/filler"),
        )
    };
    host(
        w,
        "cd small; echo filler >.gitignore; echo 1 >a; head -c 300k /dev/urandom >z; sandbox exec --copy-cwd 'echo 2 >a; head -c 300k /dev/urandom >z'",
    );
    let sums = "cksum a z; ls -A";
    let on_host = || host(w, &format!("cd small; {sums}"));
    let before = on_host();

    fill("small", "100k");
    assert!(w.error("limit_exceeded", &["apply"]).contains("only some"));
    // What was written has joined the baseline, so a further change to it is no conflict.
    w.sh("echo 3 >a");
    host(w, "rm small/filler");
    assert_eq!(changes(w, &["apply"]), ["modified a", "modified z"]);
    fill("small", "100k");
    w.error("limit_exceeded", &["apply", "--undo"]);
    host(w, "rm small/filler; sandbox apply --undo");
    assert_eq!(on_host(), before);

    // The state directory has the baseline, the log for undo and the workspace.
    for (verb, lefts) in [("apply", ["0", "400k"]), ("sync", ["0", "400k"])] {
        for left in lefts {
            fill("../state", left);
            w.error("limit_exceeded", &[verb]);
            host(w, "rm ../state/filler");
        }
        w.ok(&[verb]);
        assert_eq!(on_host(), w.sh(sums));
        host(w, "cd small; echo 4 >a; head -c 300k /dev/urandom >z");
    }
}
