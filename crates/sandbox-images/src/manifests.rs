//! From an index or a manifest to one platform's configuration and layers.

use std::io::{self, Read};

use sandbox_domain::runtime::hardware::{Cpu, Platform};
use sandbox_domain::state::identity::sha256_hex;
use serde_json::Value;

use crate::store::digits;

const MAX_DOCUMENT_SIZE: u64 = 8 << 20;
/// How many indexes may lead to each other.
const MAX_INDEX_DEPTH: usize = 4;

/// A registry or an archive.
pub trait ImageSource: Sync {
    /// Opens a blob by its digest, or by its path in an archive.
    fn blob(&self, key: &str) -> io::Result<Box<dyn Read + '_>>;

    fn manifest(&self, digest: &str) -> io::Result<Vec<u8>> {
        document(self.blob(digest)?)
    }
}

/// All that an image is made of.
pub struct ImageParts {
    pub config: Vec<u8>,
    /// Each one's key in the source, and its size there. The lowest comes first.
    pub layers: Vec<(String, u64)>,
}

impl ImageParts {
    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        let layer = |layer: &(String, u64)| size_of_val(layer) + layer.0.len();
        self.config.len() + self.layers.iter().map(layer).sum::<usize>()
    }
}

/// Reads a JSON document's bytes, up to a limit.
pub fn document(bytes: impl Read) -> io::Result<Vec<u8>> {
    let mut document = Vec::new();
    if bytes.take(MAX_DOCUMENT_SIZE + 1).read_to_end(&mut document)? as u64 > MAX_DOCUMENT_SIZE {
        return Err(io::Error::other(
            "a manifest, configuration or token is over the limit of 8 MiB",
        ));
    }
    Ok(document)
}

/// Gives `document` back if it has this digest.
pub fn checked(document: Vec<u8>, digest: &str) -> io::Result<Vec<u8>> {
    if digits(digest) != Some(&sha256_hex(&document)) {
        return Err(io::Error::other(format!(
            "the content of {digest} is not what its digest says"
        )));
    }
    Ok(document)
}

fn digest_of(descriptor: &Value) -> io::Result<&str> {
    descriptor["digest"]
        .as_str()
        .filter(|digest| digits(digest).is_some())
        .ok_or(io::Error::other("a manifest names something by no SHA-256 digest"))
}

/// Follows `top`, an index or a manifest, to the image for `platform`, or with none for this machine.
pub fn resolve(
    source: &dyn ImageSource,
    mut top: Value,
    platform: Option<&Platform>,
) -> io::Result<ImageParts> {
    for _ in 0..MAX_INDEX_DEPTH {
        let Some(entries) = top["manifests"].as_array() else { break };
        let digest = digest_of(choose(entries, platform)?)?;
        top = serde_json::from_slice(&checked(source.manifest(digest)?, digest)?)?;
    }
    let layers =
        top["layers"].as_array().ok_or(io::Error::other("its manifest is not that of an image"))?;
    let layers = layers.iter().map(|layer| {
        let size = layer["size"].as_u64().ok_or(io::Error::other("a layer has no size"))?;
        Ok((digest_of(layer)?.to_owned(), size))
    });
    let config = digest_of(&top["config"])?;
    Ok(ImageParts {
        layers: layers.collect::<io::Result<_>>()?,
        config: checked(document(source.blob(config)?)?, config)?,
    })
}

/// Picks an index's entry. One that names no platform fits any, and the plainest variant wins unless one is asked for.
fn choose<'a>(entries: &'a [Value], platform: Option<&Platform>) -> io::Result<&'a Value> {
    let cpu = platform.map_or(Cpu::named(std::env::consts::ARCH), Platform::cpu);
    let asked = platform.map(ToString::to_string).unwrap_or_default();
    let variant = asked.split('/').nth(2);
    let word = |entry: &'a Value, key: &str| entry["platform"][key].as_str();
    let fits = |entry: &&'a Value| {
        let is_ours = word(entry, "os") == Some("linux")
            && word(entry, "architecture").and_then(Cpu::named) == cpu;
        let has_variant =
            variant.is_none() || word(entry, "variant").is_none_or(|own| Some(own) == variant);
        entry["platform"].is_null() || (is_ours && has_variant)
    };
    entries
        .iter()
        .filter(fits)
        .min_by_key(|entry| {
            let own = word(entry, "variant");
            (entry["platform"].is_null(), own != variant, own)
        })
        .ok_or_else(|| {
            let offered: Vec<_> = entries
                .iter()
                .take(20)
                .filter_map(|entry| {
                    let parts = [
                        Some(word(entry, "os")?),
                        word(entry, "architecture"),
                        word(entry, "variant"),
                    ];
                    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("/"))
                })
                .collect();
            let wanted = platform
                .map_or(format!("this machine's {}", std::env::consts::ARCH), ToString::to_string);
            io::Error::other(format!(
                "it has no variant for {wanted}, but only {}",
                offered.join(", ")
            ))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_asked_platform_is_chosen_and_never_an_attestation_or_another_system() {
        let entry = |os, cpu, variant: Option<&str>| json!({"platform": {"os": os, "architecture": cpu, "variant": variant}});
        let entries = [
            entry("unknown", "unknown", None),
            entry("windows", "amd64", None),
            entry("linux", "amd64", Some("v3")),
            entry("linux", "amd64", None),
            entry("linux", "arm", Some("v6")),
            entry("linux", "arm", Some("v7")),
        ];
        let chosen = |platform: &str| choose(&entries, Some(&platform.parse().unwrap()));
        assert_eq!(
            ["amd64", "linux/amd64/v3", "linux/arm/v7"].map(|platform| chosen(platform).unwrap()),
            [&entries[3], &entries[2], &entries[5]]
        );
        assert!(
            chosen("riscv64")
                .unwrap_err()
                .to_string()
                .contains("only unknown/unknown, windows/amd64")
        );
    }
}
