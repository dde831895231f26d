use crate::notices::notice;
use crate::process::{Ran, file_has, host_processes};
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_forwarded_value_is_fresh_and_leaves_no_trace,
    only_named_variables_enter_and_in_their_order
];

fn a_forwarded_value_is_fresh_and_leaves_no_trace(w: &World) {
    let secret = |round| format!("{}-secret-{round}", w.namespace);
    for round in 1..=2 {
        w.set("TOKEN", secret(round));
        let ran = w.run(&[
            "exec",
            "--verbose",
            "--forward-env",
            "TOKEN",
            "echo $TOKEN; cd /tmp; export -n TOKEN; export OTHER=1",
        ]);
        assert!(ran.stdout == secret(round) && !ran.stderr.contains(&secret(round)), "{ran:?}");
    }
    let child = w.started(&["exec", "-i", "--forward-env", "TOKEN", "echo started; cat"]);
    assert_eq!(host_processes(|process| file_has(process.join("cmdline"), &secret(2))), [0; 0]);
    Ran::of(child).ok();
    assert!(!w.relays().iter().any(|pid| file_has(format!("/proc/{pid}/environ"), "secret")));

    w.unset("TOKEN");
    let search = format!(
        "echo ${{TOKEN-gone}}; grep -rlsD skip '{}-[s]ecret' /.sandbox/state /.sandbox/boot.json /tmp /root /run /workspace /proc/[0-9]*/environ; true",
        w.namespace
    );
    assert_eq!(w.sh(&search), "gone");
    assert_eq!(w.host("grep -rlsD skip -e -secret- ../state").stdout, "");
    if w.target.has(Need::Engine) {
        assert!(
            !w.engine(&["inspect", w.json(&["status"])["id"].as_str().unwrap()])
                .ok()
                .contains("-secret-")
        );
    }
}

fn only_named_variables_enter_and_in_their_order(w: &World) {
    for name in ["UNNAMED", "OPENAI_API_KEY", "GH_TOKEN", "PLAIN", "A", "B", "ftp_proxy"] {
        w.set(name, "host");
    }
    w.set("EMPTY", "");
    w.set("SANDBOX_ENV", r#"{"A": "env", "B": "env", "C": "env", "D": 4}"#);
    w.sh("export A=saved B=saved C=saved");
    w.write("values", "EMPTY=file\nPLAIN=file\nUNNAMED=file\n");
    let flags = [
        "exec",
        "--env-file",
        "values",
        "--forward-env",
        "A,B,GH_TOKEN,EMPTY,ABSENT",
        "--passthrough-env",
        "PLAIN,OPENAI_API_KEY",
        "-e",
        "A=flag",
    ];
    let result = w.json(&[&flags[..], &["echo $A $B $C $D $GH_TOKEN $PLAIN $EMPTY ${ABSENT-no} ${OPENAI_API_KEY-no} ${UNNAMED-no} ${ftp_proxy:-no}"]].concat());
    assert_eq!(result["stdout"], "flag host saved 4 host host file no no no no\n");
    assert!(notice(&result, "setting_ignored").contains("OPENAI_API_KEY"));
    assert_eq!(w.sh("grep -lsa -e ftp_proxy=. -e UNNAMED /proc/[0-9]*/environ; true"), "");
}
