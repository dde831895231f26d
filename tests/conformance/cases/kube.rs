//! What is particular to a cluster. All of the suite runs there under the Role of docs/role.yaml.

use serde_json::{Value, json};

use crate::lab::lab;
use crate::notices::notice;
use crate::process::{Ran, eventually};
use crate::skip;
use crate::world::World;

crate::cases![
    a_pod_is_hardened_and_placed_as_asked: Kube,
    another_machine_attaches_to_the_same_task: Kube,
    host_paths_and_an_unenforced_network_are_refused: Kube,
    what_the_cluster_refuses_is_reported_in_its_words: Kube,
    a_server_with_another_certificate_is_refused: Kube,
    an_evicted_pod_comes_back: Kube,
    a_restricted_namespace_takes_a_user_that_is_not_root: Kube,
    a_pod_has_the_given_requests_and_marks_and_waits_for_its_node: Kube,
    a_home_too_large_for_memory_is_reported: Kube,
    thirty_sandboxes_from_two_clients_work_and_leave_nothing: Kube,
    two_servers_serve_the_same_sandboxes_and_killing_one_loses_nothing: Kube,
    the_servers_manifest_is_accepted: Kube,
];

fn get(w: &World, kind: &str) -> Value {
    w.engine(&[
        "-n",
        "sandboxes",
        "get",
        kind,
        "-l",
        &format!("{}-agent=1", w.namespace),
        "-o",
        "json",
    ])
    .json()["items"][0]
        .clone()
}

