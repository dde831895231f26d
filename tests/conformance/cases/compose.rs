//! Tasks of several services, from a Compose file.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use super::builds::remove_built_images;
use super::image_store::as_user;
use crate::notices::notice;
use crate::process::{Ran, eventually, signal};
use crate::servers::Servers;
use crate::target::Need;
use crate::world::World;

crate::cases![
    real_servers_are_up_before_the_first_command: Images & Snapshots & Kernel,
    services_meet_only_on_the_networks_that_they_share: Images & Snapshots & Kernel,
    services_stop_start_and_go_together: Images & Snapshots & Kernel,
    a_killed_caller_leaves_no_service: Images & Snapshots & Kernel,
    each_key_reaches_its_service: Images & Snapshots & Kernel,
    a_volume_with_no_name_hides_the_hosts_files_and_has_the_images: Images & Snapshots & Kernel,
    a_service_that_does_not_come_up_says_why: Images & Snapshots & Kernel,
    a_port_is_published_on_loopback_alone: Images & Snapshots & Kernel,
    the_tasks_rules_hold_for_each_service: Images & Snapshots & Kernel,
    an_ordinary_user_builds_and_runs_a_database: Store,
    what_a_strangers_file_asks_of_the_host_is_refused_by_name: Store,
    a_cluster_takes_one_service_and_no_more: Kube,
];

/// Writes `compose.yaml`, in which `BUSYBOX` and `SERVICES` are the lab's images.
fn write_file(w: &World, text: &str) {
    w.unset("SANDBOX_IMAGE");
    let text =
        text.replace("BUSYBOX", &w.image("busybox")).replace("SERVICES", &w.image("services"));
    w.write("compose.yaml", text);
}

#[track_caller]
fn up(w: &World, script: &str) -> String {
    w.ok(&["exec", "--compose", "compose.yaml", script])
}

const DATABASES: &str = r#"
services:
  db:
    image: SERVICES
    user: postgres
    command: sh -c 'sleep 1; echo "host all all all trust" >>/etc/postgresql/15/main/pg_hba.conf; exec /usr/lib/postgresql/15/bin/postgres -D /etc/postgresql/15/main -h "*"'
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 30s}
  cache:
    image: SERVICES
    command: [redis-server, --protected-mode, "no"]
    healthcheck: {test: redis-cli ping}
  main:
    image: SERVICES
    depends_on: {db: {condition: service_healthy}}
"#;
const QUERY: &str = "psql -h db -U postgres -Atc 'select 1 + 1'";

fn real_servers_are_up_before_the_first_command(w: &World) {
    write_file(w, DATABASES);
    assert_eq!(up(w, &format!("{QUERY}; redis-cli -h cache ping; id -un")), "2\nPONG\nroot");
    assert_eq!(w.ok(&["exec", "--service", "db", "pg_isready -q && id -un"]), "postgres");
    assert!(w.error("not_found", &["exec", "--service", "bd", "true"]).contains("main, db, cache"));
}

/// A command that answers on port 80 with its own name, and on port 81 of its loopback.
fn server(name: &str) -> String {
    format!(
        "image: BUSYBOX, command: 'sh -c \"echo {name} >/tmp/index.html; httpd -p 127.0.0.1:81 -h /tmp; exec httpd -fh /tmp\"', \
        healthcheck: {{test: 'nc 127.0.0.1 80 </dev/null'}}"
    )
}

