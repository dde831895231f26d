//! What the sandbox's processes use, and on which ports they listen.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use rustix::process::{Pid, getpid};
use sandbox_protocol::usage::Counters;
use sandbox_protocol::{Listener, MAX_LISTENERS};

use super::cgroup;
use crate::process::tree;

/// A socket's state in /proc/net/tcp.
const LISTENING: &str = "0A";

/// The cgroup's count or, where none can be seen, the sum over the processes.
pub fn usage() -> Counters {
    let counted = cgroup::counters();
    if [counted.memory_bytes, counted.cpu_millis, counted.pids].contains(&None) {
        return counted.or(summed());
    }
    counted
}

fn summed() -> Counters {
    let (mut ticks, mut threads, mut pages) = (0, 0, 0);
    for pid in tree::all().into_iter().chain([getpid()]) {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let after_name = String::from_utf8_lossy(after_name);
        let fields: Vec<u64> =
            after_name.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect();
        // Its own time, and that of the children that it has waited for.
        if let [
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            _,
            user,
            system,
            ended_user,
            ended_system,
            _,
            _,
            own_threads,
            _,
            _,
            _,
            resident,
            ..,
        ] = fields[..]
        {
            ticks += user + system + ended_user + ended_system;
            threads += own_threads;
            pages += resident;
        }
    }
    Counters {
        memory_bytes: Some(pages * rustix::param::page_size() as u64),
        cpu_millis: (ticks * 1000).checked_div(rustix::param::clock_ticks_per_second()),
        pids: Some(threads),
    }
}

/// The guest's own, which stand for allowed hosts, are left out.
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
    let entries = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).into_iter().flatten();
    entries
        .flatten()
        .filter_map(|entry| entry.path().read_link().ok()?.into_os_string().into_string().ok())
}

/// Also gives the socket's name among a process's open files.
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
