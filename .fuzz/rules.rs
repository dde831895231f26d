//! A name, a rule or a secret's hosts, if accepted, are stored in a form that means the same.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use sandbox_domain::network::addresses::Subnet;
use sandbox_domain::network::hostnames::{HostName, Pattern};
use sandbox_domain::network::rules::{Rule, SecretUse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    check::<HostName>(text);
    check::<Pattern>(text);
    check::<Rule>(text);
    check::<SecretUse>(text);
    check::<Subnet>(text);
    if let Ok(name) = text.parse::<HostName>() {
        assert!(name.as_str().parse::<std::net::IpAddr>().is_err());
    }
    sandbox_domain::network::log::read(text.as_bytes());
});

fn check<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}
