//! One case's own directories and settings, and the ways to act on its sandboxes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::lab;
use crate::process::{Ran, eventually, file_has, first_line, host_processes, run, signal, spawn};
use crate::skip;
use crate::target::{Need, Target};

/// A case's home, state directory, variables and label namespace, on one target.
pub struct World {
    pub target: &'static Target,
    pub root: PathBuf,
    /// The caller's current directory.
    pub cwd: PathBuf,
    /// The label namespace, which sets all that this case makes apart from all else.
    pub namespace: String,
    env: RefCell<Vec<(String, Option<String>)>>,
    /// The flags that name each task that was used.
    tasks: RefCell<BTreeSet<Vec<String>>>,
    disks: RefCell<Vec<PathBuf>>,
    has_saved: Cell<bool>,
    _dir: tempfile::TempDir,
}

impl World {
    pub fn new(target: &'static Target) -> Self {
        let dir = tempfile::Builder::new()
            .prefix("t")
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir_in(lab().join("worlds"))
            .unwrap();
        let root = dir.path().to_owned();
        let namespace = root.file_name().unwrap().to_str().unwrap().to_lowercase();
        let world = Self {
            target,
            cwd: root.join("cwd"),
            root,
            namespace,
            env: RefCell::default(),
            tasks: RefCell::default(),
            disks: RefCell::default(),
            has_saved: Cell::new(false),
            _dir: dir,
        };
        chown(&world.root, target.uid, target.uid).unwrap();
        for name in ["cwd", "home"] {
            world.dir(&format!("../{name}"));
        }
        world.set("HOME", world.root.join("home").display());
        world.set("SANDBOX_STATE_DIR", world.root.join("state").display());
        // Shared, so that each image is looked into once.
        if target.has(Need::Engine) {
            world.set("XDG_CACHE_HOME", lab().join("cache").join(target.family()).display());
        }
        world.set("SANDBOX_LABEL_NAMESPACE", &world.namespace);
        world.set("SANDBOX_RUNTIME", target.runtime);
        if target.has(Need::Images) {
            world.use_image("debian");
        }
        world.set("SANDBOX_NETWORK", if target.has(Need::NetworkOff) { "off" } else { "on" });
        let socket = |name: &str| format!("unix://{}", lab().join(name).display());
        match target.name {
            "podman-api" => world.set("DOCKER_HOST", socket("podman/api.sock")),
            "podman-cli" => {
                world.set("SANDBOX_ENGINE_BINARY", lab().join("podman/podman").display())
            }
            "restarts-api" | "restarts-cli" => {
                world.set("DOCKER_HOST", socket("dockerd/docker.sock"))
            }
            "gvisor" => {
                world.set("DOCKER_HOST", socket("dockerd/docker.sock"));
                world.set("SANDBOX_OCI_RUNTIME", "runsc");
            }
            "native-image" => {
                world.set("DOCKER_HOST", socket("no-engine"));
                // Shared, so that each layer is unpacked once.
                world.set("SANDBOX_IMAGE_DIR", lab().join("native-images").display());
                world.log_in();
            }
            "kube" => world.set("KUBECONFIG", lab().join("kube/state/least.kubeconfig").display()),
            _ => {
                if let Ok(host) = std::env::var("DOCKER_HOST") {
                    world.set("DOCKER_HOST", host);
                }
            }
        }
        world
    }

    pub fn set(&self, name: &str, value: impl ToString) {
        self.env.borrow_mut().push((name.into(), Some(value.to_string())));
    }

    pub fn unset(&self, name: &str) {
        self.env.borrow_mut().push((name.into(), None));
    }

    /// The address of the lab's registry for this target.
    pub fn registry(&self) -> String {
        let file = lab().join(format!("registry-{}/address", self.target.family()));
        let address = std::fs::read_to_string(file);
        skip::unless(address.is_ok(), "the registry needs `docker-registry` and `htpasswd`");
        address.unwrap().trim().into()
    }

    /// Stores the login for the lab's registry, and gives the file.
    pub fn log_in(&self) -> PathBuf {
        // tester:password, as xtask/lab/registry sets it up.
        let logins = format!(
            r#"{{"auths": {{"{}": {{"auth": "dGVzdGVyOnBhc3N3b3Jk"}}}}}}"#,
            self.registry()
        );
        self.write("../home/.docker/config.json", logins)
    }

    pub fn image(&self, name: &str) -> String {
        if self.target.has(Need::Store) {
            return format!("{}/sandbox-lab/{name}", self.registry());
        }
        format!(
            "{}sandbox-lab/{name}{}",
            if self.target.is_podman() || self.target.has(Need::Kube) { "localhost/" } else { "" },
            if self.target.has(Need::Kube) { ":1" } else { "" }
        )
    }

