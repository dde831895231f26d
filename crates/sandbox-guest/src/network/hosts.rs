//! The names that resolve with no gate: a task's services, and `extra_hosts`.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;

use sandbox_protocol::Failure;

use super::resolver;
use super::state::Network;
use crate::storage::state_files;

/// Where Docker answers for the containers of a network.
pub const DOCKERS_NAME_SERVER: &str = "127.0.0.11";
const HOSTS: &str = "/etc/hosts";
const RESOLVERS: &str = "/etc/resolv.conf";

/// Puts `names` into /etc/hosts, in the place of what that has for them, and has the name server answer for them too.
pub fn set(network: &Network, names: Vec<(String, IpAddr)>) -> Result<(), Failure> {
    let old = state_files::read(HOSTS.as_ref()).unwrap_or_default();
    let written = overwrite(HOSTS, &with_names(&String::from_utf8_lossy(&old), &names));
    network.hosts.replace(names);
    if network.is_offline && resolver::other_name_server().is_some() {
        return use_own_name_server();
    }
    // With the network off, the name server is enough.
    written
        .or_else(|error| if network.is_offline { Ok(()) } else { Err(Failure::io(HOSTS, error)) })
}

/// On a network of its own, an engine names its own server, which knows nothing of the gate.
pub fn use_own_name_server() -> Result<(), Failure> {
    overwrite(RESOLVERS, "nameserver 127.0.0.1\n").map_err(|error| Failure::io(RESOLVERS, error))
}

/// Writes in place, since an engine mounts these files one by one.
fn overwrite(path: &str, text: &str) -> io::Result<()> {
    let mut options = File::options();
    state_files::open_file(options.write(true).create(true).truncate(true), path.as_ref())?
        .write_all(text.as_bytes())
}

fn with_names(old: &str, names: &[(String, IpAddr)]) -> String {
    let stays = |word: &&str| *word == "localhost" || names.iter().all(|(name, _)| name != word);
    let kept = old.lines().map(|line| Vec::from_iter(line.split_whitespace().filter(stays)));
    let kept = kept.filter(|words| words.len() > 1).map(|words| words.join(" ") + "\n");
    kept.chain(names.iter().map(|(name, address)| format!("{address} {name}\n"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_its_new_address() {
        let names = [("db".into(), [10, 0, 0, 2].into()), ("own".into(), [10, 0, 0, 3].into())];
        let new = with_names("127.0.0.1\tlocalhost own\n10.0.0.9 db\n", &names);
        assert_eq!(new, "127.0.0.1 localhost\n10.0.0.2 db\n10.0.0.3 own\n");
    }
}
