//! What a one-node cluster never does to a client, played by a server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

/// A stopped pod as format 1 marks it.
fn pod(task: &str) -> Value {
    let stamp = json!({
        "name": task, "profile": "default", "task": task, "private": false, "runtime": "kube", "incarnation": "1",
        "choices": {}, "under_entrypoint": false, "unenforced": [], "lasting": [],
    });
    let labels = json!({"sandbox-format": "1", "sandbox-owner": "team", "sandbox-settings": stamp.to_string()});
    let annotations = json!({"sandbox/identity": json!([task, labels]).to_string()});
    json!({"metadata": {"name": task, "uid": task, "annotations": annotations}, "status": {"phase": "Failed"}})
}

fn failure(code: u16, reason: &str) -> (u16, String) {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason});
    (code, status.to_string())
}

struct Cluster {
    home: tempfile::TempDir,
    /// The head of each request, on one line.
    asked: Receiver<String>,
}

impl Cluster {
    /// `answer` is given each request's head and body, but for the one for the version.
    fn new(
        user: Value,
        mut answer: impl FnMut(&str, Value) -> (u16, String) + Send + 'static,
    ) -> Self {
        let version = json!({
            "major": "1", "minor": "30", "gitVersion": "v1.30.0", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let (note, asked) = channel();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let lines = stream.by_ref().lines().map_while(Result::ok);
                let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let length = lines
                    .iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = serde_json::from_reader(stream.by_ref().take(length.unwrap_or(0)));
                let head = lines.join(" ");
                let (code, body) = if head.starts_with("GET /version") {
                    (200, version.to_string())
                } else {
                    answer(&head, body.unwrap_or_default())
                };
                let _ = note.send(head);
                let head = format!(
                    "Retry-After: 1\r\nConnection: close\r\nContent-Length: {}",
                    body.len()
                );
                let _ = write!(stream.get_mut(), "HTTP/1.1 {code} -\r\n{head}\r\n\r\n{body}");
            }
        });
        let home = tempfile::tempdir().unwrap();
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "team", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": user}],
        });
        std::fs::write(home.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        Self { home, asked }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox"));
        command.args(arguments.split(' ')).current_dir(&self.home).env_clear();
        command.envs([
            ("SANDBOX_RUNTIME", "kube"),
            ("SANDBOX_REAPER", "false"),
            ("KUBECONFIG", "missing:kubeconfig"),
        ]);
        command.env("HOME", self.home.path());
        command
    }
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_listing_goes_through_every_page_and_asks_again_when_the_cluster_is_busy() {
    let page = |task, next| {
        (200, json!({"metadata": {"continue": next}, "items": [pod(task)]}).to_string())
    };
    let mut answers = [page("a", "second"), failure(429, "busy"), page("b", "")].into_iter();
    let cluster = Cluster::new(json!({}), move |_, _| answers.next().unwrap());
    let listed = json_of(&mut cluster.command("ls --json"));
    assert_eq!(json!([listed[0]["task"], listed[1]["task"]]), json!(["a", "b"]), "{listed}");
    let continued: Vec<bool> =
        cluster.asked.try_iter().map(|head| head.contains("continue=second")).collect();
    assert_eq!(continued, [false, false, true, true]);
}