fn services_meet_only_on_the_networks_that_they_share(w: &World) {
    let [main, proxy, hidden] = ["main", "proxy", "hidden"].map(server);
    write_file(
        w,
        &format!(
            "
services:
  main: {{{main}, networks: [front]}}
  proxy: {{{proxy}, networks: {{front: {{aliases: [www.example.test]}}, back: }}}}
  hidden: {{{hidden}, networks: [back]}}
  alone: {{image: BUSYBOX, network_mode: none}}
networks: {{front: , back: {{internal: true}}}}"
        ),
    );
    let get = |names: &str| {
        format!(
            "for name in {names}; do timeout 3 wget -qO- http://$name/ 2>/dev/null || echo no; done | xargs"
        )
    };
    assert_eq!(
        up(w, &get("proxy www.example.test proxy:81 hidden main")),
        "proxy proxy no no main"
    );
    let in_service = |name, script: &str| w.ok(&["exec", "--service", name, script]);
    assert_eq!(in_service("proxy", &get("main hidden")), "main hidden");
    let addresses = in_service(
        "hidden",
        "ip -o -4 addr | awk '$2 != \"lo\" { print $4 }' | cut -d/ -f1 | xargs",
    );
    assert_eq!((addresses.is_empty(), w.sh(&get(&addresses))), (false, "no".into()));
    assert_eq!(in_service("alone", &get("main proxy")), "no no");
    // Nor does another task of the same file reach these.
    assert_eq!(
        w.ok(&[
            "exec",
            "--task",
            "other",
            "--compose",
            "compose.yaml",
            "--service",
            "proxy",
            "echo other >/tmp/index.html"
        ]),
        ""
    );
    assert_eq!(w.sh(&get("proxy")), "proxy");
}

fn two_services(w: &World) {
    write_file(
        w,
        &format!(
            "
services:
  main: {{image: BUSYBOX, volumes: ['data:/data']}}
  web: {{{}, volumes: ['data:/shared:ro']}}
volumes: {{data: }}",
            server("web")
        ),
    );
}

fn networks_of(w: &World) -> String {
    if !w.target.has(Need::Engine) {
        return w.host("ls -A ../state/volumes-1 2>/dev/null").stdout;
    }
    w.engine(&["network", "ls", "-q", &format!("--filter=label={}-agent=1", w.namespace)]).ok()
}

fn services_stop_start_and_go_together(w: &World) {
    two_services(w);
    assert_eq!(up(w, "echo kept >/data/f; wget -qO- web"), "web");
    assert_eq!(
        w.ok(&[
            "exec",
            "--service",
            "web",
            "cat /shared/f; touch /shared/g 2>/dev/null || echo read-only"
        ]),
        "kept\nread-only"
    );
    assert_eq!(w.json(&["status", "--service", "web"])["task"], "default+web");
    for verb in ["stop", "rm"] {
        assert!(w.error("invalid_input", &[verb, "--service", "web"]).contains("together"));
    }
    assert!(w.error("unsupported", &["snapshot", "save", "x"]).contains("services"));
    w.ok(&["stop"]);
    assert!(w.listed().iter().all(|task| task["state"] == "stopped"), "{:?}", w.listed());
    assert_eq!(w.sh("wget -qO- web; cat /data/f"), "web\nkept");
    w.ok(&["rm", "--purge"]);
    assert_eq!((w.listed().len(), networks_of(w)), (0, String::new()));
}

fn a_killed_caller_leaves_no_service(w: &World) {
    two_services(w);
    let child = w.started(&["run", "--compose", "compose.yaml", "echo started; sleep 600"]);
    signal(child.id(), Signal::KILL);
    Ran::of(child);
    eventually("all is gone", || w.remains().is_empty() && networks_of(w).is_empty());
}

