//! The server's own settings, as the most that a client gets.

use super::egress::{Egress, narrow};
use super::launch::{Launch, Size};
use crate::network::hostnames::excerpt;
use crate::network::policy::Policy;
use crate::network::requested_rules::RequestedRules;
use crate::network::rules::Rule;
use crate::settings::units::{ByteSize, Cpus, MIB, TimeSpan};
use crate::settings::{Choices, Effective, Entrypoint, ImageName, LayoutKind, Network, Privileges};
use crate::{Error, ErrorKind, Result};

/// The images that clients may name unless the operator says otherwise: those with no registry in their names.
const DEFAULT_IMAGES: &str = "docker.io/*";
/// How the names of snapshots and builds start, after a `localhost/` that an engine can do without. They hold others' files.
const OWN_IMAGES: [&str; 2] = ["sandbox-snapshots-", "sandbox-build:"];
const MIN_MEMORY_MIB: u32 = 16;

pub struct Ceiling {
    pub choices: Choices,
    pub rules: RequestedRules,
    /// Patterns of the images that clients may name, in which `*` is any text.
    pub images: Vec<String>,
    /// Whether the gate's connections go through a proxy of the host's.
    pub has_proxy: bool,
}

impl Ceiling {
    pub fn settings(&self) -> Effective {
        self.choices.given.clone().filled()
    }

    /// The settings of a sandbox that starts as `launch` says.
    pub fn choices_for(&self, launch: &Launch, egress: &Egress) -> Result<Choices> {
        self.check_size(launch.size)?;
        let mut choices = self.choices.clone();
        let Choices { given, implied, .. } = &mut choices;
        if let Some(image) = &launch.image {
            self.check_image(image)?;
            (given.image, given.dockerfile) = (Some(ImageName(image.clone())), None);
        }
        // Like the default ones, a limit that only a client wants is no reason to refuse a machine that cannot enforce it.
        if let Some(cpus) = launch.size.cpus
            && given.cpus.replace(Cpus(cpus.saturating_mul(1000))).is_none()
        {
            implied.insert("cpus".into());
        }
        if let Some(mib) = launch.size.memory_mib
            && given.memory.replace(ByteSize(u64::from(mib) * MIB)).is_none()
        {
            implied.insert("memory".into());
        }
        if given.image.is_some() {
            given.layout.get_or_insert(LayoutKind::Image);
            given.persistent.get_or_insert(false);
            if given.privileges.is_none() {
                given.privileges = Some(Privileges::Docker);
                implied.insert("privileges".into());
            }
            if given.entrypoint.is_none() {
                given.entrypoint = Some(Entrypoint::Replace);
                implied.insert("entrypoint".into());
            }
        }
        given.idle_timeout = Some(TimeSpan(0));
        given.network =
            Some(if self.is_open(egress)? { self.settings().network } else { Network::Off });
        implied.remove("network");
        Ok(choices)
    }

    /// Whether a sandbox with these wishes has the network itself, and no gate.
    pub fn is_open(&self, egress: &Egress) -> Result<bool> {
        Ok(egress.only()?.is_none() && self.settings().network != Network::Off)
    }

    /// The rules of a sandbox that has no network of its own.
    pub fn policy_for(&self, egress: &Egress) -> Result<Policy> {
        let mut server = self.rules.over(&Policy::default());
        let is_unbounded = self.settings().network != Network::Off;
        if is_unbounded {
            server.allow.insert(Rule::Public);
        }
        match egress.only()? {
            Some(hosts) => narrow(&server, &hosts, self.has_proxy && !is_unbounded),
            // These narrow nothing, but the client counts on reaching them.
            None => narrow(&server, &egress.named(), false).map(|_| server),
        }
    }

    /// The rules with which a new sandbox is opened.
    pub fn rules_for(&self, egress: &Egress) -> Result<RequestedRules> {
        let policy = self.policy_for(egress)?;
        if egress.only()?.is_none() {
            return Ok(self.rules.clone());
        }
        if !policy.allows_anything() {
            return Ok(RequestedRules::default());
        }
        Ok(RequestedRules {
            allow: Some(policy.allow),
            deny: Some(policy.deny),
            allow_private: Some(policy.allow_private),
            secrets: Some(policy.secrets),
            allow_requests: Some(policy.allow_requests),
            secret_commands: Some(policy.secret_commands),
            ..RequestedRules::default()
        })
    }

