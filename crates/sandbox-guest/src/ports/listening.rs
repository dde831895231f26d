//! Listing the TCP sockets that listen.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use rustix::process::{Pid, getpid};
use sandbox_protocol::{Listener, MAX_LISTENERS};

use crate::process::tree;

/// A socket's state in /proc/net/tcp.
const LISTENING: &str = "0A";

/// The listening sockets, by port. The guest's own, which stand for allowed hosts, are left out.
pub fn listeners() -> Vec<Listener> {
    let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let tables = table("tcp") + &table("tcp6");
    let mut sockets: HashMap<String, Listener> = tables.lines().filter_map(listener_in).collect();
    for socket in open_files(getpid()) {
        sockets.remove(&socket);
    }
    for pid in tree::all() {
        let number = pid.as_raw_nonzero().get().unsigned_abs();
        for socket in open_files(pid) {
            if let Some(listener) = sockets.get_mut(&socket) {
                let name = fs::read(format!("/proc/{number}/comm")).unwrap_or_default();
                listener
                    .process
                    .get_or_insert((number, String::from_utf8_lossy(&name).trim_end().into()));
            }
        }
    }
    let mut listeners: Vec<_> = sockets.into_values().collect();
    listeners.sort_by_key(|listener| (listener.address.port(), listener.address.ip()));
    listeners.dedup_by_key(|listener| listener.address);
    listeners.truncate(MAX_LISTENERS);
    listeners
}

fn open_files(pid: Pid) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    entries
        .flatten()
        .filter_map(|entry| entry.path().read_link().ok()?.into_os_string().into_string().ok())
}

/// Parses a line of /proc/net/tcp. It also gives the socket's name among a process's open files.
fn listener_in(line: &str) -> Option<(String, Listener)> {
    let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (digits, port) = local.split_once(':')?;
    // The kernel prints an address as words in the machine's own order.
    let word = |at| u32::from_str_radix(digits.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..digits.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    let address = SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?);
    Some((format!("socket:[{inode}]"), Listener { address, process: None }))
}