fn each_key_reaches_its_service(w: &World) {
    w.set("DOCKER_BUILDKIT", "0");
    w.write(
        "base/Dockerfile",
        format!(
            "FROM {}\nLABEL {}-built=1\nARG WORD\nRUN echo $WORD >/built\n",
            w.image("busybox"),
            w.namespace
        ),
    );
    w.write("base/seed.yaml", "services: {seed: {build: {context: ., args: [WORD=built]}, command: cp /built /out/, volumes: ['out:/out']}}\nvolumes: {out: }");
    w.write("app.env", "\u{feff}FROM_FILE=file\r\nBOTH=file\r\n");
    w.write(".env", "SIZE=16m");
    w.write("files/given", "mounted\n");
    write_file(
        w,
        r#"
include: [base/seed.yaml]
services:
  default:
    image: BUSYBOX
    entrypoint: [sh, -c]
    command: ['echo $$BOTH >>/tmp/starts; [ $$(wc -l </tmp/starts) = 2 ] && exec sleep 600']
    restart: on-failure
    healthcheck: {test: '[ $$(wc -l </tmp/starts) = 2 ]'}
    environment: {BOTH: inline, PORT: 8080.0, MASK: 022}
    env_file: app.env
    hostname: box
    working_dir: /files
    extra_hosts: ['far.test:192.0.2.1']
    shm_size: ${SIZE}
    tmpfs: [/scratch]
    ulimits: {nofile: {soft: 500, hard: 600}}
    expose: [80]
    volumes: ['./files:/files:ro', 'out:/out']
    depends_on: {seed: {condition: service_completed_successfully}}
"#,
    );
    let script = "cat /tmp/starts given /out/built; echo $FROM_FILE $BOTH $PORT $MASK $(hostname) $(ulimit -n) $(ulimit -Hn); \
        awk '/far.test/ { print $1 }' /etc/hosts; df -k /dev/shm | awk 'END { print $2 }'; stat -fc %T /scratch";
    assert_eq!(
        up(w, script),
        "inline\ninline\nmounted\nbuilt\nfile inline 8080 18 box 500 600\n192.0.2.1\n16384\ntmpfs"
    );
    w.ok(&["rm", "--purge"]);
    remove_built_images(w);
}

fn a_volume_with_no_name_hides_the_hosts_files_and_has_the_images(w: &World) {
    w.write("var/spool/mine", "");
    write_file(w, "services: {main: {image: SERVICES, volumes: ['./var:/var', /var/spool, /new]}}");
    assert_eq!(
        up(w, "ls -d /var/spool/[cm]*[ne] /new; rm -r /var/spool/*"),
        "/new\n/var/spool/cron"
    );
    assert_eq!(w.host("ls var/spool").ok(), "mine");
}

fn a_service_that_does_not_come_up_says_why(w: &World) {
    for (keys, words) in [
        (
            "command: sh -c 'echo no such table >&2; exit 7', healthcheck: {test: 'false'}",
            ["db", "7", "no such table"],
        ),
        (
            "command: sleep 600, healthcheck: {test: 'echo not yet; false', interval: 100ms, retries: 2}",
            ["db", "health", "not yet"],
        ),
        ("command: absent-program", ["db", "absent-program", ""]),
    ] {
        write_file(
            w,
            &format!("services: {{main: {{image: BUSYBOX}}, db: {{image: BUSYBOX, {keys}}}}}"),
        );
        let said = w.error("start_failed", &["run", "--compose", "compose.yaml", "true"]);
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
    }
    write_file(
        w,
        "services: {main: {image: BUSYBOX, depends_on: {db: {condition: service_healthy}}}, db: {image: BUSYBOX}}",
    );
    assert!(
        w.error("start_failed", &["exec", "--compose", "compose.yaml", "true"])
            .contains("no health check")
    );
    assert_eq!(w.ok(&["exec", "--service", "db", "echo looking"]), "looking");
    w.ok(&["rm", "--purge"]);
    eventually("no network remains", || networks_of(w).is_empty());
}

fn a_port_is_published_on_loopback_alone(w: &World) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    write_file(
        w,
        &format!(
            "services: {{main: {{image: BUSYBOX}}, web: {{image: BUSYBOX, command: nc -ll -p 80 -e echo hello, ports: ['{port}:80']}}}}"
        ),
    );
    let result = w.json(&["exec", "--compose", "compose.yaml", "true"]);
    assert!(notice(&result, "published").contains(&format!("127.0.0.1:{port}")));
    eventually("it answers", || {
        let mut answer = String::new();
        TcpStream::connect(("127.0.0.1", port)).unwrap().read_to_string(&mut answer).is_ok()
            && answer == "hello\n"
    });
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    w.ok(&["stop"]);
    eventually("the port is free", || TcpStream::connect(("127.0.0.1", port)).is_err());
}

