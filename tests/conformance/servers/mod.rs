//! The servers that a case reaches through the gate. Each is the case's own, on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;

use crate::process::{eventually, first_line, run, spawn};
use crate::skip;
use crate::target::Need;
use crate::world::World;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/servers").join(name)
}

pub struct Servers {
    pub dir: PathBuf,
    ports: Value,
    children: Vec<Child>,
}

impl Servers {
    /// From here on, the world's host trusts them, and its calls say nothing of the network.
    pub fn start(w: &World) -> Self {
        skip::without(&["node", "openssl", "git"]);
        let dir = w.root.join("servers");
        std::fs::create_dir(&dir).unwrap();
        run(Command::new("bash").arg(source("prepare.sh")).current_dir(&dir)).ok();
        let mut node = spawn(Command::new("node").arg(source("web.js")).current_dir(&dir));
        let ports = serde_json::from_str(&first_line(&mut node)).unwrap();
        w.set("SSL_CERT_FILE", dir.join("authority.pem").display());
        w.unset("SANDBOX_NETWORK");
        if w.target.has(Need::Kube) {
            w.set("SANDBOX_KUBE_ENFORCES_NETWORK_POLICY", true);
        }
        Self { dir, ports, children: vec![node] }
    }

    pub fn with_redis(mut self) -> Self {
        skip::without(&["redis-server"]);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let flags = ["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()];
        self.children.push(spawn(Command::new("redis-server").args(flags).current_dir(&self.dir)));
        eventually("Redis listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        self.ports["redis"] = port.into();
        self
    }

    pub fn address(&self, server: &str) -> String {
        format!("127.0.0.1:{}", self.ports[server])
    }

    /// Leads `inside`, which is `HOST:PORT`, to a server.
    pub fn rule(&self, inside: &str, server: &str) -> String {
        format!("{inside}={}", self.address(server))
    }

    pub fn requests(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.dir.join("requests")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Makes the default task with these flags on an image that has Node, Java and Redis's client, and gives it `Fetch.class`.
    pub fn open_with_clients(&self, w: &World, flags: &[&str]) {
        skip::without(&["javac"]);
        if w.target.has(Need::Images) {
            w.use_image("clients");
        }
        run(Command::new("javac")
            .args(["--release", "11", "-d"])
            .arg(&w.cwd)
            .arg(source("Fetch.java")))
        .ok();
        w.ok(&[&["put"], flags, &["Fetch.class", "."]].concat());
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
