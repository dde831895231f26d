//! What format 1 stored. A change that fails here would strand users' sandboxes: it needs a new
//! format and a migration, and these samples stay as they are.

use std::path::Path;

use sandbox_domain::mounts::directories::{DURABLE, task_dir};
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_domain::network::{log, placeholders};
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::session::history;
use sandbox_domain::state::identity::{Identity, Labels};
use sandbox_domain::state::record::{ManagedSandbox, Record};
use sandbox_domain::state::task_state::{SessionId, TaskState};
use serde_json::{Value, json};

const RECORD: &str = include_str!("v1/record.json");
const NAME: &str = "sandbox-build_42-90a6b9a1ccbad060d32d";

fn identity() -> Identity {
    Identity {
        namespace: Default::default(),
        owner: Identity::local_owner(Some(1000), Path::new("/home/me/state")),
        profile: Default::default(),
        task: "build 42".parse().unwrap(),
    }
}

#[test]
fn a_task_keeps_its_name_and_its_durable_directories() {
    assert_eq!(identity().name(), NAME);
    assert_eq!(task_dir(Path::new("/s"), NAME), Path::new("/s/tasks").join(NAME));
    assert_eq!(DURABLE, [("home", "/root"), ("workspace", "/workspace")]);
}

#[test]
fn a_record_with_every_setting_is_read_whole() {
    for text in [RECORD, include_str!("v1/record-with-services.json")] {
        let record = Record::decode(text.as_bytes()).unwrap().unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&record.encode()).unwrap(),
            text.parse::<Value>().unwrap()
        );
    }
}

#[test]
fn a_sandbox_is_found_and_recognised_by_its_labels() {
    let settings = RECORD.parse::<Value>().unwrap()["stamp"].to_string();
    let labels = [
        ("sandbox-format", "1"),
        ("sandbox-owner", "9d6dea643702e828f216"),
        ("sandbox-identity", "90a6b9a1ccbad060d32d"),
        ("sandbox-settings", &settings),
    ];
    let labels: Labels = labels.map(|(key, value)| (key.into(), value.into())).into();
    let only = |key: &str| Labels::from([(key.into(), labels[key].clone())]);
    assert_eq!(identity().selector(), only("sandbox-identity"));
    assert_eq!(identity().owner_selector(), only("sandbox-owner"));
    let instance = Instance {
        id: "id".into(),
        name: NAME.into(),
        labels,
        state: State::Running,
        created: None,
        finished: None,
        cause: None,
    };
    let sandbox = ManagedSandbox::recognise(instance, &identity()).unwrap().unwrap();
    assert_eq!(sandbox.metadata, Record::decode(RECORD.as_bytes()).unwrap().unwrap().metadata);
}

#[test]
fn metadata_with_binds_and_defaults_is_read_whole() {
    let mut stored = RECORD.parse::<Value>().unwrap();
    let binds = ["writable", "read_only", "optional", "durable", "git", "guard"].map(|role| {
        json!({"target": "/t", "role": role, "named": "/n", "real": "/r", "kind": "folder", "hidden": false})
    });
    stored["stamp"]["binds"] = json!(binds);
    stored["stamp"]["defaults"] = json!({"pids": 7});
    let record = Record::decode(stored.to_string().as_bytes()).unwrap().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&record.encode()).unwrap(), stored);
}

#[test]
fn a_tasks_state_is_read_whole_and_a_newer_one_is_refused() {
    let stored = include_str!("v1/state.json");
    let mut state = TaskState::decode(stored.as_bytes()).unwrap().unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&state.encode()).unwrap(),
        stored.parse::<Value>().unwrap()
    );
    assert_eq!(state.take_for(&SessionId::new(None, "other")), []);
    assert_eq!(state.take_for(&SessionId::new(Some("app"), "one"))[0].message(), "lost");
    assert!(TaskState::decode(br#"{"format": 2}"#).is_err());
}

#[test]
fn a_tasks_rules_are_read_whole_and_give_the_same_placeholder() {
    let stored = include_str!("v1/network.json");
    let rules = StoredRules::decode(stored.as_bytes()).unwrap().unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&rules.encode()).unwrap(),
        stored.parse::<Value>().unwrap()
    );
    assert_eq!(
        placeholders::placeholder(&rules.seed, "TOKEN", "ghp_0123456789abcdef"),
        "ghp_4vb87oQBfHNH6ZYp"
    );
    assert!(StoredRules::decode(br#"{"format": 3}"#).is_err());
}

#[test]
fn rules_that_came_from_a_file_are_read_whole_and_go_with_their_lines() {
    let stored = include_str!("v1/network-from-file.json");
    let rules = StoredRules::decode(stored.as_bytes()).unwrap().unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&rules.encode()).unwrap(),
        stored.parse::<Value>().unwrap()
    );
    let left = |found, call_uses_it| {
        let in_file = rules.from_file.as_ref().unwrap().still_given(found, call_uses_it);
        rules
            .clone()
            .without_deleted_lines(&in_file)
            .current
            .entries()
            .map(|(_, list)| list)
            .concat()
    };
    assert_eq!(left(None, true), ["mine.test"]);
    assert_eq!(left(Some(Default::default()), false), ["mine.test", "bad.test"]);
    assert_eq!(left(None, false), ["a.test", "mine.test", "bad.test", "T@api.test"]);
}

#[test]
fn a_gates_log_is_read_whole() {
    let stored = include_str!("v1/log-1.jsonl");
    let lines: Vec<Value> = stored.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(json!(log::read(stored.as_bytes())), json!([lines[2], lines[1]]));
}

#[test]
fn a_history_keeps_its_place_and_is_read_whole() {
    let dir = history::task_dir(Path::new("/s"), &identity());
    assert_eq!(dir, Path::new("/s/history/99877716ed3d5df05b89").join(NAME));
    let stored = include_str!("v1/history.jsonl");
    let mut expected: Value = stored.lines().next().unwrap().parse().unwrap();
    (expected["outcome"], expected["exit_code"], expected["duration_ms"]) =
        (json!("exited"), json!(2), json!(7));
    assert_eq!(json!(history::read(stored.as_bytes())), json!([expected]));
}

#[test]
fn what_an_agents_task_stores_is_read_whole() {
    use sandbox_domain::agent::directory::{AgentMemory, Binding};
    use sandbox_domain::network::approvals::Approvals;
    use sandbox_domain::network::stored_rules::StoredRules;
    use sandbox_domain::state::task_state::TaskState;

    type Rewrite = fn(&[u8]) -> Vec<u8>;
    let samples: [(&str, Rewrite); 5] = [
        (include_str!("v2/network.json"), |it| StoredRules::decode(it).unwrap().unwrap().encode()),
        (include_str!("v1/approved.json"), |it| Approvals::decode(it).unwrap().encode()),
        (include_str!("v1/binding.json"), |it| Binding::decode(it).unwrap().unwrap().encode()),
        (include_str!("v1/agent.json"), |it| AgentMemory::decode(it).unwrap().encode()),
        (include_str!("v1/state-with-variables.json"), |it| {
            TaskState::decode(it).unwrap().unwrap().encode()
        }),
    ];
    for (sample, rewrite) in samples {
        let again: Value = serde_json::from_slice(&rewrite(sample.as_bytes())).unwrap();
        assert_eq!(again, sample.parse::<Value>().unwrap());
    }
}
