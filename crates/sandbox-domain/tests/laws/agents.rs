use proptest::collection::vec;
use proptest::prelude::*;
use sandbox_domain::agent::entry::Agents;
use sandbox_domain::agent::rewrite::Rewrite;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::{AgentRules, RequestedRules};
use sandbox_domain::network::stored_rules::{RulesVerdict, StoredRules, judge_call};
use serde_json::json;

fn start(stored: StoredRules, url: Option<&str>) -> (StoredRules, RequestedRules) {
    let entry =
        json!({ "a": { "command": ["a"], "secrets": ["KEY@provider.test"], "base_url": "URL" } });
    let mut agents = Agents::default();
    agents.read(&entry.into()).unwrap();
    let values = [("KEY", "the key")].into_iter().chain(url.map(|url| ("URL", url)));
    let values =
        values.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let own = agents.get("a").unwrap().access(&values, &stored.apart_from("a")).unwrap().rules;
    let of_agent = AgentRules { agent: "a".into(), own, given: Policy::default() };
    let requested = RequestedRules { of_agent: Some(of_agent.into()), ..RequestedRules::default() };
    (stored.for_call(&requested, false), requested)
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_key_goes_to_the_last_starts_host_alone(urls in vec(proptest::option::of("https?://[ab]\\.test(:8080)?(/v1)?"), 1..5)) {
        let mut stored = StoredRules::default();
        stored.current.allow.insert("users.test".parse().unwrap());
        for url in &urls {
            let (after, requested) = start(stored, url.as_deref());
            prop_assert_eq!(judge_call(Some(&after), &requested, false), RulesVerdict::Keep);
            prop_assert_eq!(&start(after.clone(), url.as_deref()).0, &after);
            stored = after;
            for host in ["provider.test", "a.test", "b.test", "users.test"] {
                let is_named = url.as_deref().map_or(host == "provider.test", |url| url.contains(host));
                let name = host.parse().unwrap();
                prop_assert_eq!(stored.current.secrets_for(&name, 443).count(), usize::from(is_named));
                prop_assert_eq!(stored.current.ports(&name).is_ok(), is_named || host == "users.test");
            }
        }
    }
}

#[test]
fn preferences_lose_their_credentials_at_any_depth_and_keep_their_form() {
    let mut settings = json!({
        "model": "large", "max_tokens": 5, "env": { "A": "b" },
        "hook": "'/home/u/.a/hooks/x' --token $T /home/u/other",
        "line": "curl -H 'Authorization: Bearer abc' 'a.test/?x=1&api_key=abc' --password \"abc\"",
        "servers": [{
            "apiKey": "k", "url": "https://me:p@ss@a.test/a@b",
            "arguments": ["--key=ghp_0123456789abcdef", "--api-key", "abc", "--token", "-v", "x"],
        }],
    });
    let moved = [("/home/u/.a/hooks".into(), "/root/.a/hooks".into())];
    let found = Rewrite { omit: &["env".into()], moved: &moved }.apply(&mut settings);
    let expected = json!({
        "model": "large", "max_tokens": 5,
        "hook": "'/root/.a/hooks/x' --token $T /home/u/other",
        "line": "curl -H 'Authorization: Bearer hidden' 'a.test/?x=1&api_key=hidden' --password \"hidden\"",
        "servers": [{
            "url": "https://me:hidden@a.test/a@b",
            "arguments": ["--key=hidden", "--api-key", "hidden", "--token", "-v", "x"],
        }],
    });
    assert_eq!(settings, expected);
    assert_eq!(Vec::from_iter(found), ["apiKey", "arguments", "line", "url"]);
}
