use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use sandbox_domain::network::gate_config::ProxySettings;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::placeholders::{mark, placeholder};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::request_rules::{GIT_FETCH_CONTENT_TYPE, HttpRequest, RequestRule};
use sandbox_domain::network::secret_commands::{LastRun, next_run};

const METHODS: &[&str] = &["GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE"];
const AMBIGUOUS: &[&str] = &[
    "..",
    ".",
    "%2e%2E",
    ".%2e",
    "a%2Fb",
    "a%5cb",
    "a\\b",
    "",
    "..;",
    "a;b",
    "%252e",
    "%",
    "%zz",
    "%00",
    "%c0%ae",
    "..%20",
    "%ef%bc%8f",
];

fn host() -> HostName {
    "git.test".parse().unwrap()
}

fn passes(rules: &[String], request: &HttpRequest<'_>) -> bool {
    let allow_requests = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Policy { allow_requests, ..Policy::default() }.decide_request(&host(), request).is_ok()
}

fn request<'a>(method: &'a str, path: &'a str) -> HttpRequest<'a> {
    HttpRequest { method, path, ..HttpRequest::default() }
}

/// What the manual says of a rule's path.
fn covers(pattern: &[&str], path: &[&str]) -> bool {
    match (pattern, path) {
        ([], path) => path.is_empty(),
        (["**", rest @ ..], path) => (0..=path.len()).any(|skipped| covers(rest, &path[skipped..])),
        ([wanted, rest @ ..], [segment, more @ ..]) => {
            (*wanted == "*" || wanted == segment) && covers(rest, more)
        }
        (_, []) => false,
    }
}

fn pattern() -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(&["a", "b", "ab", "*", "**"][..]), 0..5)
}

fn segments() -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(&["a", "b", "ab"][..]), 0..5)
}

fn rule() -> impl Strategy<Value = String> {
    let methods = vec(select(&["READ", "GET", "POST", "PUT"][..]), 1..3);
    (methods, pattern())
        .prop_map(|(methods, path)| format!("{} git.test/{}", methods.join("|"), path.join("/")))
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_plain_path_passes_exactly_if_the_rule_is_written_to_allow_it(pattern in pattern(), path in segments(), escapes: bool) {
        let text = format!("/{}", path.join("/"));
        let text = if escapes { text.replace('a', "%61") } else { text };
        prop_assert_eq!(passes(&[format!("PUT git.test/{}", pattern.join("/"))], &request("PUT", &text)), covers(&pattern, &path));
    }

    #[test]
    fn a_path_with_two_readings_passes_only_a_rule_for_the_whole_host(
        pattern in pattern(), before in segments(), odd in select(AMBIGUOUS), after in segments()
    ) {
        let path = format!("/{}/a", [before, vec![odd], after].concat().join("/"));
        let is_whole = !pattern.is_empty() && pattern.iter().all(|segment| *segment == "**");
        prop_assert_eq!(passes(&[format!("GET git.test/{}", pattern.join("/"))], &request("GET", &path)), is_whole);
    }

    #[test]
    fn read_passes_nothing_that_writes(
        method in select(METHODS), other in proptest::option::of(select(METHODS)), is_upgrade: bool,
        last in select(&["a", "git-upload-pack", "git-receive-pack"][..]),
        query in select(&["", "a=b", "service=git-receive-pack", "_method=delete"][..]),
        content_type in select(&["", "application/json", GIT_FETCH_CONTENT_TYPE][..]),
    ) {
        let (path, other_methods) = (format!("/repo/{last}"), Vec::from_iter(other.map(String::from)));
        let request = HttpRequest { query, content_type, other_methods, is_upgrade, ..request(method, &path) };
        let reads = |method| match method {
            "GET" | "HEAD" | "OPTIONS" => !is_upgrade && ["", "a=b"].contains(&query),
            method => (method, last, query, content_type) == ("POST", "git-upload-pack", "", GIT_FETCH_CONTENT_TYPE),
        };
        prop_assert_eq!(passes(&["READ git.test".into()], &request), reads(method) && other.is_none_or(reads));
    }

    #[test]
    fn one_more_rule_for_a_narrowed_host_takes_nothing_away(rules in vec(rule(), 1..4), more in rule(), method in select(METHODS), path in segments()) {
        let path = format!("/{}", path.join("/"));
        let (request, all) = (request(method, &path), [rules.clone(), vec![more.clone()]].concat());
        prop_assert_eq!(passes(&all, &request), passes(&rules, &request) || passes(&[more], &request));
    }

    #[test]
    fn a_rule_is_refused_or_stored_in_a_form_that_means_the_same(text in "(READ|get|\\*|x)(\\|PUT)? (\\*\\.)?a\\.test(/(a|\\*|\\*\\*|%2[0A5f]|é|\\.|\\?){0,3}){0,4}") {
        if let Ok(rule) = text.parse::<RequestRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }

    #[test]
    fn a_placeholder_keeps_the_length_and_the_separators(value in "eyJ[a-z]{9}\\.[A-Z]{3}([A-Z]{4}){0,9}\\.[a-z]{13,40}|[a-z0-9]{0,20}:[a-z]{12,30}") {
        let fake = placeholder("seed", "TOKEN", &value);
        let shape = |text: &str| text.replace(|c: char| !".:".contains(c), "x");
        prop_assert_eq!(shape(&fake), shape(&value));
        prop_assert!(fake.contains(&mark("seed", "TOKEN")) && !fake.contains(&value[value.len() - 12..]));
    }
}

#[test]
fn a_narrowed_host_has_no_port_on_which_requests_cannot_be_read() {
    let allow = ["git.test", "git.test:22"].map(|rule| rule.parse().unwrap()).into();
    let policy = Policy {
        allow,
        allow_requests: ["READ git.test".parse().unwrap()].into(),
        ..Policy::default()
    };
    assert_eq!([22, 80, 443].map(|port| policy.decide(&host(), port).is_ok()), [false, true, true]);
    assert!(policy.ports(&host()).is_ok());
    assert!(policy.decide_request(&"other.test".parse().unwrap(), &request("DELETE", "/")).is_ok());
}

#[test]
fn a_command_runs_again_after_five_minutes_or_a_rejection() {
    let [succeeded, failed] = [false, true].map(|has_failed| Some(LastRun { at: 0, has_failed }));
    assert_eq!(next_run(None, false, 0), Some(0));
    assert_eq!([299_999, 300_000].map(|now| next_run(succeeded, false, now)), [None, Some(0)]);
    assert_eq!([400, 2000].map(|now| next_run(succeeded, true, now)), [Some(600), Some(0)]);
    assert_eq!([4999, 5000].map(|now| next_run(failed, true, now)), [None, Some(0)]);
}

#[test]
fn no_proxy_takes_wildcards_and_spaces() {
    let settings =
        ProxySettings { no_proxy: "*.corp, a.test b.test,*".into(), ..Default::default() };
    assert_eq!(settings.exceptions(), ".corp,a.test,b.test,*");
}
