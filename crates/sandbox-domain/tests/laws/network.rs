use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use sandbox_domain::network::addresses::is_public;
use sandbox_domain::network::hostnames::{HostName, Pattern};
use sandbox_domain::network::log::{Connection, fewest_rules};
use sandbox_domain::network::placeholders::placeholder;
use sandbox_domain::network::policy::{Policy, Route};
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::rules::{Rule, SecretUse};
use sandbox_domain::network::stored_rules::StoredRules;

/// Few and alike, so that rules and names often meet or nearly do.
const NAME: &str = "((a|b|ab)\\.){1,3}test";
const PORTS: &[u16] = &[22, 80, 443, 5432];

fn name() -> impl Strategy<Value = HostName> {
    NAME.prop_map(|name| name.parse().unwrap())
}

fn pattern() -> impl Strategy<Value = Pattern> {
    ("(\\*\\.)?", NAME).prop_map(|(star, name)| format!("{star}{name}").parse().unwrap())
}

fn rule() -> impl Strategy<Value = Rule> {
    let ending = "|:(443|5432)|:(443|5432)=127\\.0\\.0\\.1:9";
    let named = (pattern(), ending).prop_map(|(pattern, ending)| format!("{pattern}{ending}"));
    prop_oneof![9 => named, 1 => Just("public".to_owned())].prop_map(|rule| rule.parse().unwrap())
}

fn policy() -> impl Strategy<Value = Policy> {
    let secret = pattern().prop_map(|host| format!("TOKEN@{host}").parse::<SecretUse>().unwrap());
    (btree_set(rule(), 0..6), btree_set(pattern(), 0..2), btree_set(secret, 0..2)).prop_map(
        |(allow, deny, secrets)| Policy {
            allow: allow.into_iter().collect(),
            deny: deny.into_iter().collect(),
            secrets,
            ..Policy::default()
        },
    )
}

fn asking_for(policy: &Policy) -> RequestedRules {
    let Policy { allow, deny, secrets, .. } = policy.clone();
    RequestedRules {
        allow: Some(allow),
        deny: Some(deny),
        secrets: Some(secrets),
        ..RequestedRules::default()
    }
}

/// What the manual says of a pattern, by whole labels.
fn covers(pattern: &str, name: &HostName) -> bool {
    let labels: Vec<_> = name.as_str().split('.').collect();
    match pattern.strip_prefix("*.") {
        Some(parent) => (1..labels.len()).any(|from| labels[from..].join(".") == parent),
        None => pattern == name.as_str(),
    }
}