#[test]
fn the_policy_comes_first_a_conflict_is_tried_again_and_a_throttled_pull_is_waited_for() {
    let (mut pod, mut conflicts) = (Value::Null, 2);
    let cluster = Cluster::new(json!({}), move |head, mut body| {
        let waiting = |reason: &str, message: &str| {
            let state = json!({"waiting": {"reason": reason, "message": message}});
            let container = json!({"name": "prepare", "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
            json!({"metadata": pod["metadata"], "status": {"phase": "Pending", "initContainerStatuses": [container]}})
        };
        let answer = match head.split(['?', ' ']).take(2).collect::<Vec<_>>()[..] {
            ["POST", path] if path.ends_with("/pods") && conflicts > 0 => {
                conflicts -= 1;
                return failure(409, "Conflict");
            }
            ["POST", path] => {
                body["metadata"]["uid"] = "1".into();
                if path.ends_with("/pods") {
                    pod = body.clone();
                } else if path.ends_with("/configmaps") {
                    body["metadata"]["name"] = "generated".into();
                }
                body
            }
            ["GET", _] if head.contains("watch=true") => {
                std::thread::sleep(std::time::Duration::from_millis(300));
                let changes = [
                    waiting("ImagePullBackOff", "Back-off"),
                    waiting("ErrImagePull", "no such tag"),
                ];
                return (
                    200,
                    changes
                        .map(|pod| format!("{}\n", json!({"type": "MODIFIED", "object": pod})))
                        .concat(),
                );
            }
            ["GET", path] if path.ends_with("/pods") => {
                json!({"metadata": {"resourceVersion": "1"}, "items": [waiting("ErrImagePull", "pull QPS exceeded")]})
            }
            ["GET", _] => pod.clone(),
            _ => return failure(404, "NotFound"),
        };
        (200, answer.to_string())
    });
    let result = json_of(
        &mut cluster
            .command("run --json --image i --network off --kube-enforces-network-policy true"),
    );
    assert!(result["error"]["message"].as_str().unwrap().ends_with("no such tag"), "{result}");
    let kind = |head: String| {
        Some(head.strip_prefix("POST ")?.split(['?', ' ']).next()?.rsplit('/').next()?.to_owned())
    };
    let created: Vec<String> = cluster.asked.try_iter().filter_map(kind).collect();
    assert_eq!(
        created[..6],
        ["configmaps", "networkpolicies", "pods", "pods", "pods", "networkpolicies"]
    );
}

/// Runs a command on a pod that has long been pending, and that starts once its warning has been read.
/// Gives the error, and whether the client went on to enter the pod.
fn run_despite(reason: &'static str) -> (String, bool) {
    let (mut pod, mut is_warned) = (Value::Null, false);
    let cluster = Cluster::new(json!({}), move |head, mut body| {
        let mut current = pod.clone();
        let state = if is_warned {
            json!({"running": {}})
        } else {
            json!({"waiting": {"reason": "ContainerCreating"}})
        };
        let container = json!({"name": pod["spec"]["containers"][0]["name"], "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
        current["status"] = json!({"phase": "Pending", "containerStatuses": [container]});
        let answer = match head.split(['?', ' ']).take(2).collect::<Vec<_>>()[..] {
            ["POST", path] => {
                body["metadata"]["uid"] = "1".into();
                if path.ends_with("/pods") {
                    body["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z".into();
                    pod = body.clone();
                } else if path.ends_with("/configmaps") {
                    body["metadata"]["name"] = "generated".into();
                }
                body
            }
            ["GET", path] if path.ends_with("/events") => {
                is_warned = true;
                let warning = json!({"metadata": {}, "involvedObject": {}, "type": "Warning", "reason": reason, "message": reason, "count": 9});
                json!({"metadata": {}, "items": [warning]})
            }
            ["GET", path] if path.ends_with("/exec") => return failure(403, "Forbidden"),
            ["GET", _] if head.contains("watch=true") => {
                std::thread::sleep(std::time::Duration::from_millis(100));
                json!({"type": "MODIFIED", "object": current})
            }
            ["GET", path] if path.ends_with("/pods") => {
                json!({"metadata": {"resourceVersion": "1"}, "items": [current]})
            }
            ["GET", _] => current,
            _ => return failure(404, "NotFound"),
        };
        (200, format!("{answer}\n"))
    });
    let result = json_of(
        &mut cluster
            .command("run --json --image i --network off --kube-enforces-network-policy true"),
    );
    let is_entered = cluster.asked.try_iter().any(|head| head.contains("/exec?"));
    (result["error"]["message"].as_str().unwrap().into(), is_entered)
}

#[test]
fn a_pod_is_waited_for_though_its_node_repeats_a_harmless_warning() {
    let (error, is_entered) = run_despite("MissingClusterDNS");
    assert!(is_entered && !error.contains("cannot start"), "{error}");
}

#[test]
fn a_mount_that_keeps_failing_ends_the_wait() {
    assert_eq!(run_despite("FailedMount"), ("the pod cannot start: FailedMount".into(), false));
}

#[test]
fn a_login_plug_in_gets_none_of_our_input_and_is_run_again_when_its_token_ends() {
    let status = r#"{\"token\": \"t$$\", \"expirationTimestamp\": \"2000-01-01T00:00:00Z\"}"#;
    let script = format!(
        r#"[ -t 0 ] || [ -f /dev/stdin ] && /bin/cat >>taken; echo "{{\"status\": {status}}}""#
    );
    let plug_in = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "/bin/sh", "args": ["-c", script]});
    let cluster = Cluster::new(json!({"exec": plug_in}), |_, _| {
        (200, json!({"metadata": {}, "items": []}).to_string())
    });
    let input = std::fs::File::open(cluster.home.path().join("kubeconfig")).unwrap();
    assert_eq!(json_of(cluster.command("ls --json").stdin(input)), json!([]));
    assert!(!cluster.home.path().join("taken").exists());
    let token =
        |head: String| head.split("Bearer ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    let tokens: Vec<String> = cluster.asked.try_iter().map(token).collect();
    assert_ne!(tokens[0], tokens[1]);
}

#[test]
fn in_a_pod_a_broken_kubeconfig_is_an_error_that_quotes_none_of_it() {
    let cluster = Cluster::new(json!({}), |_, _| failure(500, "unused"));
    std::fs::write(cluster.home.path().join("kubeconfig"), "users: [{token: hunter2\n").unwrap();
    let in_a_pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")];
    let message =
        json_of(cluster.command("ls --json").envs(in_a_pod))["error"]["message"].to_string();
    assert!(message.contains("kubeconfig: ") && !message.contains("hunter2"), "{message}");
}
