//! Where to ask for an image, and how, by what Docker's and Podman's own settings say: mirrors, insecure registries and `certs.d`.
//!
//! A registry on the loopback needs no TLS.

use std::fs;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use oci_spec::distribution::Reference;
use sandbox_domain::network::addresses::Subnet;
use sandbox_domain::settings::caller::Caller;
use sandbox_engine::discovery::docker_dir;
use sandbox_fs::unless_absent;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// One place that may have the image.
pub struct Endpoint {
    /// The image, as it is called there.
    pub image: Reference,
    /// The schemes to try, in order.
    pub schemes: &'static [&'static str],
    /// Whether any certificate will do.
    pub is_insecure: bool,
    /// The authorities to trust beside the system's, in PEM.
    pub authorities: Vec<u8>,
    /// A client's certificate and key, in PEM, or nothing.
    pub identity: Vec<u8>,
}

/// Docker's `daemon.json`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Daemon {
    registry_mirrors: Vec<String>,
    insecure_registries: Vec<String>,
}

/// Podman's `registries.conf`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Registries {
    registry: Vec<Location>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Location {
    prefix: Option<String>,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror: Vec<Location>,
}

/// The places to try for `image`: its mirrors, and last its own registry.
pub fn endpoints(caller: &Caller, image: &Reference) -> io::Result<Vec<Endpoint>> {
    let in_config =
        |name: &str| caller.base_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join(name));
    let of_docker: Vec<PathBuf> =
        [docker_dir(caller), in_config("docker"), Some("/etc/docker".into())]
            .into_iter()
            .flatten()
            .collect();
    let of_podman: Vec<PathBuf> =
        in_config("containers").into_iter().chain(["/etc/containers".into()]).collect();
    let mut daemon = Daemon::default();
    for dir in &of_docker {
        let Daemon { registry_mirrors, insecure_registries } =
            read(&dir.join("daemon.json"), |text| Ok(serde_json::from_str(text)?))?;
        daemon.registry_mirrors.extend(registry_mirrors);
        daemon.insecure_registries.extend(insecure_registries);
    }
    let whole = image.whole();
    let mut names = Vec::new();
    for mirror in daemon.registry_mirrors.iter().filter(|_| image.registry() == "docker.io") {
        let host = mirror.rsplit("://").next().unwrap_or(mirror).trim_end_matches('/');
        names.push((whole.replacen("docker.io", host, 1), mirror.starts_with("http://")));
    }
    let locations = podman_locations(caller, &of_podman)?;
    let with_rest = locations.iter().filter_map(|it| {
        Some((it, after_prefix(&whole, it.prefix.as_ref().unwrap_or(&it.location))?))
    });
    match with_rest.min_by_key(|(_, rest)| rest.len()) {
        Some((own, _)) if own.blocked => {
            return Err(io::Error::other("registries.conf blocks its registry"));
        }
        Some((own, rest)) => {
            let name = |it: &Location| {
                (
                    if it.location.is_empty() {
                        whole.clone()
                    } else {
                        format!("{}{rest}", it.location)
                    },
                    it.insecure,
                )
            };
            names.extend(own.mirror.iter().chain([own]).map(name));
        }
        None => names.push((whole.clone(), false)),
    }
    let endpoint = |(name, is_insecure): (String, bool)| {
        let image: Reference = name
            .parse()
            .map_err(|error| io::Error::other(format!("the mirror {name}: {error}")))?;
        let (registry, address) = (image.registry(), address_of(image.registry()));
        let covers = |entry: &String| {
            entry == registry
                || address
                    .zip(entry.parse::<Subnet>().ok())
                    .is_some_and(|(it, subnet)| subnet.contains(it))
        };
        let is_insecure = is_insecure || daemon.insecure_registries.iter().any(covers);
        let schemes: &[&str] = match (address.is_some_and(|it| it.is_loopback()), is_insecure) {
            (true, _) => &["http", "https"],
            (false, true) => &["https", "http"],
            (false, false) => &["https"],
        };
        let dirs: Vec<_> = of_docker
            .iter()
            .chain(&of_podman)
            .map(|dir| dir.join("certs.d").join(registry))
            .collect();
        let (authorities, identity) = certificates(&dirs)?;
        Ok(Endpoint { image, schemes, is_insecure, authorities, identity })
    };
    names.into_iter().map(endpoint).collect()
}

