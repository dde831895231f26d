use crate::notices::notice;
use crate::process::Ran;
use crate::target::Need;
use crate::world::World;

crate::cases![
    sixteen_processes_open_one_sandbox,
    tasks_with_similar_or_hostile_names_stay_apart,
    profiles_and_state_directories_stay_apart,
    drift_is_refused_until_recreate,
    settings_are_inherited_until_rm,
    a_setting_taken_out_of_the_file_or_a_directory_left_is_drift: HostPaths,
    a_container_that_is_not_ours_is_never_touched: Engine,
    a_damaged_or_missing_record_costs_nothing_and_a_newer_one_is_left: HostPaths,
];

fn sixteen_processes_open_one_sandbox(w: &World) {
    let children: Vec<_> = (0..16)
        .map(|index| w.spawn(&["exec", &format!("touch /tmp/{index}; echo {index}")]))
        .collect();
    for (index, child) in children.into_iter().enumerate() {
        assert_eq!(Ran::of(child).ok(), index.to_string());
    }
    assert_eq!((w.listed().len(), &*w.sh("ls /tmp | wc -l")), (1, "16"));
}

fn tasks_with_similar_or_hostile_names_stay_apart(w: &World) {
    let long = ["1", "2"].map(|last| "x".repeat(69) + last);
    let names = [
        "a/b",
        "a_b",
        "任务",
        "工作",
        &long[0],
        &long[1],
        "tg:123",
        "../../x",
        "/abs",
        "-x",
        "\x1b[31m\n,=",
    ];
    let children =
        names.map(|name| w.spawn(&["exec", "--task", name, "ls; ls /tmp; touch mine /tmp/mine"]));
    assert_eq!(children.map(|child| Ran::of(child).ok()).concat(), "");
    let mut listed: Vec<String> =
        w.listed().iter().map(|info| info["task"].as_str().unwrap().into()).collect();
    let mut expected = names.to_vec();
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);
    assert!(!w.ok(&["ls"]).contains('\x1b'));
    if w.target.has(Need::HostPaths) {
        assert_eq!(
            w.host("ls ..; ls ../state/tasks/*/workspace/mine | wc -l").ok(),
            format!("cwd\nhome\nstate\n{}", names.len())
        );
    }
}

fn profiles_and_state_directories_stay_apart(w: &World) {
    w.sh("touch mine");
    assert_eq!(w.ok(&["exec", "--profile", "other", "ls"]), "");
    // On a cluster the owner is the namespace, so that another machine finds the same task.
    assert_eq!(
        w.ok(&["exec", "--state-dir", "../state2", "ls"]),
        if w.target.has(Need::Kube) { "mine" } else { "" }
    );
    assert_eq!(w.listed().len(), 1);
}

fn drift_is_refused_until_recreate(w: &World) {
    w.dir("d");
    let busybox = w.image("busybox");
    let changes: [(Need, &str, [&str; 2], [&str; 2]); 4] = [
        (Need::MemoryLimit, "memory", ["--memory", "1g"], ["--memory", "512m"]),
        (Need::HostPaths, "volumes", ["-v", "./d:/d"], ["-v", "./d:/d:ro"]),
        (Need::NetworkOff, "network", ["--network", "host"], ["--network", "off"]),
        (Need::Images, "image", ["--pull", "never"], ["--image", &busybox]),
    ];
    let changes: Vec<_> = changes.iter().filter(|change| w.target.has(change.0)).collect();
    let (old, new): (Vec<_>, Vec<_>) = changes.iter().map(|change| (change.2, change.3)).unzip();
    w.unset("SANDBOX_NETWORK");
    w.ok(&[&["exec"], &old.concat()[..], &["echo kept >f"]].concat());
    for (_, key, _, flags) in &changes {
        let message = w.error("drift", &[&["exec"], &flags[..], &["touch ran"]].concat());
        assert!(message.contains(key) && message.contains("--recreate"), "{message}");
    }
    // A replacement that cannot be made must not cost the old one.
    w.sh("touch /tmp/still");
    assert_eq!(w.run(&["exec", "--recreate", "-v", "./missing:/m", "true"]).code, 125);
    w.sh("test -e /tmp/still");
    let result = w.json(
        &[&["exec", "--recreate"], &new.concat()[..], &["cat f; ls /tmp ran; touch /d/f"]].concat(),
    );
    assert!(
        result["stdout"] == "kept\n/tmp:\n"
            && result["exit_code"] == 1
            && notice(&result, "recreated").contains("/workspace"),
        "{result}"
    );
    w.unset("SANDBOX_IMAGE");
    assert_eq!(w.listed().len(), 1);
}