    pub fn use_image(&self, name: &str) {
        self.set("SANDBOX_IMAGE", self.image(name));
    }

    /// Makes a directory of the caller's, relative to its current one.
    pub fn dir(&self, path: &str) -> PathBuf {
        let path = path
            .strip_prefix("../")
            .map_or_else(|| self.cwd.join(path), |path| self.root.join(path));
        std::fs::create_dir_all(&path).unwrap();
        path.ancestors()
            .take_while(|path| *path != self.root)
            .for_each(|path| chown(path, self.target.uid, self.target.uid).unwrap());
        path
    }

    /// Mounts a disk of this size at a directory of the caller's, until the case ends.
    pub fn disk(&self, path: &str, size: &str) -> PathBuf {
        let (dir, uid) = (self.dir(path), self.target.uid.unwrap_or(0));
        let options = format!("size={size},uid={uid},gid={uid},mode=755");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &options, "disk"]).arg(&dir)).ok();
        self.disks.borrow_mut().push(dir.clone());
        dir
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (dir, name) = path.rsplit_once('/').unwrap_or((".", path));
        let path = if dir == ".." { self.root.clone() } else { self.dir(dir) }.join(name);
        std::fs::write(&path, content).unwrap();
        chown(&path, self.target.uid, self.target.uid).unwrap();
        path
    }

    /// A program with this world's environment and directory, and nothing of the suite's.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.cwd).env_clear().env("PATH", std::env::var("PATH").unwrap());
        for (name, value) in self.env.borrow().iter() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// Runs a script on the host as the caller, with `sandbox` on its PATH.
    pub fn host(&self, script: &str) -> Ran {
        skip::without_programs_of(script);
        self.has_saved.set(self.has_saved.get() || script.contains("sandbox snapshot"));
        let mut command = self.program("bash");
        command.args(["-c", script]).env(
            "PATH",
            format!(
                "{}:/usr/bin:/bin:{}",
                lab().join("bin").display(),
                std::env::var("PATH").unwrap()
            ),
        );
        run(&mut self.as_caller(command))
    }

    fn as_caller(&self, mut command: Command) -> Command {
        if let Some(uid) = self.target.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// A call of `sandbox`. Its task is noted, to be purged when the case ends.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.has_saved.set(
            self.has_saved.get()
                || ["snapshot", "fork"].iter().any(|word| arguments.first() == Some(word)),
        );
        let naming = arguments
            .windows(2)
            .filter(|pair| ["--task", "--profile", "--state-dir"].contains(&pair[0]));
        self.tasks.borrow_mut().insert(naming.flatten().map(|word| word.to_string()).collect());
        let mut command = self.program(lab().join("bin/sandbox"));
        command.args(arguments);
        self.as_caller(command)
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        spawn(&mut self.command(arguments))
    }

    /// Starts a command whose script begins with `echo started`, and waits for that.
    pub fn started(&self, arguments: &[&str]) -> Child {
        let mut child = self.spawn(arguments);
        if first_line(&mut child) != "started" {
            panic!("it did not start: {:?}", Ran::of(child));
        }
        child
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.spawn(arguments))
    }

    pub fn feed(&self, arguments: &[&str], input: Vec<u8>) -> Ran {
        let mut child = self.spawn(arguments);
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input));
        Ran::of(child)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    /// The stdout of a script that must succeed in the default task.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.ok(&["exec", script])
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let (name, rest) =
            arguments.split_at(if ["image", "job", "net", "snapshot"].contains(&arguments[0]) {
                2
            } else {
                1
            });
        self.run(&[name, &["--json"], rest].concat()).json()
    }

    /// The message and hint of an error that must be of this kind.
    #[track_caller]
    pub fn error(&self, kind: &str, arguments: &[&str]) -> String {
        let result = self.json(arguments);
        assert_eq!(result["error"]["kind"], kind, "{result}");
        format!(
            "{} / {}",
            result["error"]["message"].as_str().unwrap(),
            result["error"]["hint"].as_str().unwrap()
        )
    }

    /// Asserts that a call's command ran, and failed with one of these causes on stderr.
    #[track_caller]
    pub fn fails_with(&self, causes: &[&str], arguments: &[&str]) {
        let ran = self.run(arguments);
        let has_cause = causes.iter().any(|cause| ran.stderr.contains(cause));
        assert!(![0, 125].contains(&ran.code) && has_cause, "{arguments:?}: {ran:?}");
    }

    /// How many processes in the sandbox have exactly this command line.
    pub fn count(&self, command_line: &str) -> usize {
        let script = r#"for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline; echo; done 2>/dev/null"#;
        self.sh(script).lines().filter(|line| line.trim() == command_line).count()
    }

    pub fn state(&self) -> Value {
        self.json(&["status"])["state"].clone()
    }

    pub fn listed(&self) -> Vec<Value> {
        let listed = self.json(&["ls"]);
        listed.as_array().unwrap_or_else(|| panic!("{listed}")).clone()
    }

    /// The engine's own program, or kubectl with all rights.
    pub fn engine(&self, arguments: &[&str]) -> Ran {
        let program = match self.target {
            target if target.is_podman() => lab().join("podman/podman"),
            target if target.has(Need::Kube) => lab().join("kube/kubectl"),
            _ => "docker".into(),
        };
        run(self.program(program).args(arguments))
    }

    /// Does `rm`, `stop` or `pause` to the default task's sandbox, without the product's knowledge.
    pub fn out_of_band(&self, action: &str) {
        let status = self.json(&["status"]);
        let (id, name) = (status["id"].as_str().unwrap(), status["name"].as_str().unwrap());
        if self.target.has(Need::Engine) {
            let force: &[&str] = if self.target.is_podman() {
                &["rm", "--force", "--time=0"]
            } else {
                &["rm", "--force"]
            };
            self.engine(
                &[if action == "rm" { force } else { std::slice::from_ref(&action) }, &[id]]
                    .concat(),
            )
            .ok();
        } else if self.target.has(Need::Kube) && action == "rm" {
            self.engine(&["-n", "sandboxes", "delete", "pod", id.split('/').next().unwrap()]).ok();
        } else if self.target.has(Need::Kube) {
            self.run(&["exec", "kill 1; sleep 60"]);
            eventually("it stopped", || self.state() == "stopped");
        } else {
            let dir = self.root.join("state/native").join(name);
            let process: Value =
                serde_json::from_slice(&std::fs::read(dir.join("process.json")).unwrap()).unwrap();
            signal(process["pid"].as_u64().unwrap() as u32, Signal::KILL);
            eventually("it stopped", || self.state() == "stopped");
            if action == "rm" {
                self.ok(&["reap", "--older-than", "0"]);
            }
        }
    }

    /// What the runtime itself has of this world's, asked without the product.
    pub fn remains(&self) -> String {
        let label = format!("{}-agent=1", self.namespace);
        if self.target.has(Need::Engine) {
            let filter = format!("--filter=label={label}");
            self.engine(&["ps", "-aq", &filter]).ok()
                + &self.engine(&["volume", "ls", "-q", &filter]).ok()
                + &self.saved_images()
        } else if self.target.has(Need::Kube) {
            let all = self
                .engine(&[
                    "-n",
                    "sandboxes",
                    "get",
                    "pods,pvc,configmaps,networkpolicies",
                    "-o",
                    "name",
                ])
                .ok();
            all.lines().filter(|line| line.contains(&self.namespace)).collect()
        } else {
            self.host(&format!("ls ../state*/native/*/*.json 2>/dev/null; find /sys/fs/cgroup -maxdepth 6 -name '{}-*' 2>/dev/null", self.namespace)).stdout
        }
    }

    /// The images of its snapshots. Only a case that may have made any asks, since a listing of images is slow.
    fn saved_images(&self) -> String {
        if !self.has_saved.get() {
            return String::new();
        }
        self.engine(&["images", "-aq", &format!("--filter=label={}-agent=1", self.namespace)]).ok()
    }

    /// The product's background processes for this world: its relays and gates.
    pub fn relays(&self) -> Vec<u32> {
        let home = format!("HOME={}\0", self.root.join("home").display());
        host_processes(|process| {
            file_has(process.join("cmdline"), "__background")
                && file_has(process.join("environ"), &home)
        })
    }

    fn purge(&self) -> Vec<Ran> {
        let mut tasks = self.tasks.take();
        tasks.insert(Vec::new());
        let children: Vec<Child> = tasks
            .iter()
            .map(|flags| spawn(self.command(&["rm", "--purge", "--yes"]).args(flags)))
            .collect();
        children.into_iter().map(Ran::of).collect()
    }

    /// Purges every task, and asserts that all is gone. Every case ends with this, so every case is also a test for leaks.
    pub fn assert_nothing_remains(&self) {
        self.purge().into_iter().for_each(|purge| drop(purge.ok()));
        eventually("no sandbox remains", || self.remains().is_empty());
        eventually("no relay remains", || self.relays().is_empty());
        assert_eq!(
            self.host(
                "ls -A ../state*/{tasks,records,states,gates,private}/ 2>/dev/null | grep -v -e ^../ -e '^$'"
            )
            .stdout,
            ""
        );
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.purge();
        }
        for disk in self.disks.take() {
            run(Command::new("umount").arg("--lazy").arg(disk));
        }
    }
}
