use crate::process::eventually;
use crate::target::Need;
use crate::world::World;

crate::cases![
    only_the_planned_privileges_remain,
    scratch_directories_have_their_options: MountOptions,
    with_the_network_off_there_is_only_loopback: NetworkOff,
    the_network_is_on_when_asked_for_on_an_engine: Engine & Kernel,
    orphans_are_reaped,
    doctor_tries_the_runtime_and_agrees_with_what_it_declares: Kernel,
    doctor_keeps_the_network_off: Cli,
];

fn only_the_planned_privileges_remain(w: &World) {
    // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID.
    let expected =
        "CapEff:\t00000000000000eb\nCapBnd:\t00000000000000eb\nNoNewPrivs:\t1\nSeccomp:\t2";
    if w.target.has(Need::Gvisor) {
        // It filters its own calls to the host, and its /proc does not show the last two.
        let (capabilities, _) = expected.split_once("\nNoNewPrivs").unwrap();
        assert_eq!(w.sh("grep -E '^Cap(Eff|Bnd):' /proc/self/status"), capabilities);
        assert_eq!(
            w.sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'"),
            "1"
        );
        assert!(w.sh("dmesg").contains("gVisor"));
    } else {
        assert_eq!(
            w.sh("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status"),
            expected
        );
    }
    let mount = "import ctypes, errno
failed = ctypes.CDLL(None, use_errno=True).mount(b'none', b'/tmp', b'tmpfs', 0, None)
print(errno.errorcode[ctypes.get_errno()] if failed else 'mounted')";
    // The second is AppArmor's, where that is asked first.
    let refusal = w.ok(&["exec", "python3", "-c", mount]);
    assert!(["EPERM", "EACCES"].contains(&&*refusal), "{refusal}");
}

fn scratch_directories_have_their_options(w: &World) {
    if w.target.has(Need::Images) {
        // Debian has files in /root, which is then not in memory.
        w.use_image("busybox");
    }
    let script = r#"for d in /tmp /var/tmp /run /workspace /root /home; do cp /bin/true $d/; $d/true 2>/dev/null; echo $d $? $(grep " $d " /proc/mounts | grep -c nosuid); done
        df -m /tmp /var/tmp /run /dev/shm | awk '{print $2}' | xargs"#;
    assert_eq!(
        w.ok(&["run", "--memory", "0", "--tmp-size", "512m", script]),
        "/tmp 0 1\n/var/tmp 126 1\n/run 126 1\n/workspace 0 1\n/root 0 1\n/home 0 1\n1M-blocks 512 256 64 1024"
    );
}

const INTERFACES: &str = "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs";

fn with_the_network_off_there_is_only_loopback(w: &World) {
    assert_eq!(w.ok(&["run", INTERFACES]), "lo");
}

fn the_network_is_on_when_asked_for_on_an_engine(w: &World) {
    w.set("SANDBOX_NETWORK", "on");
    assert_eq!(w.ok(&["run", INTERFACES]), "lo eth0");
}

fn orphans_are_reaped(w: &World) {
    w.sh("for i in 1 2 3; do (sleep .1 &); done");
    eventually("no zombie or sleep is left", || {
        w.sh("cat /proc/[0-9]*/stat 2>/dev/null | grep -c -e ') Z' -e '(sleep)'; true") == "0"
    });
}

fn doctor_tries_the_runtime_and_agrees_with_what_it_declares(w: &World) {
    let checkup = &w.json(&["doctor"])[0];
    assert!(checkup["works"] == true && checkup["tried"] == true, "{checkup}");
    for (name, need) in [
        ("memory", Need::MemoryLimit),
        ("pids", Need::PidLimit),
        ("mount_options", Need::MountOptions),
        ("network_off", Need::NetworkOff),
    ] {
        // Whoever runs the suite may have cgroups of their own, beyond what their target declares.
        let enforced = checkup["enforces"].as_array().unwrap().contains(&name.into());
        assert!(
            enforced == w.target.has(need) || (enforced && w.target.name == "native-self"),
            "{name}: {checkup}"
        );
    }
}

fn doctor_keeps_the_network_off(w: &World) {
    let calls = w.host(
        r#"printf '#!/bin/sh\necho "$@" >>%s/calls\nexec %s "$@"\n' "$PWD" "${SANDBOX_ENGINE_BINARY:-docker}" >spy
        chmod +x spy && sandbox doctor --engine-binary ./spy --network off >&2 && grep ^create calls"#,
    );
    assert!(calls.ok().contains("--network=none"));
}
