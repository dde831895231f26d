use crate::world::{World, lab};

crate::cases![a_pull_uses_the_stored_login: Engine];

fn a_pull_uses_the_stored_login(w: &World) {
    let registry = std::fs::read_to_string(lab().join("registry/address")).unwrap();
    let image = format!("{}/{}", registry.trim(), w.namespace);
    // tester:password, as xtask/lab/registry sets it up.
    let login = w.write(
        "../home/.docker/config.json",
        format!(r#"{{"auths": {{"{}": {{"auth": "dGVzdGVyOnBhc3N3b3Jk"}}}}}}"#, registry.trim()),
    );
    w.engine(&["tag", &w.image("busybox"), &image]).ok();
    w.engine(&["push", &image]).ok();
    w.engine(&["rmi", &image]).ok();
    w.set("SANDBOX_IMAGE", &image);

    w.error("image_unavailable", &["run", "--pull", "never", "true"]);
    std::fs::rename(&login, w.root.join("login")).unwrap();
    assert!(w.error("image_unavailable", &["run", "true"]).contains("login"));
    std::fs::rename(w.root.join("login"), &login).unwrap();
    assert_eq!(w.ok(&["run", "echo pulled"]), "pulled");
    // Progress is for a terminal alone.
    assert!(
        w.host("script -qec 'TERM=xterm sandbox run --pull always true' /dev/null")
            .ok()
            .contains("pulling")
    );
    assert_eq!(w.run(&["run", "--pull", "always", "true"]).stderr, "");
    w.engine(&["rmi", &image]).ok();
}