fn is_written_to_allow(rule: &str, name: &HostName, port: u16) -> bool {
    match rule.split('=').next().unwrap().split_once(':') {
        Some((pattern, own)) => covers(pattern, name) && own == port.to_string(),
        None => (rule == "public" || covers(rule, name)) && [80, 443].contains(&port),
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn exactly_what_is_written_and_not_denied_is_allowed(policy in policy(), name in name(), port in select(PORTS)) {
        let by_rule = policy.allow.iter().any(|rule| is_written_to_allow(&rule.to_string(), &name, port));
        let mut hosts = policy.secrets.iter().flat_map(|secret| &secret.hosts);
        let by_secret = port == 443 && hosts.any(|host| covers(&host.to_string(), &name));
        let is_denied = policy.deny.iter().any(|pattern| covers(&pattern.to_string(), &name));
        prop_assert_eq!(policy.decide(&name, port).is_ok(), (by_rule || by_secret) && !is_denied);
        prop_assert_eq!(policy.secrets_for(&name, port).next().is_some(), by_secret);
    }

    #[test]
    fn a_lookup_gives_the_very_ports_that_may_be_connected_to(policy in policy(), name in name()) {
        let open: BTreeSet<u16> = PORTS.iter().copied().filter(|port| policy.decide(&name, *port).is_ok()).collect();
        prop_assert_eq!(policy.ports(&name).ok(), Some(open).filter(|open| !open.is_empty()));
    }

    #[test]
    fn only_a_rule_with_a_target_spares_a_connection_the_check_of_its_address(policy in policy(), name in name(), port in select(PORTS)) {
        if let Ok(permit) = policy.decide(&name, port) {
            prop_assert_eq!(matches!(permit.route, Route::Redirected(_)), permit.rule.contains('='));
        }
    }

    #[test]
    fn case_and_a_last_dot_make_no_other_name(name in name()) {
        prop_assert_eq!(format!("{}.", name.as_str().to_uppercase()).parse::<HostName>().unwrap(), name);
    }

    #[test]
    fn no_name_holds_what_another_parser_could_read_otherwise(name in NAME, at in 0..5usize, odd in "[\\x00-\\x2c/:-@\\[-^`{-\\x7f\u{80}-\u{ffff}]") {
        let text = format!("{}{odd}{}", &name[..at], &name[at..]);
        prop_assert!(text.parse::<HostName>().is_err());
    }

    #[test]
    fn a_rule_is_stored_as_text_that_means_the_same(rule in rule(), text in "[a-c*.:=\\[\\]0-9]{0,14}") {
        for rule in [rule].into_iter().chain(text.parse()) {
            prop_assert_eq!(rule.to_string().parse::<Rule>().unwrap(), rule);
        }
    }

    #[test]
    fn an_address_is_judged_alike_in_each_of_its_forms(bits: u32, first in select(&[8u32, 10, 100, 127, 169, 172, 192, 198][..])) {
        let address = Ipv4Addr::from_bits(first << 24 | bits >> 8);
        let opened = Policy { allow_private: ["10.0.0.0/8".parse().unwrap()].into(), ..Policy::default() };
        let nat64 = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(address.to_bits()));
        for form in [address.to_ipv6_mapped(), nat64] {
            prop_assert_eq!(is_public(form.into()), is_public(address.into()));
            prop_assert_eq!(opened.admits_address(form.into()), first == 10 || is_public(address.into()));
        }
        let is_local = address.is_private() || address.is_loopback() || address.is_link_local();
        prop_assert!(!(is_local && is_public(address.into())));
    }

    #[test]
    fn after_a_change_the_first_settings_still_open_the_task_and_bring_no_rule_back(first in policy(), second in policy()) {
        let before = StoredRules::first(&asking_for(&first), "seed".into()).unwrap();
        let after = before.clone().set(&asking_for(&second)).unwrap();
        prop_assert!(after.revision > before.revision);
        for requested in [RequestedRules::default(), asking_for(&first), asking_for(&second)] {
            prop_assert_eq!(&after.clone().adapted_to(&requested).current, &second);
        }
        prop_assert_eq!(after.satisfies(&RequestedRules { offline: true, ..RequestedRules::default() }), !second.allows_anything());
    }

    #[test]
    fn the_rules_from_a_log_allow_all_that_was_reached_and_no_other_name(policy in policy(), tried in vec((name(), select(PORTS)), 0..8), other in name()) {
        let entry = |(name, port): &(HostName, u16)| {
            let mut entry = Connection::default();
            entry.rule = policy.decide(name, *port).ok().map(|permit| permit.rule);
            (entry.host, entry.port, entry.allowed) = (name.to_string(), Some(*port), entry.rule.is_some());
            entry
        };
        let log: Vec<_> = tried.iter().map(entry).collect();
        let pinned = Policy { allow: fewest_rules(&log).into_iter().collect(), ..Policy::default() };
        prop_assert!(pinned.validate().is_ok());
        for ((name, port), entry) in tried.iter().zip(&log) {
            prop_assert!(!entry.allowed || pinned.decide(name, *port).is_ok());
        }
        let was_reached = log.iter().any(|entry| entry.allowed && entry.host == other.as_str());
        prop_assert_eq!(pinned.ports(&other).is_ok(), was_reached);
    }

    #[test]
    fn a_placeholder_tells_only_a_values_length_and_kind(prefix in "ghp_|sk-ant-|", one in "[A-Z0-9]{20}", other in "[A-Z0-9]{20}") {
        let of = |seed, rest: &str| placeholder(seed, "TOKEN", &format!("{prefix}{rest}"));
        prop_assert_eq!(of("seed", &one), of("seed", &other));
        prop_assert_ne!(of("seed", &one), of("another task's", &one));
        prop_assert!(of("seed", &one).starts_with(&prefix) && of("seed", &one).len() == prefix.len() + 20);
    }
}

#[test]
fn special_addresses_are_not_public_and_their_neighbours_are() {
    let judge = |address: &str| is_public(address.parse::<IpAddr>().unwrap());
    let special = "0.0.0.0 100.64.0.1 100.100.100.200 168.63.129.16 169.254.169.254 172.31.255.255 192.0.0.192 \
        198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::7f00:1 fe80::1 fd00:ec2::254 ff02::1 2001::1 2001:db8::1 \
        2002:7f00:1:: 64:ff9b:1::1";
    assert_eq!(special.split(' ').find(|address| judge(address)), None);
    let public =
        "1.1.1.1 100.128.0.0 172.32.0.0 198.20.0.0 223.255.255.255 2001:200::1 2606:4700::1";
    assert_eq!(public.split(' ').find(|address| !judge(address)), None);
}

#[test]
fn a_bad_rule_is_refused_by_its_own_text() {
    let bad = "* *.com a.*.test *a.test https://a.test a.test:0 a.test:65536 a.test:+1 10.0.0.1 0x7f.1 2130706433 [::1] \
        localhost a..test bücher.test a.test=127.0.0.1:1 a.test:1=127.0.0.1 public.";
    for text in bad.split(' ') {
        let error = text.parse::<Rule>().unwrap_err();
        assert!(error.to_string().contains(text), "{error}");
    }
}

#[test]
fn a_token_in_the_place_of_its_name_is_refused_and_not_repeated() {
    for token in ["ghp_abcdef123456", "hf_AbCdEf0123456789", "sk-ant-0123456789abcdef"] {
        let error = format!("{token}@a.test").parse::<SecretUse>().unwrap_err();
        assert!(!format!("{error:?}").contains(token));
    }
    assert!("hf_token_for_uploads@a.test".parse::<SecretUse>().is_ok());
}