/// Reads a file of settings. One that is missing, or only root's to read, says nothing.
fn read<T: Default + DeserializeOwned>(
    path: &Path,
    parse: fn(&str) -> io::Result<T>,
) -> io::Result<T> {
    let text = fs::read(path).unwrap_or_default();
    let text = encoding_rs::UTF_8.decode(&text).0;
    if text.trim().is_empty() {
        return Ok(T::default());
    }
    parse(&text)
        .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}

/// The entries of Podman's files, those that win first.
fn podman_locations(caller: &Caller, dirs: &[PathBuf]) -> io::Result<Vec<Location>> {
    let mut files = Vec::new();
    for dir in dirs {
        files.extend(
            sorted(&dir.join("registries.conf.d"))
                .into_iter()
                .rev()
                .filter(|it| has_extension(it, "conf")),
        );
    }
    let usual = || dirs.iter().map(|dir| dir.join("registries.conf")).find(|file| file.exists());
    files.extend(caller.variable("CONTAINERS_REGISTRIES_CONF").map(PathBuf::from).or_else(usual));
    let mut locations = Vec::new();
    for file in files {
        locations.extend(
            read::<Registries>(&file, |text| toml::from_str(text).map_err(io::Error::other))?
                .registry,
        );
    }
    Ok(locations)
}

/// What follows `prefix` in a name, if that ends at the end of a part. `*.` stands for any host below a domain.
fn after_prefix<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let (host, _) = name.split_once('/')?;
    if let Some(domain) = prefix.strip_prefix('*') {
        return host.split(':').next()?.ends_with(domain).then(|| &name[host.len()..]);
    }
    let rest = name.strip_prefix(prefix)?;
    let is_past_the_host = prefix.len() > host.len();
    (rest.is_empty() || rest.starts_with('/') || (is_past_the_host && rest.starts_with([':', '@'])))
        .then_some(rest)
}

fn address_of(registry: &str) -> Option<IpAddr> {
    let host = registry
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(registry, |(host, _)| host);
    if host == "localhost" {
        Some([127, 0, 0, 1].into())
    } else {
        host.trim_matches(['[', ']']).parse().ok()
    }
}

fn sorted(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|own| own == extension)
}

/// Every `.crt` in these directories, and the first `.cert` with its `.key`.
fn certificates(dirs: &[PathBuf]) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let read = |file: &Path| {
        let named =
            |error: io::Error| io::Error::other(format!("cannot read {}: {error}", file.display()));
        Ok::<_, io::Error>(
            [unless_absent(fs::read(file)).map_err(named)?.unwrap_or_default(), b"\n".into()]
                .concat(),
        )
    };
    let (mut authorities, mut identity) = (Vec::new(), Vec::new());
    for file in dirs.iter().flat_map(|dir| sorted(dir)) {
        if has_extension(&file, "crt") {
            authorities.extend(read(&file)?);
        } else if has_extension(&file, "cert") && identity.is_empty() {
            identity = [read(&file)?, read(&file.with_extension("key"))?].concat();
        }
    }
    Ok((authorities, identity))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_come_first_and_only_what_is_named_insecure_is() {
        let home = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            fs::create_dir_all(home.path().join(name).parent().unwrap()).unwrap();
            fs::write(home.path().join(name), text).unwrap();
        };
        write(
            ".docker/daemon.json",
            r#"{"registry-mirrors": ["https://m.test/"], "insecure-registries": ["10.0.0.0/8"]}"#,
        );
        write(
            ".config/containers/registries.conf",
            "[[registry]]\nprefix = 'a.test/team'\nlocation = 'b.test/other'\n[[registry.mirror]]\nlocation = 'c.test/x'\ninsecure = true",
        );
        let caller = Caller { home: Some(home.path().into()), ..Caller::default() };
        let places = |name: &str| {
            let mut all = endpoints(&caller, &name.parse().unwrap()).unwrap();
            // This machine's own Docker may have mirrors too.
            all.retain(|it| !name.starts_with("debian") || it.image.registry() == "m.test");
            Vec::from_iter(all.iter().map(|it| format!("{} {}", it.image.whole(), it.is_insecure)))
        };
        assert_eq!(places("debian"), ["m.test/library/debian:latest false"]);
        assert_eq!(
            places("a.test/team/app:1"),
            ["c.test/x/app:1 true", "b.test/other/app:1 false"]
        );
        assert_eq!(places("a.test/teams/app:1"), ["a.test/teams/app:1 false"]);
        assert_eq!(places("10.1.2.3:5000/app:1"), ["10.1.2.3:5000/app:1 true"]);
    }
}
