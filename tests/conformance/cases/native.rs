//! Each confinement of the native runtime, seen from inside, against files and listeners that the case sets up.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::target::Need;
use crate::world::World;

crate::cases![
    what_packages_installed_in_etc_is_there_unless_it_was_edited: Native,
    every_namespace_is_its_own: Native,
    the_hosts_files_are_out_of_reach_or_read_only: Native,
    the_hosts_listeners_are_out_of_reach_unless_asked_for: Native,
    the_callers_processes_terminal_and_descriptors_are_out_of_reach: Native,
    what_docker_masks_in_proc_and_sys_is_masked: Native,
    what_docker_masks_is_masked_with_an_image_too: Store,
    dangerous_system_calls_are_refused: Native,
    it_is_never_root_on_the_host: Native,
    started_by_root_it_makes_the_owners_files_and_none_set_uid: Native & Users,
    started_by_root_it_makes_the_owners_files_with_an_image_too: Store,
    ordinary_tools_work_and_a_toolchain_can_be_brought_in: Native,
    tools_find_their_public_files_and_no_credentials: Native,
    an_archive_of_another_users_files_unpacks: Native,
    it_is_the_default_with_no_image_and_no_engine: Native,
    where_namespaces_are_forbidden_it_says_how_to_allow_them: Native,
];

fn every_namespace_is_its_own(w: &World) {
    let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let (inside, outside) = (w.sh(script), w.host(script).ok());
    assert_eq!(
        inside.lines().zip(outside.lines()).filter(|(inside, outside)| inside != outside).count(),
        7
    );
}

fn the_hosts_files_are_out_of_reach_or_read_only(w: &World) {
    let paths = [
        w.write("../home/secret", "x"),
        w.write("file", "x"),
        w.root.join("state"),
        "/etc/shadow".into(),
        "/var/lib".into(),
        "/sys/kernel".into(),
    ];
    for path in paths {
        assert_eq!(
            w.sh(&format!("ls -d {0} /proc/1/root{0} /..{0} 2>/dev/null; true", path.display())),
            ""
        );
    }
    let writes = "for f in /f /usr/f /etc/f /etc/passwd /dev/f /.sandbox/f /.sandbox/guest /proc/sys/kernel/hostname /sys/fs/cgroup/*/*.max; do (echo 1 >>$f) 2>/dev/null && echo $f; done; true";
    assert_eq!(w.sh(writes), "");
    assert_eq!(
        w.sh("ls /dev | xargs; cat /proc/keys"),
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    );
}

fn the_hosts_listeners_are_out_of_reach_unless_asked_for(w: &World) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&w.namespace).unwrap()).unwrap();
    let script = format!(
        "python3 -c \"import socket as s; print(s.socket().connect_ex(('127.0.0.1', {})) == 0, s.socket(s.AF_UNIX).connect_ex('\\0{}') == 0)\"",
        tcp.local_addr().unwrap().port(),
        w.namespace
    );
    w.unset("SANDBOX_NETWORK");
    assert_eq!(w.ok(&["run", &script]), "False False");
    assert_eq!(w.ok(&["run", "--network", "host", &script]), "True True");
    assert!(
        w.error("unsupported", &["run", "--network", "on", "--allow-unenforced", "true"])
            .contains("--network host")
    );
}

fn the_callers_processes_terminal_and_descriptors_are_out_of_reach(w: &World) {
    w.write("probe", "kill -0 $CALLER 2>/dev/null && echo process; (: >/dev/tty) 2>/dev/null && echo terminal; ls -l /proc/*/fd 2>/dev/null | grep -e held -e pts; grep SigIgn /proc/self/status");
    let ran = w.host(
        r#"trap '' INT HUP; script -qec "sandbox run -q -e CALLER=$$ -f probe 7>held" /dev/null"#,
    );
    assert_eq!(ran.ok(), "SigIgn:\t0000000000000000");
}

