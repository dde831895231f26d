//! An error that may pass costs nothing.

use crate::lab::lab;
use crate::notices::{notice, notice_kinds};
use crate::world::World;

crate::cases![
    starts_that_fail_for_a_while_lose_nothing: Restarts,
    a_successor_that_fails_leaves_the_old_sandbox: HostPaths,
    a_file_that_cannot_be_read_is_not_taken_for_damaged: Native,
    a_directory_that_is_missing_for_one_wake_comes_back: HostPaths,
    a_volume_that_is_missing_is_an_error_and_loses_nothing: HostPaths,
    the_first_job_to_finish_is_the_first_to_be_forgotten,
];

fn starts_that_fail_for_a_while_lose_nothing(w: &World) {
    let fail = |starts: &str| std::fs::write(lab().join("dockerd/failing-starts"), starts).unwrap();
    w.use_image("busybox");
    w.ok(&["exec", "--oci-runtime", "failing-runc", "echo installed >/bin/package"]);
    let id = w.json(&["status"])["id"].clone();
    w.ok(&["stop"]);
    fail("2");
    assert_eq!(w.sh("cat /bin/package"), "installed");

    w.ok(&["stop"]);
    fail("1000");
    let refused = w.json(&["exec", "true"]);
    fail("0");
    assert_eq!(refused["error"]["kind"], "start_failed", "{refused}");
    let result = w.json(&["exec", "cat /bin/package"]);
    assert!(
        result["stdout"] == "installed\n" && notice_kinds(&result) == ["restarted"],
        "{result}"
    );
    assert_eq!((w.listed().len(), &w.json(&["status"])["id"]), (1, &id));
}

fn a_successor_that_fails_leaves_the_old_sandbox(w: &World) {
    w.write("no-program", "neither a script nor a binary\n\0");
    w.sh("touch /tmp/kept; export A=1");
    w.error("start_failed", &["exec", "--recreate", "--guest-path", "no-program", "true"]);
    let result = w.json(&["exec", "ls /tmp; echo $A"]);
    assert!(result["stdout"] == "kept\n1\n" && notice_kinds(&result).is_empty(), "{result}");
    assert_eq!(w.listed().len(), 1);
}

fn a_file_that_cannot_be_read_is_not_taken_for_damaged(w: &World) {
    w.sh("touch /tmp/kept");
    let name = w.json(&["status"])["name"].as_str().unwrap().to_owned();
    let files = [
        "native/NAME/sandbox.json",
        "native/NAME/process.json",
        "records/NAME.json",
        "states/NAME.json",
    ];
    for file in files.map(|file| w.root.join("state").join(file.replace("NAME", &name))) {
        for (fault, kind) in [("EIO", "io"), ("EMFILE", "limit_exceeded")] {
            for call in ["ls --json", "exec --json true", "reap --json --older-than 0"] {
                let strace = format!(
                    "strace -f -o ../trace -P {} -e inject=/^open:error={fault}",
                    file.display()
                );
                let result = w.host(&format!("{strace} sandbox {call}")).json();
                let must_fail = file.ends_with("sandbox.json") || result.get("error").is_some();
                assert!(!must_fail || result["error"]["kind"] == kind, "{file:?} {call}: {result}");
            }
        }
    }
    let result = w.json(&["exec", "ls /tmp"]);
    assert!(result["stdout"] == "kept\n" && notice_kinds(&result).is_empty(), "{result}");
}

fn a_directory_that_is_missing_for_one_wake_comes_back(w: &World) {
    w.write("tools/f", "tool");
    w.write("key", "key");
    w.ok(&[
        "exec",
        "--readonly-dirs",
        "./tools:/tools",
        "--credential-files",
        "./key:/key",
        "export A=kept",
    ]);
    w.ok(&["stop"]);
    w.host("mkdir away; mv tools key away").ok();
    let result = w.json(&["exec", "echo $A; cat /tools/f /key"]);
    assert!(
        result["stdout"] == "kept\n" && notice(&result, "not_mounted").contains("missing"),
        "{result}"
    );
    assert_eq!(w.host("ls; mv away/* .").ok(), "away");
    assert_eq!(w.sh("echo $A; cat /tools/f /key"), "kept\ntoolkey");
}

fn a_volume_that_is_missing_is_an_error_and_loses_nothing(w: &World) {
    w.write("data/f", "data");
    w.ok(&["exec", "-v", "./data:/data", "export A=kept"]);
    w.ok(&["stop"]);
    w.host("mv data away").ok();
    assert!(w.error("invalid_input", &["exec", "true"]).contains("missing"));
    w.host("test ! -e data && mv away data").ok();
    assert_eq!(w.sh("echo $A; cat /data/f"), "kept\ndata");
}

fn the_first_job_to_finish_is_the_first_to_be_forgotten(w: &World) {
    let run_job = |script| {
        let job = w.ok(&["exec", "-d", script]);
        w.ok(&["job", "wait", &job]);
        job
    };
    let long = w.ok(&["exec", "-d", "until [ -e go ]; do sleep .2; done; exit 3"]);
    let short: Vec<String> = (0..66).map(|_| run_job("true")).collect();
    w.sh("touch go");
    assert_eq!(w.run(&["job", "wait", &long]).code, 3);
    run_job("true");
    assert_eq!(w.run(&["job", "wait", &long]).code, 3);
    w.error("not_found", &["job", "wait", &short[0]]);
}
