//! What the CLI tells a person: a status, a listing, confirmations, and hints that can be pasted.

use crate::process::Ran;
use crate::world::World;

crate::cases![
    a_status_has_the_changes_jobs_and_hosts_in_18_lines: HostPaths & Kernel,
    a_status_is_no_review_of_the_changes: HostPaths & Kernel,
    a_listing_has_each_directory_and_last_use: HostPaths & Kernel,
    a_change_is_confirmed_only_at_a_terminal: HostPaths & Kernel,
    a_hinted_command_acts_on_the_same_task: HostPaths & Kernel,
    a_task_with_no_sandbox_says_whether_it_has_a_copy: HostPaths & Kernel,
    a_status_tells_a_private_copy_from_a_mount: HostPaths & Kernel,
];

fn a_status_has_the_changes_jobs_and_hosts_in_18_lines(w: &World) {
    w.write("file", "old\n");
    w.set("TOKEN", "a-token-for-the-test");
    w.unset("SANDBOX_NETWORK");
    let volume = format!("{}:/data:ro", w.dir("../data").display());
    let rules = (1..40).flat_map(|number| ["--allow".into(), format!("host{number}.test")]);
    let rules = Vec::from_iter(rules).join(" ");
    let flags = format!("--copy-cwd --secret TOKEN@api.test -v {volume} {rules}");
    w.host(&format!(
        "sandbox exec {flags} 'echo new >file; touch more; curl -s refused.test; true'"
    ))
    .ok();
    for _ in 0..6 {
        w.ok(&["exec", "--detach", "sleep 600\n\x1b[2J"]);
    }
    let status = w.ok(&["status"]);
    let wanted = ["(a copy)", "2 files not applied", "sleep 600", "and 3 more", "host1.test"];
    for text in wanted.into_iter().chain(["refused.test", "TOKEN@api.test", ":/data"]) {
        assert!(status.contains(text), "no {text:?} in\n{status}");
    }
    assert!(status.lines().count() <= 18 && !status.contains('\x1b'), "{status}");
    assert_eq!(w.json(&["status"])["settings"]["mount_cwd"], "false");

    w.ok(&["stop"]);
    let status = w.ok(&["status"]);
    assert!(status.contains("not counted") && status.contains("none running"), "{status}");
    assert_eq!(w.state(), "stopped");
}

fn a_status_is_no_review_of_the_changes(w: &World) {
    w.write("file", "old\n");
    w.ok(&["exec", "--copy-cwd", "echo reviewed >file"]);
    w.ok(&["exec", "--detach", "sleep 600"]);
    w.ok(&["diff"]);
    w.sh("echo unseen >file");
    assert!(w.ok(&["status"]).contains("1 file not applied"));
    w.error("conflict", &["apply"]);
}

fn a_listing_has_each_directory_and_last_use(w: &World) {
    w.ok(&["exec", "--task", "copied", "--copy-cwd", "true"]);
    w.ok(&["exec", "--task", "plain", "true"]);
    w.host("touch -d '3 hours ago' ../state/states/*").ok();
    w.ok(&["status", "--task", "copied"]);
    w.ok(&["exec", "--task", "plain", "true"]);
    let (here, listed) = (w.host("pwd -P").ok(), w.ok(&["ls"]));
    let [_, copied, plain] = Vec::from_iter(listed.lines())[..] else { panic!("{listed}") };
    assert!(copied.contains("3 hours ago") && copied.contains(&here), "{listed}");
    assert!(!plain.contains("hours ago") && !plain.contains(&here), "{listed}");
    let listed = w.json(&["ls"]);
    assert_eq!(
        (listed[0]["directory"].as_str(), listed[1]["directory"].as_str()),
        (Some(&*here), None)
    );
    assert!(listed[0]["last_used"].as_u64().unwrap() < listed[1]["last_used"].as_u64().unwrap());
}

fn a_change_is_confirmed_only_at_a_terminal(w: &World) {
    w.write("file", "text");
    let steps = [
        ("put file sent", "copied 4 B to sent"),
        ("get sent got", "copied 4 B to got"),
        ("snapshot save first", "saved the snapshot"),
        ("rollback first", "rolled the task back"),
        ("fork other", "forked to the task"),
        ("snapshot rm first", "deleted the snapshot"),
        ("net add a.test", "may reach now: a.test"),
        ("net rm a.test", "offline"),
        ("stop", "stopped task"),
        ("rm other", "removed task \"other\""),
        ("rm --purge other default", "deleted task \"default\""),
    ];
    for (words, confirmation) in steps {
        let said = w.host(&format!("script -qec 'sandbox {words}' /dev/null")).ok();
        assert!(said.contains(confirmation), "{words}: {said}");
    }
    for (words, confirmation) in steps {
        let said = w.host(&format!("sandbox {words} 2>&1")).ok();
        assert!(!said.contains(confirmation), "{words}: {said}");
    }
}

fn a_hinted_command_acts_on_the_same_task(w: &World) {
    let task = ["--task", "it's mine", "--profile", "work"];
    w.write("file", "old\n");
    w.ok(&[&["exec", "--copy-cwd"], &task[..], &["echo theirs >file"]].concat());
    w.write("file", "mine\n");
    let refusal = w.run(&[&["apply"], &task[..]].concat()).stderr;
    let hinted = refusal.split('`').find(|part| part.starts_with("sandbox apply --markers"));
    w.host(hinted.expect(&refusal)).ok();
    assert!(w.host("cat file").ok().contains("<<<<<<<"));
}

fn a_task_with_no_sandbox_says_whether_it_has_a_copy(w: &World) {
    assert!(w.run(&["diff"]).stderr.contains("--copy-cwd"));
    w.ok(&["exec", "--copy-cwd", "echo new >file"]);
    w.ok(&["rm"]);
    assert!(w.run(&["status"]).stderr.contains("its copy is still there: `sandbox diff`"));
    w.ok(&["rm", "--purge", "--yes"]);
    assert!(!w.run(&["status"]).stderr.contains("its copy"));
}

fn a_status_tells_a_private_copy_from_a_mount(w: &World) {
    let owner = w.started(&["run", "--copy-cwd", "echo started; sleep 600"]);
    let listed = w.json(&["ls"]);
    let name = listed[0]["name"].as_str().unwrap();
    assert!(w.ok(&["status", "--id", name]).contains("(a copy)"));
    w.ok(&["rm", "--id", name]);
    assert_eq!(Ran::of(owner).code, 125);
    w.ok(&["exec", "--mount-cwd", "true"]);
    assert!(w.ok(&["status"]).contains("(mounted)"));
}
