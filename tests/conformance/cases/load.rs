//! No caller's load fails another's command.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::process::{Ran, eventually, first_line, signal};
use crate::target::Need;
use crate::world::World;

crate::cases![
    connections_are_not_bound_by_the_commands_descriptor_limit: HostPaths,
    too_many_connections_wait_and_cost_no_command: Docker,
    many_tasks_need_no_more_descriptors_or_reads: Native,
    two_hundred_callers_wake_one_sandbox: HostPaths & Kernel,
];

/// Sends back each byte, for any number of connections.
const SERVER: &str = "import asyncio, resource as r
r.setrlimit(r.RLIMIT_NOFILE, (r.getrlimit(r.RLIMIT_NOFILE)[1],) * 2)
async def echo(reader, writer):
    writer.write(await reader.read(1)); await reader.read(); writer.close()
async def main():
    server = await asyncio.start_server(echo, '127.0.0.1', 7000, backlog=4096)
    print('up', flush=True); await server.serve_forever()
asyncio.run(main())";

fn serve(w: &World) {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let job = w.ok(&["exec", "-d", "python3", "-c", SERVER]);
    eventually("it listens", || w.ok(&["job", "logs", &job]) == "up");
}

/// A forward, and this many connections through it that have each sent a byte.
fn connect(w: &World, count: usize) -> (Child, Vec<TcpStream>) {
    let mut forward = w.spawn(&["forward", "0:7000"]);
    let address = first_line(&mut forward);
    let open = |_| {
        let mut connection = TcpStream::connect(&address).unwrap();
        connection.set_read_timeout(Some(crate::process::WAIT_TIMEOUT)).unwrap();
        connection.write_all(b"x").unwrap();
        connection
    };
    (forward, (0..count).map(open).collect())
}

fn is_answered(mut connection: &TcpStream) -> bool {
    connection.read(&mut [0]).is_ok_and(|read| read == 1)
}

fn end(forward: Child) {
    signal(forward.id(), Signal::INT);
    assert_eq!(Ran::of(forward).code, 130);
}

fn connections_are_not_bound_by_the_commands_descriptor_limit(w: &World) {
    if w.target.has(Need::Cli) {
        // The second is among the lab's defaults for Podman, which any `--ulimit` replaces.
        let limits = ["nofile=1024:4096", "nproc=4096"]
            .map(|limit| format!("--extra-args=--ulimit={limit}"));
        w.ok(&["exec", &limits[0], &limits[1], "true"]);
        assert_eq!(w.sh("ulimit -n"), "1024");
    } else {
        w.host("ulimit -S -n 1024; sandbox exec true").ok();
    }
    serve(w);
    let (forward, connections) = connect(w, 1100);
    assert!(connections.iter().all(is_answered));
    end(forward);
}

fn too_many_connections_wait_and_cost_no_command(w: &World) {
    serve(w);
    let command = w.started(&["exec", "echo started; until [ -e go ]; do sleep .2; done"]);
    let (forwards, connections): (Vec<_>, Vec<_>) = (0..5).map(|_| connect(w, 1000)).unzip();
    let mut connections: Vec<TcpStream> = connections.into_iter().flatten().collect();
    connections.iter().for_each(|connection| connection.set_nonblocking(true).unwrap());
    let has_answer = |connection: &TcpStream| connection.peek(&mut [0]).is_ok_and(|read| read == 1);
    eventually("the limit is reached", || {
        connections.iter().filter(|one| has_answer(one)).count() >= 3000
    });
    w.sh("touch go");
    Ran::of(command).ok();
    eventually("those that wait are served as the others close", || {
        connections.retain(|connection| !has_answer(connection));
        connections.is_empty()
    });
    forwards.into_iter().for_each(end);
}

fn many_tasks_need_no_more_descriptors_or_reads(w: &World) {
    let files_opened =
        || w.host("strace -fe openat sandbox exec --reaper=false true 2>&1 | grep -c /state/").ok();
    w.sh("true");
    let alone = files_opened();
    let each = |call: &str| w.host(&format!("seq 260 | xargs -P4 -I@ sandbox {call}"));
    let made = each("exec --reaper=false --task @ true");
    let among_many = files_opened();
    let calls = w.host("set -e; ulimit -n 256; sandbox exec true; sandbox rm --task 1; sandbox reap; sandbox ls | wc -l");
    each("rm --purge --task @").ok();
    made.ok();
    assert_eq!((&*calls.ok(), among_many), ("261", alone));
}

fn two_hundred_callers_wake_one_sandbox(w: &World) {
    w.sh("true");
    w.ok(&["stop"]);
    let ran = w.host(
        "for i in {1..200}; do sandbox exec -q \"echo $i | tee -a runs\" & done | sort -u | wc -l",
    );
    assert_eq!((&*ran.stdout, &*w.sh("wc -l <runs")), ("200", "200"), "{}", ran.stderr);
}