fn what_docker_masks_in_proc_and_sys_is_masked(w: &World) {
    let masked = "/proc/{acpi,asound,interrupts,kcore,keys,latency_stats,sched_debug,scsi,timer_list,timer_stats} \
        /sys/firmware /sys/devices/virtual/powercap /sys/devices/system/cpu/cpu*/thermal_throttle";
    let in_view = format!(
        r#"for p in {masked}; do [ ! -e $p -o $p -ef /dev/null ] || [ "$(stat -fc %T $p; ls -A $p)" = tmpfs ] || echo $p; done"#
    );
    assert_eq!(w.sh(&in_view), "");
    assert_eq!(w.sh("cat /proc/interrupts; ls /proc/acpi 2>/dev/null; true"), "");
    let writable = r#"for p in /proc/{acpi,bus,fs,irq,sys,sysrq-trigger}; do [ ! -e $p ] || grep -q " $p [^ ]* ro," /proc/mounts || echo $p; done"#;
    assert_eq!(w.sh(writable), "");
}

fn what_docker_masks_is_masked_with_an_image_too(w: &World) {
    what_docker_masks_in_proc_and_sys_is_masked(w);
}

fn dangerous_system_calls_are_refused(w: &World) {
    assert!(w.run(&["exec", "unshare --user true"]).stderr.contains("not permitted"));
    // keyctl, bpf, perf_event_open, io_uring_setup, userfaultfd, clone with a new user namespace, a vsock, and clone3.
    let calls = match std::env::consts::ARCH {
        "x86_64" => {
            "(250,), (321,), (298,), (425,), (323, 1), (56, 0x10000011), (41, 40, 1), (435,)"
        }
        _ => "(219,), (280,), (241,), (425,), (282, 1), (220, 0x10000011), (198, 40, 1), (435,)",
    };
    let script = format!(
        "import ctypes as c\nl = c.CDLL(None, use_errno=True)\nfor call in [{calls}]: l.syscall(*call, 0, 0, 0); print(c.get_errno(), end=' ')"
    );
    assert_eq!(w.ok(&["exec", "python3", "-c", &script]), "1 1 1 1 1 1 1 38");
}

fn it_is_never_root_on_the_host(w: &World) {
    assert_ne!(w.sh("awk '{print $2}' /proc/self/uid_map"), "0");
    // The host's root owns these, and the sandbox's does not.
    assert_eq!(w.sh("stat -c %u /usr /dev/null | xargs; cat /proc/slabinfo /proc/vmallocinfo 2>/dev/null; chmod 666 /dev/null 2>/dev/null; echo $?"), "65534 65534\n1");
    for flags in [&["run", "--mount-cwd"][..], &["run", "--mount-cwd", "--host-user"]] {
        w.ok(&[flags, &["touch ~/f new && whoami"]].concat());
        assert_eq!(w.host("test -O new && rm new").code, 0);
    }
    if !w.target.has(Need::Users) {
        w.error("unsupported", &["exec", "-u", "nobody", "true"]);
    }
}

fn started_by_root_it_makes_the_owners_files_and_none_set_uid(w: &World) {
    for owner in ["4321:4322", "70000:70000"] {
        w.host(&format!("rm -rf .git *; git init -q; touch old; chown -R {owner} .")).ok();
        let script = "echo x >>old; mkdir d; cp /bin/true d/f; git add .; git commit -qm x; chmod g+s d; chmod u+s d/f
            perl -e 'sysopen F, q(made), 65, 04755'; ls";
        assert_eq!(w.ok(&["run", "--mount-cwd", script]), "d\nold");
        let found = w.host("find . -printf '%U:%G\n' | sort -u; find . -perm -4000; git --git-dir=.git log --format=%s");
        assert_eq!(found.ok(), format!("{owner}\nx"));
    }
}

fn started_by_root_it_makes_the_owners_files_with_an_image_too(w: &World) {
    started_by_root_it_makes_the_owners_files_and_none_set_uid(w);
}

fn ordinary_tools_work_and_a_toolchain_can_be_brought_in(w: &World) {
    assert_eq!(w.sh("whoami; echo a b | awk '{print $2}'; getent hosts localhost | wc -l; python3 -c 'import ssl; print(bool(ssl.create_default_context().get_ca_certs()))'"), "root\nb\n1\nTrue");
    w.write("../home/.tool/bin/tool", "#!/bin/sh\necho tool");
    w.host("chmod -R 700 ~/.tool").ok();
    assert_eq!(
        w.ok(&[
            "run",
            "--readonly-dirs",
            "~/.tool:/opt/tool",
            "/opt/tool/bin/tool; touch /opt/tool/f 2>/dev/null; echo $?"
        ]),
        "tool\n1"
    );
}

