//! CPUs and GPUs: what a user asks for, and whether the guest, the image and the engine fit each other.
//!
//! `gpus` is passed to Docker as `--gpus`, to Podman as `nvidia.com/gpu` devices, and to a cluster as a limit of that
//! name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Notice, NoticeKind, Result};

/// A kind of CPU, by the name that images and clusters give it.
#[derive(Debug, Clone, PartialEq)]
pub struct Cpu(String);

impl Cpu {
    /// Reads a CPU's name, also as `uname` gives it. `None` if it is empty.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "" => return None,
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "i386" | "i686" => "386",
            "armv6l" | "armv7l" => "arm",
            "loongarch64" => "loong64",
            other => other,
        };
        Some(Self(name.into()))
    }

    /// The CPU that an ELF program is for.
    pub fn of_program(program: &[u8]) -> Option<Self> {
        Self::named(match program.strip_prefix(b"\x7fELF")?.get(14..16)? {
            [3, 0] => "386",
            [21, 0] => "ppc64le",
            [0, 22] => "s390x",
            [40, 0] => "arm",
            [62, 0] => "amd64",
            [183, 0] => "arm64",
            [243, 0] => "riscv64",
            _ => "",
        })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An image's platform, such as `linux/arm64` or `linux/arm/v7`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Platform(String);

impl Platform {
    pub fn cpu(&self) -> Option<Cpu> {
        Cpu::named(self.0.split('/').nth(1)?)
    }

    /// Whether an image that the engine has under the wanted name is for another platform.
    pub fn excludes(&self, image: Option<&Cpu>) -> bool {
        image.is_some() && image != self.cpu().as_ref()
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const CPUS: [&str; 8] =
            ["386", "amd64", "arm", "arm64", "loong64", "ppc64le", "riscv64", "s390x"];
        let lower = text.trim().to_ascii_lowercase();
        let rest = lower.strip_prefix("linux/").unwrap_or(&lower);
        let (cpu, variant) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_variant = variant.is_empty()
            || variant.strip_prefix("/v").is_some_and(|number| number.parse::<u8>().is_ok());
        match Cpu::named(cpu) {
            Some(cpu) if is_variant && CPUS.contains(&cpu.0.as_str()) => {
                Ok(Self(format!("linux/{cpu}{variant}")))
            }
            _ => Err(Error::invalid(
                format!("{text:?} is not a platform of Linux"),
                "write one such as linux/amd64 or linux/arm64",
            )),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The CPUs that must fit each other. Each is `None` where it is not known.
pub struct CpuCheck<'a> {
    pub guest: Option<&'a Cpu>,
    pub engine: Option<&'a Cpu>,
    pub image: Option<&'a Cpu>,
    pub platform: Option<&'a Platform>,
}

impl CpuCheck<'_> {
    /// Refuses a guest that runs neither on the engine's CPU nor under the image's emulator. The notice is for such an emulator.
    pub fn check(&self) -> Result<Option<Notice>> {
        let requested = self.platform.and_then(Platform::cpu);
        let image = requested.as_ref().or(self.image);
        if let Some(guest) = self.guest
            && let Some(needed) = self.engine.or(requested.as_ref())
            && guest != needed
            && Some(guest) != image
        {
            return Err(Error::unsupported(
                format!(
                    "the sandbox would run on an {needed} CPU, but its guest is built for {guest}"
                ),
                format!(
                    "build a guest for {needed} as docs/runtimes.md says and name it with {{set guest_path}}, or use {{set platform=linux/{guest}}}"
                ),
            ));
        }
        Ok(match (self.engine, image) {
            (Some(engine), Some(image)) if engine != image && requested.is_none() => {
                let message = format!(
                    "the image is for an {image} CPU and the engine has an {engine} one, so its programs run only if the engine emulates that"
                );
                let hint = "`platform` chooses among an image's variants";
                Some(Notice::new(NoticeKind::Fallback, message).with_hint(hint))
            }
            _ => None,
        })
    }
}

/// The value of the setting `gpus`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gpus {
    All,
    Count(u16),
    /// By index or UUID.
    Devices(Vec<String>),
}

impl FromStr for Gpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_id = |id: &String| {
            !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-:".contains(c))
        };
        let word = text.trim().trim_matches('"');
        let devices = word
            .strip_prefix("device=")
            .map(|ids| ids.split(',').map(|id| id.trim().to_owned()).collect::<Vec<_>>());
        match (word.parse(), devices) {
            _ if word.eq_ignore_ascii_case("all") => Ok(Self::All),
            (Ok(count), _) => Ok(Self::Count(count)),
            (_, Some(ids)) if ids.iter().all(is_id) => Ok(Self::Devices(ids)),
            _ => Err(Error::invalid(
                format!("{text:?} names no GPUs"),
                "write all, a number, or device=0,1",
            )),
        }
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Count(count) => write!(f, "{count}"),
            Self::Devices(ids) => write!(f, "device={}", ids.join(",")),
        }
    }
}