fn the_tasks_rules_hold_for_each_service(w: &World) {
    let servers = Servers::start(w);
    write_file(
        w,
        &format!(
            "
services:
  main: {{image: BUSYBOX, networks: [default, inner]}}
  web: {{{}}}
  inner: {{image: BUSYBOX, networks: [inner]}}
networks: {{inner: {{internal: true}}}}",
            server("web").replace("httpd -fh", "httpd -p 88 -fh").replace(" 80 ", " 88 ")
        ),
    );
    w.ok(&[
        "exec",
        "--compose",
        "compose.yaml",
        "--allow",
        &servers.rule("files.test:80", "http"),
        "true",
    ]);
    let script = "for name in files.test other.test web:88; do timeout 5 wget -qO/dev/null http://$name/ 2>/dev/null && echo yes || echo no; done | xargs";
    let seen = ["main", "web", "inner"].map(|name| w.ok(&["exec", "--service", name, script]));
    assert_eq!(
        (seen, servers.requests().len()),
        (["yes no yes", "yes no yes", "no no no"].map(String::from), 2)
    );
}

fn an_ordinary_user_builds_and_runs_a_database(w: &World) {
    w.write(
        "Dockerfile",
        format!(
            "FROM {}\nRUN useradd agent\nCOPY --chown=agent query /srv/\nUSER agent",
            w.image("services")
        ),
    );
    w.write("query", format!("{QUERY}; stat -c %U /srv/query"));
    write_file(w, &DATABASES.replace("main:\n    image: SERVICES", "main:\n    build: ."));
    let script = "sandbox run -q --compose compose.yaml 'sh /srv/query'; sandbox ls --json";
    assert_eq!(as_user(w, true, script), "2\nagent\n[]");
}

fn what_a_strangers_file_asks_of_the_host_is_refused_by_name(w: &World) {
    w.write("../outside/env", "A=1");
    w.host("ln -s ../outside link").ok();
    w.set("API_TOKEN", "secret-value");
    for (keys, name) in [
        ("privileged: true", "privileged"),
        ("cap_add: [SYS_ADMIN]", "cap_add"),
        ("devices: [/dev/null]", "devices"),
        ("pid: host", "pid"),
        ("network_mode: host", "network"),
        ("volumes: ['../outside:/x']", "outside"),
        ("volumes: ['./link:/x']", "outside"),
        ("env_file: link/env", "outside"),
        ("environment: {A: $API_TOKEN}", "API_TOKEN"),
        ("build: ../home", "home"),
        ("volumes: ['./absent:/x']", "absent"),
        ("imgae: x", "imgae"),
    ] {
        write_file(w, &format!("services: {{main: {{image: BUSYBOX, {keys}}}}}"));
        for verb in [&["plan"][..], &["run", "true"]] {
            let said = w.run(&[&verb[..1], &["--compose", "compose.yaml"], &verb[1..]].concat());
            assert!(said.code == 125 && said.stderr.contains(name), "{keys}: {said:?}");
        }
    }
    write_file(w, "services: {main: {image: BUSYBOX, volumes: ['../outside:/x:ro']}}");
    let own = format!("{}:/x:ro", w.root.join("outside").display());
    assert_eq!(w.ok(&["run", "--compose", "compose.yaml", "--volume", &own, "cat /x/env"]), "A=1");
}

fn a_cluster_takes_one_service_and_no_more(w: &World) {
    two_services(w);
    assert!(
        w.error("unsupported", &["exec", "--compose", "compose.yaml", "true"]).contains("services")
    );
    write_file(
        w,
        "services: {main: {image: BUSYBOX, environment: [A=1], command: sh -c 'touch /tmp/up; sleep 600', healthcheck: {test: test -e /tmp/up}}}",
    );
    assert_eq!(up(w, "echo $A; ls /tmp/up"), "1\n/tmp/up");
}
