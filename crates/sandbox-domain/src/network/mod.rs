//! Which hosts a sandbox with its network off may reach through the gate, and with which secrets.
//! [`policy`] decides each connection, and [`stored_rules`] how a task's rules are stored and changed.
//!
//! On `native`, an allowed name has an address in `198.18.0.0/15`, behind an interface of its own. Elsewhere, and on a
//! kernel with no veth driver, it has a loopback address, and shares its ports with the sandbox's servers that bind
//! `0.0.0.0` or `[::]`. If such a server has an allowed port first, the lookup fails with a notice. A rule such as
//! `example.com:443` leaves port 80 to it. After a lookup, the server gets "address in use", and port 80 is free again
//! once the client has ended, or after 75 s at most. On a port that the rule does not allow, the server also answers
//! for that name.
//!
//! A sandbox can have 4,096 looked-up names at a time, and fewer under a low `ulimit -n`.

pub mod addresses;
pub mod approvals;
pub mod gate_config;
pub mod hostnames;
pub mod log;
pub mod placeholders;
pub mod policy;
pub mod refusal_notice;
pub mod refusals;
pub mod removal;
pub mod request_rules;
pub mod requested_rules;
pub mod rule_set;
pub mod rules;
pub mod secret_commands;
pub mod stored_rules;

/// The name server of a sandbox with its network off. The guest answers there.
pub const RESOLVER: &str = "127.0.0.1";

/// Stores a type as the text that a user would write.
macro_rules! stored_as_text {
    ($($kind:ty),+) => {$(
        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}
stored_as_text!(
    hostnames::HostName,
    hostnames::Pattern,
    rules::Rule,
    rules::SecretUse,
    request_rules::RequestRule,
    secret_commands::SecretCommand,
    addresses::Subnet
);
