//! What a sandbox is like when nothing is said, or when what was said is easy to get wrong.

use crate::notices::{notice, notice_kinds};
use crate::process::eventually;
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_new_task_is_offline_and_a_notice_says_what_opens_it: NetworkOff,
    a_commands_own_name_server_answers_while_there_are_no_rules: NetworkOff & Kernel,
    a_cluster_that_cannot_be_offline_names_both_remedies: Kube,
    a_hermes_file_keeps_its_own_defaults_and_changes_no_task: Images & HostPaths & Kernel,
    a_setting_that_would_have_no_effect_is_refused_by_its_line: NetworkOff,
    an_empty_list_in_a_variable_counts_and_a_near_miss_is_reported: NetworkOff,
    tmp_is_on_disk_and_outlasts_a_stop: Kernel,
    tmp_size_puts_tmp_in_memory: Kernel,
    every_user_can_write_tmp_whatever_the_image_has: Engine & Kernel,
    the_reaper_spares_a_sandbox_whose_root_is_its_workspace: Images & Snapshots,
    recreate_takes_a_rebuilt_image_and_keeps_the_rules: Engine,
    other_rules_do_not_cost_the_work_in_a_root_whose_tag_has_moved: Engine,
];

const INTERFACES: &str = "echo $(tail -n+3 /proc/net/dev | cut -d: -f1 | grep -e lo -e eth)";
const TMP_KIND: &str = "stat -fc %T /tmp";

fn a_new_task_is_offline_and_a_notice_says_what_opens_it(w: &World) {
    w.unset("SANDBOX_NETWORK");
    for (call, remedy) in [("exec", "sandbox net add web.test"), ("run", "--allow web.test")] {
        // No name is looked up until it is sure that the question stays inside.
        assert_eq!(w.ok(&[call, INTERFACES]), "lo");
        let result = w.json(&[call, "curl -sS https://web.test"]);
        let message = notice(&result, "network_denied");
        assert!(message.contains(remedy) && message.contains("--allow web.test"), "{message}");
    }
    assert_eq!(w.json(&["status"])["settings"]["network"], "off");
}

fn a_commands_own_name_server_answers_while_there_are_no_rules(w: &World) {
    let serve = "import socket as s
for address in '0.0.0.0', '127.0.0.1':
    own = s.socket(type=s.SOCK_DGRAM); own.setsockopt(s.SOL_SOCKET, s.SO_REUSEADDR, 1); own.bind((address, 53)); own.settimeout(30)
    s.socket(type=s.SOCK_DGRAM).sendto(b'mine', ('127.0.0.1', 53)); print(own.recv(9).decode()); own.close()";
    assert_eq!(w.ok(&["exec", "python3", "-c", serve]), "mine\nmine");
}

fn a_cluster_that_cannot_be_offline_names_both_remedies(w: &World) {
    w.unset("SANDBOX_NETWORK");
    let error = w.error("unsupported", &["exec", "true"]);
    assert!(
        error.contains("--kube-enforces-network-policy") && error.contains("--network on"),
        "{error}"
    );
}

fn a_hermes_file_keeps_its_own_defaults_and_changes_no_task(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.set("SANDBOX_ALLOW_UNENFORCED", true);
    let image = w.image("debian");
    w.write("h.yaml", format!("terminal:\n  docker_image: {image}\n  docker_shm_size: 96m\n"));
    let sizes = "df -m --output=size /tmp /dev/shm | tail -n2 | xargs";
    assert_eq!(w.ok(&["exec", "--config", "h.yaml", sizes]), "512 96");
    let network = if w.target.has(Need::Engine) { "on" } else { "off" };
    assert_eq!(w.json(&["status"])["settings"]["network"], network);

    w.ok(&["exec", "--task", "closed", "true"]);
    w.ok(&["exec", "--task", "closed", "--config", "h.yaml", "--recreate", "true"]);
    let settings = &w.json(&["status", "--task", "closed"])["settings"];
    assert_eq!((&settings["network"], &settings["shm_size"]), (&"off".into(), &"96m".into()));
}

fn a_setting_that_would_have_no_effect_is_refused_by_its_line(w: &World) {
    for (file, text, line) in [
        ("a.toml", "[env]\nPORT = 1\n\nnetwork = \"off\"\n", 4),
        ("b.toml", "memory = \"1g\"\r\n[ kube_labels ]\r\nallow = [\"web.test\"]\r\n", 3),
        ("c.yaml", "model: any\nallow:\n  - web.test\n", 2),
        ("d.yml", "terminal:\n  backend: docker\n  network: false\n", 3),
        ("e.yaml", "network: off\n", 1),
        ("f.yaml", "terminal:\n  backend: docker\ndocker_network: false\n", 3),
        ("g.yaml", "terminal:\n  docker_env:\n    A: b\n    docker_network: false\n", 4),
    ] {
        w.write(file, text);
        let error = w.error("invalid_input", &["exec", "--pull=never", "--config", file, "true"]);
        assert!(error.contains(&format!("{file}, line {line}")), "{error}");
    }
    for text in
        ["[env]\n\"network\" = \"x\"\n", "env = { network = \"x\" }\n", "env.network = \"x\"\n"]
    {
        w.write("meant.toml", text);
        assert_eq!(w.ok(&["exec", "--config", "meant.toml", "echo $network"]), "x");
    }
}

