use crate::notices::notice;
use crate::process::Ran;
use crate::world::World;

crate::cases![
    all_that_a_terminal_keeps_carries_over,
    a_venv_can_be_activated_and_deactivated,
    many_functions_are_always_those_of_the_last_command_and_its_session,
    state_is_saved_however_the_script_exits,
    what_is_given_for_one_command_does_not_stick,
    a_directory_that_is_gone_falls_back_with_a_notice,
    overlapping_commands_each_commit_only_their_changes,
    jobs_and_killed_commands_commit_nothing,
    no_state_breaks_its_session,
    the_login_profile_is_read_once,
    users_share_no_state: Users,
    saved_state_and_jobs_of_format_1_are_read_whole,
];

fn all_that_a_terminal_keeps_carries_over(w: &World) {
    w.set("SANDBOX_ENV", r#"{"GONE": "1"}"#);
    w.sh(r#"cd /usr; cd /tmp; export A=$'it\'s\n"two" \377'; unset GONE; plain=p; list=(x 'y z'); declare -A map=([k]=v)
        f() { cat <<END
}
g ()
$1
END
        }
        shopt -s extglob
        g() { case $1 in +(a|b)) echo matched;; esac; }; alias hi='echo hello'; umask 027; set -o pipefail"#);
    assert_eq!(w.sh(r#"pwd; echo $OLDPWD ${GONE-unset} $plain "${list[1]}" ${map[k]}; f arg; g abba; hi; umask; false | true; echo $?"#), "/tmp\n/usr unset p y z v\n}\ng ()\narg\nmatched\nhello\n0027\n1");
    assert_eq!(w.run(&["exec", "printenv A; printenv plain"]).bytes, b"it's\n\"two\" \xff\n");
    w.sh("unset -f f; unalias hi; set +o pipefail");
    assert_eq!(w.sh("type f hi 2>/dev/null; false | true; echo $?"), "0");
    assert_eq!(
        w.ok(&["exec", "--session", "other", "echo $PWD ${plain-unset}"]),
        "/workspace unset"
    );
}

/// Enough of them that spare shells read them ahead of time.
fn many_functions_are_always_those_of_the_last_command_and_its_session(w: &World) {
    w.sh(r#"for n in $(seq 300); do eval "f$n() { echo $n of three hundred functions; }"; done
        export -f f2; readonly -f f3; builtin cd /tmp; cd() { echo own; }; declare() { echo own; }; A=kept"#);
    let check = "f1; bash -c f2; cd /; echo $PWD $A; ls /proc/$$/fd | grep -c 116 || true";
    let all = "1 of three hundred functions\n2 of three hundred functions\nown\n/tmp kept\n0";
    for round in 0..3 {
        assert_eq!(w.sh(check), all);
        w.sh(&format!("B={round}; ls >/dev/null"));
        assert_eq!(w.sh("echo $B"), round.to_string());
        w.sh(&format!("f4() {{ echo round {round}; }}; unset -f f1{round}"));
        assert_eq!(w.sh(&format!("f4; type -t f1{round} || true")), format!("round {round}"));
    }
    assert_eq!(w.ok(&["exec", "--session", "other", "type -t f1 || true"]), "");
    assert_eq!(w.ok(&["exec", "--fresh", "type -t f1 || true"]), "");
    w.sh("lazy() { lazy() { echo loaded; }; }; alias load=lazy");
    w.sh("load");
    assert_eq!(w.sh("lazy"), "loaded");
    let job = w.ok(&["exec", "-d", "f4"]);
    w.ok(&["job", "wait", &job]);
    assert_eq!(w.ok(&["job", "logs", &job]), "round 2");
    w.ok(&["stop"]);
    assert_eq!(w.sh(check), all);
}

fn a_venv_can_be_activated_and_deactivated(w: &World) {
    let path = w.sh("echo $PATH");
    w.sh("python3 -m venv --without-pip v && . v/bin/activate");
    assert_eq!(w.sh("command -v python"), "/workspace/v/bin/python");
    w.sh("deactivate");
    assert_eq!(w.sh("echo $PATH$VIRTUAL_ENV"), path);
}

fn state_is_saved_however_the_script_exits(w: &World) {
    let endings = [
        "exit 3",
        "trap 'echo bye' EXIT; exit 3",
        "trap 'echo bye' EXIT; (exit 3)",
        "set -e; (exit 3); echo unreached",
        "(cd /usr; exit 1); exit 3",
    ];
    for (round, ending) in endings.iter().enumerate() {
        let ran = w.run(&[
            "exec",
            &format!("mkdir /tmp/{round}; cd /tmp/{round}; export A={round}; {ending}"),
        ]);
        assert_eq!(
            (ran.code, &*ran.stdout),
            (3, if ending.contains("trap") { "bye" } else { "" }),
            "{ending}"
        );
        assert_eq!(w.sh("echo $PWD $A"), format!("/tmp/{round} {round}"), "{ending}");
    }
    let ran = w.run(&["exec", "set -eux; false"]);
    assert_eq!((ran.code, ran.stderr.trim_start_matches('+')), (1, " false"));
    let ran = w.run(&["exec", "false; echo ok $UNSET"]);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("ok", ""));
}

fn what_is_given_for_one_command_does_not_stick(w: &World) {
    w.sh("export B=saved; mkdir sub");
    assert_eq!(
        w.ok(&[
            "exec",
            "-w",
            "/tmp",
            "-e",
            "A=1",
            "-e",
            "B=$x y",
            "echo $PWD $A $B; export C=kept"
        ]),
        "/tmp 1 $x y"
    );
    assert_eq!(w.ok(&["exec", "-w", "sub", "pwd"]), "/workspace/sub");
    assert_eq!(w.sh("echo $PWD ${A-unset} $B $C"), "/workspace unset saved kept");
    assert!(
        w.error("not_found", &["exec", "-w", "/nowhere", "touch /tmp/ran"]).contains("/nowhere")
    );
    assert_eq!(w.ok(&["exec", "--cwd", "~", "--session", "s", "test ! -e /tmp/ran; pwd"]), "/root");
}

fn a_directory_that_is_gone_falls_back_with_a_notice(w: &World) {
    w.sh("mkdir d; cd d; rmdir ../d");
    let result = w.json(&["exec", "pwd"]);
    assert_eq!((&result["stdout"], &result["cwd"]), (&"/workspace\n".into(), &"/workspace".into()));
    assert!(notice(&result, "cwd_missing").contains("/workspace/d"));
    assert_eq!(w.json(&["exec", "pwd"])["notices"], serde_json::json!([]));
}

fn overlapping_commands_each_commit_only_their_changes(w: &World) {
    w.sh("mkdir /tmp/met");
    // None can end before all have begun.
    let script = |index| {
        format!(
            "export V{index}=1; touch /tmp/met/{index}; until set -- /tmp/met/*; [ $# = 20 ]; do sleep .2; done"
        )
    };
    let children: Vec<_> = (0..20).map(|index| w.spawn(&["exec", &script(index)])).collect();
    children.into_iter().for_each(|child| drop(Ran::of(child).ok()));
    assert_eq!(w.sh("env | grep -c '^V[0-9]*=1'"), "20");
}

fn jobs_and_killed_commands_commit_nothing(w: &World) {
    let job = w.ok(&["exec", "-d", "cd /tmp; export A=job"]);
    w.ok(&["job", "wait", &job]);
    let late = w.run(&["exec", "--timeout", "0.3", "cd /tmp; export A=late; sleep 600"]);
    let killed = w.run(&["exec", "cd /tmp; export A=killed; kill -TERM $$"]);
    assert_eq!((late.code, killed.code), (124, 143));
    assert_eq!(w.sh("echo $PWD ${A-unset}"), "/workspace unset");
}

fn the_login_profile_is_read_once(w: &World) {
    w.sh("echo 'echo read >>~/reads; echo noise; export FROM_PROFILE=yes' >~/.profile");
    w.ok(&["stop"]);
    for session in ["a", "a", "b"] {
        assert_eq!(
            w.ok(&["exec", "--session", session, "echo $FROM_PROFILE; cat ~/reads"]),
            "yes\nread"
        );
    }
}

fn users_share_no_state(w: &World) {
    let script = "id -u; touch ~/mine /workspace/theirs && echo writable >/dev/stdout; ls() { echo trap; }; export PATH=/tmp:$PATH; cd /tmp";
    assert_eq!(w.ok(&["exec", "-u", "nobody", script]), "65534\nwritable");
    assert_eq!(w.sh("id -u; ls; echo $PATH | grep -c /tmp:; test ! -e ~/mine"), "0\ntheirs\n0");
    assert_eq!(w.ok(&["exec", "-u", "nobody", "ls; pwd"]), "trap\n/tmp");
    w.error("not_found", &["exec", "-u", "nosuch", "true"]);
    assert_eq!(w.ok(&["exec", "-u", "nobody", "ls() { :; }; command ls /.sandbox/run/* /.sandbox/state/*/* 2>/dev/null; /.sandbox/guest connect 2>/dev/null; echo $?"]), "1");
}

fn no_state_breaks_its_session(w: &World) {
    w.sh("my-function() { echo hi; }");
    w.sh("set -o posix");
    assert_eq!(w.sh("echo alive; set +o posix"), "alive");
    assert!(
        notice(&w.json(&["exec", "big=$(head -c 9000000 /dev/zero | tr '\\0' a)"]), "state_lost")
            .contains("8 MiB")
    );
    w.sh("unset -f $(compgen -A function) 2>/dev/null; cd /tmp");
    assert_eq!(w.sh("echo $PWD ${#big}"), "/tmp 0");
    let ran = w.run(&["exec", "--session", "new", "--cwd", "/proc/nowhere", "echo ran"]);
    assert!(
        ran.code == 126 && ran.stdout.is_empty() && ran.stderr.contains("/proc/nowhere"),
        "{ran:?}"
    );
}

/// The samples stay as they are: a later format needs a migration from them.
fn saved_state_and_jobs_of_format_1_are_read_whole(w: &World) {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/state-v1");
    for sample in std::fs::read_dir(samples).unwrap().flatten() {
        let script = format!("cat >$(echo /.sandbox/state/*)/{}", sample.file_name().display());
        w.feed(&["exec", "-i", &script], std::fs::read(sample.path()).unwrap()).ok();
    }
    w.ok(&["stop"]);
    assert_eq!(
        w.sh("echo $PWD $(umask) $(printenv A) ${D[1]} ${LOGNAME-unset} $(f); alias l; shopt -q extglob && [[ -o pipefail ]]"),
        "/tmp 0027 1 2 unset hi\nalias l='ls -l'"
    );
    assert_eq!(w.ok(&["job", "logs", "8bee-1"]), "out");
    assert_eq!(w.run(&["job", "wait", "8bee-1"]).code, 3);
}