fn a_pod_is_hardened_and_placed_as_asked(w: &World) {
    let flags = [
        "--kube-node-selector",
        "kubernetes.io/os=linux",
        "--kube-tolerations",
        "gpu=yes:NoSchedule",
        "--kube-pull-secrets",
        "login",
    ];
    assert_eq!(
        w.ok(&[
            &["exec"],
            &flags[..],
            &["ls -A /var/run/secrets /run/secrets 2>/dev/null; stat -c %a /.sandbox | tail -c 4"]
        ]
        .concat()),
        "755"
    );
    let spec = &get(w, "pods")["spec"];
    assert_eq!(
        json!([
            spec["automountServiceAccountToken"],
            spec["enableServiceLinks"],
            spec["securityContext"]["seccompProfile"]["type"]
        ]),
        json!([false, false, "RuntimeDefault"])
    );
    assert_eq!(
        json!([spec["nodeSelector"], spec["tolerations"][0]["value"], spec["imagePullSecrets"]]),
        json!([{"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}, "yes", [{"name": "login"}]])
    );
}

fn another_machine_attaches_to_the_same_task(w: &World) {
    w.ok(&["exec", "--memory", "300m", "echo kept >f; export A=1"]);
    w.unset("SANDBOX_IMAGE");
    assert_eq!(w.ok(&["exec", "--state-dir", "../state2", "cat f; echo $A"]), "kept\n1");
    w.error("drift", &["exec", "--state-dir", "../state3", "--memory", "1g", "true"]);
    w.out_of_band("rm");
    let result = w.json(&["exec", "--state-dir", "../state4", "cat f"]);
    assert!(
        result["stdout"] == "kept\n" && notice(&result, "recreated").contains("/workspace"),
        "{result}"
    );
    assert_eq!(w.json(&["status"])["settings"]["memory"], "300m");
}

fn host_paths_and_an_unenforced_network_are_refused(w: &World) {
    assert!(w.error("unsupported", &["exec", "--mount-cwd", "true"]).contains("sandbox put"));
    assert!(
        w.error("unsupported", &["exec", "--network", "off", "--allow-unenforced", "true"])
            .contains("--kube-enforces-network-policy")
    );
    // This cluster enforces no policy, so all that can be seen is that the right one is there, also after a wake.
    w.unset("SANDBOX_NETWORK");
    w.ok(&["exec", "--kube-enforces-network-policy", "true"]);
    w.ok(&["stop"]);
    w.sh("true");
    eventually("the new pod has a policy", || {
        get(w, "networkpolicies")["metadata"]["ownerReferences"][0]["uid"]
            == get(w, "pods")["metadata"]["uid"]
    });
    let (policy, pod) = (get(w, "networkpolicies"), get(w, "pods"));
    let selector =
        json!({"matchLabels": {"sandbox/isolated": pod["metadata"]["labels"]["sandbox/isolated"]}});
    assert_eq!(
        policy["spec"],
        json!({"podSelector": selector, "policyTypes": ["Ingress", "Egress"]})
    );
}

fn what_the_cluster_refuses_is_reported_in_its_words(w: &World) {
    assert!(
        w.error("start_failed", &["run", "--kube-node-selector", "no=such", "true"])
            .contains("node affinity/selector")
    );
    assert!(
        w.error(
            "image_unavailable",
            &["run", "--image", "localhost/absent:1", "--pull", "never", "true"]
        )
        .contains("ErrImageNeverPull")
    );
    assert!(
        w.error("start_failed", &["run", "--oci-runtime", "absent", "true"])
            .contains("RuntimeClass")
    );
    assert!(
        w.error("permission_denied", &["run", "--kube-namespace", "default", "true"])
            .contains("cannot create resource")
    );

    let namespace = own_namespace(w);
    w.engine(&["-n", namespace, "create", "quota", "none", "--hard=pods=0"]).ok();
    let counted = "--for=jsonpath={.status.used.pods}=0";
    w.engine(&["-n", namespace, "wait", "--timeout=4m", "quota/none", counted]).ok();
    assert!(
        w.error("limit_exceeded", &["run", "--kube-namespace", namespace, "true"])
            .contains("exceeded quota")
    );
    w.engine(&["delete", "namespace", namespace, "--wait=false"]).ok();
}

fn a_server_with_another_certificate_is_refused(w: &World) {
    let other = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=other; sed \"s|/[^\\\"]*/crt|$PWD/crt|\" $KUBECONFIG >other";
    w.host(other).ok();
    let ran = w.host("KUBECONFIG=$PWD/other sandbox ls");
    assert!(ran.code == 125 && ran.stderr.contains("certificate"), "{ran:?}");
}

fn an_evicted_pod_comes_back(w: &World) {
    w.sh("echo kept >f");
    let name = get(w, "pods")["metadata"]["name"].as_str().unwrap().to_owned();
    let eviction = w.write(
        "eviction.json",
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
            .to_string(),
    );
    w.engine(&[
        "create",
        "--raw",
        &format!("/api/v1/namespaces/sandboxes/pods/{name}/eviction"),
        "-f",
        eviction.to_str().unwrap(),
    ])
    .ok();
    w.engine(&["-n", "sandboxes", "wait", "--timeout=4m", "--for=delete", &format!("pod/{name}")])
        .ok();
    let result = w.json(&["exec", "cat f"]);
    assert!(
        result["stdout"] == "kept\n" && notice(&result, "recreated").contains("Lost"),
        "{result}"
    );
}

fn thirty_sandboxes_from_two_clients_work_and_leave_nothing(w: &World) {
    w.use_image("busybox");
    w.set("SANDBOX_RELAY", "false");
    let on_each = |state_dir: &str, script: &str| {
        (0..30)
            .map(|task| {
                w.spawn(&["exec", "--task", &task.to_string(), "--state-dir", state_dir, script])
            })
            .collect::<Vec<_>>()
    };
    for child in
        [on_each("../state", "echo x >>/tmp/seen"), on_each("../state2", "echo x >>/tmp/seen")]
            .into_iter()
            .flatten()
    {
        Ran::of(child).ok();
    }
    assert_eq!(w.listed().len(), 30);
    on_each("../state", "cat /tmp/seen")
        .into_iter()
        .for_each(|child| assert_eq!(Ran::of(child).ok(), "x\nx"));
}

/// A namespace of the case's own, in which the worker has the Role.
fn own_namespace(w: &World) -> &str {
    let role = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/role.yaml");
    let binding =
        ["create", "rolebinding", "worker", "--role=sandbox", "--serviceaccount=sandboxes:worker"];
    for arguments in [&["create", "namespace", &w.namespace][..], &["apply", "-f", role], &binding]
    {
        w.engine(&[&["-n", &w.namespace], arguments].concat()).ok();
    }
    eventually("it has its account", || {
        w.engine(&["-n", &w.namespace, "get", "serviceaccount/default"]).code == 0
    });
    &w.namespace
}

fn a_restricted_namespace_takes_a_user_that_is_not_root(w: &World) {
    let namespace = own_namespace(w);
    w.engine(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"])
        .ok();
    w.set("SANDBOX_KUBE_NAMESPACE", namespace);
    w.use_image("toolchain");
    assert!(w.error("start_failed", &["run", "true"]).contains("--kube-user"));
    let script = "touch ~/a b && whoami && grep CapBnd /proc/self/status | tr -dc 1-9a-f";
    assert_eq!(
        w.ok(&["run", "--kube-user", "2345", "--kube-fs-group", "none", script]),
        "user\nad"
    );
    w.use_image("user");
    assert_eq!(w.sh(script), "app\nad");
    w.ok(&["stop"]);
    assert_eq!(w.sh("ls ~/a b; package"), "/root/a\nb\npackage");
    w.ok(&["rm", "--purge"]);
    w.unset("SANDBOX_KUBE_NAMESPACE");
    w.engine(&["delete", "namespace", namespace, "--wait=false"]).ok();
}

fn a_pod_has_the_given_requests_and_marks_and_waits_for_its_node(w: &World) {
    w.use_image("busybox");
    let label = format!("{}=here", w.namespace);
    let child = w.spawn(&[
        "exec",
        "--kube-node-selector",
        &label,
        "--kube-schedule-timeout",
        "10m",
        "--kube-requests",
        "cpu=20m",
        "--kube-labels",
        "team=a",
        "--kube-annotations",
        "karpenter.sh/do-not-disrupt=true",
        "echo ran",
    ]);
    eventually("it finds no node", || {
        get(w, "pods")["status"].to_string().contains("Unschedulable")
    });
    // Longer than the default wait, as an autoscaler would take.
    std::thread::sleep(std::time::Duration::from_secs(8));
    w.engine(&["label", "node", "kube", &label]).ok();
    assert_eq!(Ran::of(child).ok(), "ran");
    w.ok(&["stop"]);
    w.sh("true");
    let pod = get(w, "pods");
    let (metadata, requests) =
        (&pod["metadata"], &pod["spec"]["containers"][0]["resources"]["requests"]);
    assert_eq!(
        json!([
            metadata["labels"]["team"],
            metadata["annotations"]["karpenter.sh/do-not-disrupt"],
            requests["cpu"],
            requests["memory"]
        ]),
        json!(["a", "true", "20m", "67108864"])
    );
    w.error("invalid_input", &["run", "--kube-annotations", "sandbox/guest=delivered", "true"]);
    w.error("unsupported", &["run", "--platform", "linux/arm64", "true"]);
}

fn a_home_too_large_for_memory_is_reported(w: &World) {
    w.use_image("large");
    let result = w.json(&["run", "--memory", "256m", "ls ~"]);
    assert!(
        result["stdout"] == "" && notice(&result, "image_ignored").contains("`layout`"),
        "{result}"
    );
    assert_eq!(w.sh("ls ~ | wc -l"), "8");
}

fn two_servers_serve_the_same_sandboxes_and_killing_one_loses_nothing(w: &World) {
    let python = lab().join("python/e2b/bin/python");
    skip::unless(python.exists(), "E2B's SDK is not installed");
    let program = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../crates/sandbox-server/tests/programs/two_servers.py"
    );
    w.host(&format!("'{}' '{program}'", python.display())).ok();
}

fn the_servers_manifest_is_accepted(w: &World) {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/serve.yaml");
    let made = w
        .engine(&["-n", "sandboxes", "apply", "--dry-run=server", "-f", manifest, "-o", "json"])
        .json();
    let server = &made["items"][2]["spec"]["template"]["spec"]["containers"][0];
    let flags = server["args"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
    // The keys are read last, and only a pod has them.
    let arguments =
        Vec::from_iter(["serve"].into_iter().chain(flags).chain(["--listen=127.0.0.1:0"]));
    assert!(w.run(&arguments).stderr.contains("cannot read /keys/keys"));
}