fn settings_are_inherited_until_rm(w: &World) {
    w.ok(&["exec", "--idle-timeout", "2h", "--timeout", "9", "true"]);
    let runtime = w.target.runtime;
    ["SANDBOX_IMAGE", "SANDBOX_RUNTIME", "SANDBOX_ENGINE_BINARY", "SANDBOX_OCI_RUNTIME"]
        .iter()
        .for_each(|name| w.unset(name));
    w.out_of_band("rm");
    notice(&w.json(&["exec", "--timeout", "60", "true"]), "recreated");
    let status = w.json(&["status"]);
    assert_eq!(
        (&status["settings"]["idle_timeout"], &status["runtime"]),
        (&"2h".into(), &runtime.into())
    );
    w.ok(&["rm"]);
    assert!(!w.ok(&["plan"]).contains("2h"));
}

fn a_setting_taken_out_of_the_file_or_a_directory_left_is_drift(w: &World) {
    w.write("../home/.config/sandbox/config.toml", "idle_timeout = '1h'\n");
    w.ok(&["exec", "--mount-cwd", "touch f"]);
    assert_eq!(w.host("mkdir sub; cd sub; sandbox exec ls f").ok(), "f");
    let refusal = w.host("cd ..; sandbox exec ls").stderr;
    let (message, hint) = refusal.split_once("hint:").unwrap();
    assert!(message.contains("mount_cwd"), "{refusal}");
    assert!(hint.contains(&format!("call from {}", w.cwd.display())), "{refusal}");
    w.write("../home/.config/sandbox/config.toml", "");
    assert!(w.error("drift", &["exec", "true"]).contains("idle_timeout"));
}

fn a_container_that_is_not_ours_is_never_touched(w: &World) {
    let labels = ["agent=1", "task-id=default", "profile=default"]
        .map(|label| format!("--label={}-{label}", w.namespace));
    let foreign = w
        .engine(&[
            "create",
            &labels[0],
            &labels[1],
            &labels[2],
            "--network=none",
            &w.image("busybox"),
        ])
        .ok();
    w.sh("true");
    assert_eq!(w.listed().len(), 1);
    w.ok(&["rm", "--purge"]);
    w.ok(&["reap", "--older-than", "0", "--all-profiles"]);
    w.engine(&["rm", &foreign]).ok();
}

fn a_damaged_or_missing_record_costs_nothing_and_a_newer_one_is_left(w: &World) {
    w.set("SANDBOX_RELAY", "false");
    w.sh("echo kept >f; touch /tmp/same");
    for damage in ["truncate -s 20", "rm"] {
        w.host(&format!("{damage} ../state/records/*.json")).ok();
        assert_eq!(w.sh("test -e /tmp/same && cat f"), "kept");
    }
    let newer = w.host("sed -i 's/\"format\": 1/\"format\": 99/' ../state/records/*.json; cat ../state/records/*").ok();
    for arguments in [&["exec", "true"][..], &["rm", "--purge"]] {
        assert!(w.error("unsupported", arguments).contains("newer"));
    }
    assert_eq!(w.host("cat ../state/records/*; rm ../state/records/*").ok(), newer);
}
