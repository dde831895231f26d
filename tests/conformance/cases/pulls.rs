use crate::world::World;

crate::cases![
    a_pull_uses_the_stored_login: Engine & Kernel,
    any_password_is_sent_from_any_of_the_usual_files: Engine & Kernel & Api,
];

/// Puts an image in the registry alone, and uses it. Gives the registry, the image and the file with the login.
pub fn pushed(w: &World) -> (String, String, std::path::PathBuf) {
    let (registry, login) = (w.registry(), w.log_in());
    let image = format!("{registry}/{}/app", w.namespace);
    w.engine(&["tag", &w.image("busybox"), &image]).ok();
    w.engine(&["push", &image]).ok();
    w.engine(&["rmi", &image]).ok();
    w.set("SANDBOX_IMAGE", &image);
    (registry, image, login)
}

fn any_password_is_sent_from_any_of_the_usual_files(w: &World) {
    let (registry, image, login) = pushed(w);
    std::fs::write(login, r#"{"credsStore": "locked"}"#).unwrap();
    w.host("printf '#!/bin/sh\ncat >/dev/null; echo the keychain is locked; exit 1' >docker-credential-locked; chmod +x docker-c*").ok();
    let refusal = w.host("PATH=$PWD:$PATH sandbox run true").stderr;
    assert!(
        refusal.contains("docker-credential-locked failed: the keychain is locked"),
        "{refusal}"
    );

    let key = format!("{registry}/{}", w.namespace);
    let file = serde_json::json!({"auths": {key: {"username": "odd", "password": "~~~???>>>"}}});
    w.write("../home/.config/containers/auth.json", file.to_string());
    assert_eq!(w.ok(&["run", "echo pulled"]), "pulled");
    w.engine(&["rmi", &image]).ok();
}

fn a_pull_uses_the_stored_login(w: &World) {
    let (_, image, login) = pushed(w);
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