fn it_is_the_default_with_no_image_and_no_engine(w: &World) {
    ["SANDBOX_RUNTIME", "SANDBOX_NETWORK"].iter().for_each(|name| w.unset(name));
    w.set("DOCKER_HOST", format!("unix://{}/dead", w.root.display()));
    assert_eq!(w.sh("echo ok"), "ok");
    assert_eq!(w.listed()[0]["runtime"], "native");
    w.error(
        "engine_unavailable",
        &["run", "--image", "some/image", "echo never without its image"],
    );
    w.error(
        "image_unavailable",
        &["run", "--runtime=native", "--pull=never", "--image=some/image", "true"],
    );
}

fn where_namespaces_are_forbidden_it_says_how_to_allow_them(w: &World) {
    // The limit is lowered in a user namespace of the case's own, so the machine's stays as it is.
    let forbidden = |command: &str| {
        w.host(&format!("unshare --user --map-root-user sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; {command}'"))
    };
    let ran = forbidden("sandbox doctor");
    assert!(ran.code == 125 && ran.stdout.contains("user.max_user_namespaces"), "{ran:?}");
    let ran = forbidden(&format!(
        "DOCKER_HOST=unix://{}/dead sandbox run --runtime auto touch ran",
        w.root.display()
    ));
    assert!(
        ran.code == 125
            && ran.stderr.contains("user namespaces")
            && ran.stderr.contains("/dead")
            && !w.cwd.join("ran").exists(),
        "{ran:?}"
    );
}

fn tools_find_their_public_files_and_no_credentials(w: &World) {
    crate::skip::without(&["lscpu", "mvn"]);
    for script in ["lscpu | grep -e '^CPU(s)' -e '^Core'", "mvn -v | head -1"] {
        let outside = w.host(&format!("PATH=/usr/bin:/bin; {script}")).stdout;
        assert_ne!(outside, "", "{script}");
        assert_eq!(w.run(&["exec", script]).stdout, outside);
    }
    let private =
        "ls -d /etc/maven/settings.xml /etc/pip.conf /etc/gitconfig /sys/class; echo looked";
    assert_eq!(w.sh(private), "looked");
}

fn an_archive_of_another_users_files_unpacks(w: &World) {
    let owner = w.sh("set -e; mkdir d; touch d/f; tar -cf a.tar --owner 77 --group 78 d; rm -r d; tar xf a.tar; chown 5:6 d; stat -c %u d/f");
    assert_eq!(owner, if w.target.has(Need::Users) { "77" } else { "0" });
    w.fails_with(&["No such file"], &["exec", "chown 0 missing"]);
}

fn what_packages_installed_in_etc_is_there_unless_it_was_edited(w: &World) {
    crate::skip::without(&["dpkg-query"]);
    let listed = w.host("dpkg-query -Wf '${Conffiles}\\n' | grep -v -e /profile -e /skel -e bash.bashrc -e maven/settings | awk 'NF == 2 { print $2 \"  \" $1 }'").ok();
    w.write("sums", listed + "\n");
    let unedited = "md5sum -c sums 2>/dev/null | sed -n 's/: OK$//p'";
    let on_host = w.host(&format!("{unedited} | xargs -I @ find @ -perm -o=r")).ok();
    w.ok(&["put", "sums", "."]);
    let inside = w.sh(unedited);
    let is_own = |path: &&str| ["/etc/nsswitch.conf", "/etc/hosts"].contains(path);
    let missing: Vec<_> = on_host
        .lines()
        .filter(|path| !is_own(path) && !inside.lines().any(|it| it == *path))
        .collect();
    assert!(on_host.lines().count() > 20 && missing.is_empty(), "{missing:?}");
    w.sh("! ls /etc/shadow /etc/machine-id /etc/fstab 2>/dev/null | grep .");
}