    pub fn check_size(&self, size: Size) -> Result<()> {
        let Effective { cpus, memory, .. } = self.settings();
        let refusal = |message: String| Err(Error::invalid(message, "ask for another size"));
        match size {
            Size { cpus: Some(0), .. } => refusal("a sandbox needs at least one CPU".into()),
            Size { cpus: Some(count), .. } if cpus.0 != 0 && count > cpus.0 / 1000 => {
                refusal(format!("{count} CPUs are over the server's limit of {cpus}"))
            }
            Size { memory_mib: Some(..MIN_MEMORY_MIB), .. } => {
                refusal(format!("a sandbox needs at least {MIN_MEMORY_MIB} MB of memory"))
            }
            Size { memory_mib: Some(mib), .. }
                if memory.0 != 0 && u64::from(mib) * MIB > memory.0 =>
            {
                refusal(format!("{mib} MB of memory are over the server's limit of {memory}"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a path, an archive, an id, another client's snapshot, and an image that no pattern allows.
    pub fn check_image(&self, name: &str) -> Result<()> {
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (tagged, digest) = name.split_once("@sha256:").unwrap_or((name, ""));
        if self.choices.given.image == Some(ImageName(name.into())) {
            return Ok(());
        }
        if ImageName::archive_in(name).is_some()
            || !ImageName::is_a_tag(tagged)
            || is_hex(tagged)
            || !is_hex(digest)
        {
            let message = format!("{} is not the name of an image in a registry", excerpt(name));
            return Err(Error::invalid(message, "write one such as python:3.12"));
        }
        let has_registry = name
            .split_once('/')
            .is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
        let in_full = if has_registry { name.into() } else { format!("docker.io/{name}") };
        let allows = |pattern: &str| matches(pattern, name) || matches(pattern, &in_full);
        let is_allowed = if self.images.is_empty() {
            allows(DEFAULT_IMAGES)
        } else {
            self.images.iter().any(|it| allows(it))
        };
        let is_ours =
            OWN_IMAGES.iter().any(|own| name.trim_start_matches("localhost/").starts_with(own));
        if !is_allowed || is_ours {
            let message = format!("the server does not allow the image {name}");
            let hint = "its operator can name it with --allow-image";
            return Err(Error::new(ErrorKind::PermissionDenied, message, hint));
        }
        Ok(())
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|name| {
        (0..=name.len()).any(|at| name.get(at..).is_some_and(|end| matches(rest, end)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ceiling(images: &[&str]) -> Ceiling {
        let images = images.iter().map(|it| (*it).into()).collect();
        Ceiling {
            choices: Choices::default(),
            rules: RequestedRules::default(),
            images,
            has_proxy: false,
        }
    }

    #[test]
    fn no_pattern_lets_a_client_name_a_path_an_id_or_anothers_snapshot() {
        for name in [
            "/etc",
            "./a.tar",
            "oci:a/b",
            "oci-archive:a",
            "docker-archive:a.tar",
            "ab12",
            "sha256:ab12",
            "-v",
            "a b",
            "",
            "localhost/sandbox-snapshots-1:2",
            "sandbox-snapshots-1:2",
            "localhost/sandbox-build:1",
            "a@sha256:../x",
        ] {
            assert!(ceiling(&["*"]).check_image(name).is_err(), "{name}");
        }
    }

    #[test]
    fn by_default_only_images_with_no_other_registry_are_allowed() {
        let names = ["python:3.12", "docker.io/team/app", "registry.test/app", "10.0.0.1:5000/app"];
        assert_eq!(
            names.map(|name| ceiling(&[]).check_image(name).is_ok()),
            [true, true, false, false]
        );
        let ceiling = ceiling(&["registry.test/*", "python:*"]);
        assert_eq!(names.map(|name| ceiling.check_image(name).is_ok()), [true, false, true, false]);
    }

    #[test]
    fn a_client_can_lower_a_limit_and_never_raise_or_lift_one() {
        let mut ceiling = ceiling(&[]);
        ceiling.choices.given.cpus = Some(Cpus(2000));
        let fits = |cpus, memory_mib| ceiling.check_size(Size { cpus, memory_mib }).is_ok();
        assert!(fits(Some(2), Some(5120)));
        assert!(
            !fits(Some(3), None)
                && !fits(Some(0), None)
                && !fits(None, Some(5121))
                && !fits(None, Some(0))
        );
    }
}
