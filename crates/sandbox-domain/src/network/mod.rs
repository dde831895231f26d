//! Which hosts a sandbox with its network off may reach through the gate, and with which secrets.
//! [`policy`] decides each connection, and [`stored_rules`] how a task's rules are stored and changed.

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