fn an_empty_list_in_a_variable_counts_and_a_near_miss_is_reported(w: &World) {
    w.unset("SANDBOX_NETWORK");
    w.write(
        "../home/.config/sandbox/config.toml",
        "allow = [\"web.test\"]\ndeny = [\"bad.test\"]\n",
    );
    for name in ["SANDBOX_ALLOW", "SANDBOX_DENY", "SANDBOX_MEMORY"] {
        w.set(name, "");
    }
    for name in ["SANDBOX_NETWROK", "SANDBOX_TYPE", "SANDBOX_ID", "SANDBOX_USER_ID"] {
        w.set(name, "off");
    }
    let result = w.json(&["exec", "true"]);
    assert_eq!(notice_kinds(&result), ["setting_ignored"]);
    assert!(notice(&result, "setting_ignored").ends_with("did you mean SANDBOX_NETWORK?"));
    let rules = w.json(&["net", "ls"]);
    assert_eq!(
        (rules["allow"].to_string(), rules["deny"].to_string()),
        ("[]".into(), r#"["bad.test"]"#.into())
    );
}

fn tmp_is_on_disk_and_outlasts_a_stop(w: &World) {
    w.ok(&[
        "exec",
        "--idle-timeout",
        "1s",
        "mkdir /tmp/clone; echo work >/tmp/clone/f; fallocate -l 560M /tmp/wheel && rm /tmp/wheel",
    ]);
    eventually("it stops", || w.state() == "stopped");
    let result = w.json(&["exec", "cat /tmp/clone/f; stat -c %a /tmp"]);
    assert_eq!(result["stdout"], "work\n1777\n");
    let (kept, _) = notice(&result, "restarted").split_once("Lost").unwrap();
    assert!(kept.contains("/tmp"), "{kept}");
}

fn tmp_size_puts_tmp_in_memory(w: &World) {
    let result =
        w.json(&["exec", "--tmp-size", "8m", &format!("{TMP_KIND}; head -c 9M /dev/zero >/tmp/f")]);
    assert_eq!(
        (&result["stdout"], notice_kinds(&result)),
        (&"tmpfs\n".into(), vec!["scratch_full"])
    );
}

fn every_user_can_write_tmp_whatever_the_image_has(w: &World) {
    w.use_image("non-root");
    for entrypoint in ["replace", "keep"] {
        assert_eq!(w.ok(&["run", "--entrypoint", entrypoint, "touch /tmp/f && id -u"]), "1000");
    }
}

fn the_reaper_spares_a_sandbox_whose_root_is_its_workspace(w: &World) {
    w.use_image("busybox");
    w.ok(&["exec", "--layout", "image", "mkdir /testbed; echo work >/testbed/f"]);
    w.ok(&["exec", "--task", "durable", "true"]);
    w.ok(&["stop", "--all"]);
    let removed = &w.json(&["reap", "--older-than", "0"])["removed"];
    assert_eq!((removed.as_array().unwrap().len(), &removed[0]["task"]), (1, &"durable".into()));
    assert_eq!(w.sh("cat /testbed/f"), "work");
}

fn recreate_takes_a_rebuilt_image_and_keeps_the_rules(w: &World) {
    let tag = format!("localhost/{}/moving", w.namespace);
    w.engine(&["tag", &w.image("debian"), &tag]).ok();
    w.set("SANDBOX_IMAGE", &tag);
    w.unset("SANDBOX_NETWORK");
    w.ok(&["exec", "--allow", "web.test", "touch /installed kept"]);
    w.ok(&["exec", "--recreate", "ls /installed"]);
    assert_eq!(notice_kinds(&w.json(&["status"])), [""; 0]);

    w.engine(&["tag", &w.image("busybox"), &tag]).ok();
    w.sh("ls /installed");
    let status = w.json(&["status"]);
    let again = w.json(&["exec", "--recreate", "ls kept && ! test -e /etc/debian_version"]);
    w.engine(&["rmi", &tag]).ok();
    assert_eq!(again["exit_code"], 0);
    assert!(notice(&status, "image_moved").contains("--recreate"));
    assert!(notice(&again, "recreated").contains("to change image"));
    assert_eq!(w.json(&["net", "ls"])["allow"][0], "web.test");
}

fn other_rules_do_not_cost_the_work_in_a_root_whose_tag_has_moved(w: &World) {
    let tag = format!("localhost/{}/moving", w.namespace);
    w.engine(&["tag", &w.image("debian"), &tag]).ok();
    w.set("SANDBOX_IMAGE", &tag);
    w.unset("SANDBOX_NETWORK");
    w.ok(&["exec", "--layout", "image", "--allow", "web.test", "touch /work"]);
    w.engine(&["tag", &w.image("busybox"), &tag]).ok();
    let again = w.json(&["exec", "--allow", "api.test", "--recreate", "ls /work"]);
    w.engine(&["rmi", &tag]).ok();
    assert_eq!(again["exit_code"], 0);
    assert_eq!(w.json(&["net", "ls"])["allow"][0], "api.test");
}
