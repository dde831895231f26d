//! What a task relies on under Docker: its capabilities, its directories and its entrypoint.

use super::builds::remove_built_images;
use crate::notices::{notice, notice_kinds};
use crate::process::eventually;
use crate::servers::Servers;
use crate::world::World;

crate::cases![
    dockers_privileges_let_set_id_programs_work: Images & Snapshots & Kernel,
    dockers_privileges_are_its_capabilities_and_no_more: Images & Kernel,
    the_images_temporary_directories_are_its_own: Images & Kernel,
    an_entrypoint_runs_beside_the_commands_however_it_ends: Images & Snapshots & Kernel,
    the_gate_takes_no_port_from_a_server: Store,
];

const SET_ID: &str = r"set -e; cd /srv; mkdir shared; chgrp 77 shared; chmod 2770 shared; stat -c %a shared
    cp /usr/bin/id own; chmod u+s own; su nobody -s /bin/sh -c '/srv/own -u'; chroot / true
    echo 'nobody ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/all; su nobody -s /bin/sh -c 'sudo id -u'
    mkdir -p /run/sshd ~/.ssh; ssh-keygen -qN '' -f ~/.ssh/id_rsa -t ed25519; cp ~/.ssh/id_rsa.pub ~/.ssh/authorized_keys; /usr/sbin/sshd
    until ssh -qo StrictHostKeyChecking=no localhost echo over ssh; do sleep 0.1; done";

fn dockers_privileges_let_set_id_programs_work(w: &World) {
    w.use_image("services");
    let with_dockers =
        ["run", "--timeout", "60", "--layout", "image", "--privileges", "docker", SET_ID];
    assert_eq!(w.ok(&with_dockers), "2770\n0\n0\nover ssh");
    let result = w.json(&["run", "--user", "nobody", "sudo true"]);
    assert!(
        ["--user root", "--privileges"]
            .iter()
            .all(|hint| notice(&result, "protected").contains(hint)),
        "{result}"
    );
}

fn dockers_privileges_are_its_capabilities_and_no_more(w: &World) {
    w.use_image("busybox");
    let script = "awk '/CapBnd|NoNewPrivs|Seccomp:/ { print $2 }' /proc/self/status; mount -t tmpfs x /tmp 2>/dev/null || echo refused";
    assert_eq!(w.ok(&["run", "--privileges", "docker", script]), "00000000a80425fb\n0\n2\nrefused");
}

fn the_images_temporary_directories_are_its_own(w: &World) {
    let script = "touch /srv/f; python3 -c 'import os; os.rename(\"/srv/f\", \"/tmp/f\"); os.rename(\"/tmp/f\", \"/var/tmp/f\")' && ls -d /run/lock";
    assert_eq!(w.ok(&["run", "--layout", "image", script]), "/run/lock");
}

fn an_entrypoint_runs_beside_the_commands_however_it_ends(w: &World) {
    w.unset("SANDBOX_IMAGE");
    w.set("DOCKER_BUILDKIT", "0");
    w.set("SANDBOX_ENV", "GIVEN=yes");
    let write = |entrypoint: &str| {
        let (image, namespace) = (w.image("busybox"), &w.namespace);
        w.write(
            "Dockerfile",
            format!("FROM {image}\nLABEL {namespace}-built=1\nENV OWN=1\n{entrypoint}\n"),
        );
    };
    let open = [
        "exec",
        "--recreate",
        "--dockerfile",
        "Dockerfile",
        "--entrypoint",
        "keep",
        "--layout",
        "image",
        "id -u",
    ];
    for (entrypoint, user, logged) in [
        (
            r#"ENTRYPOINT ["sh", "-c", "echo $OWN $GIVEN $0; sleep 600"]"#.to_owned()
                + "\nCMD [\"argument\"]",
            "0",
            "1 yes argument",
        ),
        (r#"ENTRYPOINT ["su", "app", "-c", "id -u; exec sleep 600"]"#.into(), "0", "1000"),
        ("USER app\nCMD id -u; exit 3".into(), "1000", "1000"),
    ] {
        write(&entrypoint);
        let result = w.json(&open);
        assert_eq!(result["stdout"], format!("{user}\n"), "{result}");
        assert!(!notice_kinds(&result).contains(&"image_ignored"), "{result}");
        let job = w.json(&["job", "ls"])[0]["id"].to_string();
        eventually("it has written its log", || {
            w.ok(&["job", "logs", job.trim_matches('"')]) == logged
        });
    }
    write("CMD echo started >>/starts; sleep 600");
    w.ok(&open);
    for starts in ["1", "2"] {
        eventually("it has started", || w.run(&["exec", "wc -l </starts"]).stdout == starts);
        w.ok(&["stop"]);
    }
    w.ok(&["rm", "--purge"]);
    remove_built_images(w);
}

fn the_gate_takes_no_port_from_a_server(w: &World) {
    let servers = Servers::start(w);
    w.use_image("services");
    let script = "nginx && curl -s localhost | grep -c '<title>.*nginx' && curl -so /dev/null http://files.test/ && getent hosts files.test";
    let said = w.ok(&[
        "run",
        "--layout",
        "image",
        "--privileges",
        "docker",
        "--allow",
        &servers.rule("files.test:80", "http"),
        script,
    ]);
    assert!(said.starts_with("1\n198.1"), "{said}");
    assert_eq!(servers.requests().len(), 1);
}
