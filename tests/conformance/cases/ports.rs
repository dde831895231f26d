use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use rustix::process::Signal;

use super::noise;
use crate::process::{Ran, eventually, first_line, signal};
use crate::world::World;

crate::cases![a_port_serves_many_connections_on_loopback_alone];

/// Echoes all that it was sent, but only after the client's half-close.
const SERVER: &str = "python3 -c '
import socketserver as s
class Echo(s.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read())
s.ThreadingTCPServer.request_queue_size = 128
server = s.ThreadingTCPServer((\"127.0.0.1\", 7000), Echo)
print(\"up\", flush=True)
server.serve_forever()'";

fn a_port_serves_many_connections_on_loopback_alone(w: &World) {
    let mut forward = w.spawn(&["forward", "0:7000"]);
    let address: SocketAddr = first_line(&mut forward).parse().unwrap();
    assert!(address.ip().is_loopback());
    assert_eq!(
        TcpStream::connect(address).unwrap().read(&mut [0]).unwrap(),
        0,
        "nothing listens inside yet"
    );
    let job = w.ok(&["exec", "-d", SERVER]);
    eventually("it listens", || w.ok(&["job", "logs", &job]) == "up");

    let mut connections: Vec<_> = (0..50)
        .map(|index| (TcpStream::connect(address).unwrap(), noise(100_000 + index)))
        .collect();
    connections.iter_mut().for_each(|(connection, sent)| connection.write_all(sent).unwrap());
    for (mut connection, sent) in connections.into_iter().rev() {
        connection.shutdown(Shutdown::Write).unwrap();
        let mut echoed = Vec::new();
        connection.read_to_end(&mut echoed).unwrap();
        assert!(echoed == sent);
    }
    assert!(
        w.error("invalid_input", &["forward", &format!("{}:7000", address.port())])
            .contains("in use")
    );
    signal(forward.id(), Signal::INT);
    assert_eq!(Ran::of(forward).code, 130);
}
