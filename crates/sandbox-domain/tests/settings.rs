//! What each kind of setting accepts, and what it refuses.

use std::path::Path;

use sandbox_domain::Result;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Draft, Given, Input, Options, Setting, Value};

/// `text` is as a flag or variable has it.
fn read(key: &str, text: &str) -> Result<(Given, Options)> {
    let (value, mut draft) = (Value::Loose(text.into()), Draft::default());
    let input = Input {
        value: &value,
        resolve: &|path| Ok(Path::new("/here").join(path)),
        here: &|| Ok("/here".into()),
    };
    (Setting::named(key).unwrap().read)(&mut draft, &input)?;
    Ok(draft.finish())
}

#[test]
fn a_creation_setting_is_shown_as_what_it_was_read_as() {
    for (key, text, shown) in [
        ("image", " host:5000/a_b@sha256:0 ", "host:5000/a_b@sha256:0"),
        ("cpus", "1.5", "1.5"),
        ("cpus", "0", "0"),
        ("memory", "16m", "16m"),
        ("memory", "0", "0"),
        ("pids", "16", "16"),
        ("pids", "0", "0"),
        ("network", "No", "off"),
        ("network", "yes", "on"),
        ("network", "host", "host"),
        ("idle_timeout", "1.5h", "90m"),
        ("volumes", "a:b/c:/d//e/.:ro,z", "/here/a:b/c:/d/e:ro,z"),
        ("volumes", "a-1:/d:Z,rw", "a-1:/d:Z"),
        ("volumes", "~:/d", "/here/~:/d"),
        ("volumes", r#"[{"source": "/a", "target": "/d", "read_only": true}]"#, "/a:/d:ro"),
        ("readonly_dirs", "a:/d:ro", "/here/a:/d"),
        ("engine_binary", "podman", "podman"),
        ("engine_binary", "bin/podman", "/here/bin/podman"),
        ("kube_namespace", "team-1", "team-1"),
        ("kube_node_selector", r#"{"a": true}"#, "a: true"),
        ("kube_node_selector", "a=b=c", "a: b=c"),
        ("kube_tolerations", "a=b:NoExecute", "a=b:NoExecute"),
        ("kube_tolerations", r#"[{"key": "a", "effect": "NoSchedule"}]"#, "a:NoSchedule"),
    ] {
        let found = read(key, text).unwrap().0.display_values().remove(key).unwrap();
        assert_eq!(found.replace(['[', ']', '{', '}', '"'], ""), shown, "{key}");
    }
}

#[test]
fn a_bad_value_is_refused() {
    let long = "a".repeat(513);
    let cases: &[(&str, &[&str])] = &[
        ("image", &["", "-flag", "a b", "a/../b", &long, "a\0"]),
        ("cpus", &["0.001", "-1", "nan"]),
        ("memory", &["15m", "0.5", "9999999t"]),
        ("pids", &["15", "4194305", "1.5"]),
        ("persistent", &["maybe"]),
        ("idle_timeout", &["6000w"]),
        (
            "volumes",
            &[
                ":/d",
                "/a",
                "/a:/",
                "/a:/proc/x",
                "/a:/.sandbox",
                "/a:/b/../c",
                "/a:/b\x1bc",
                "-a:/d",
                "a b:/d",
            ],
        ),
        ("volumes", &["/a:/d:ro,rw", "/a:/d:z,Z", "/a:/d:exec", "[", r#"[{"source": "/a"}]"#]),
        (
            "volumes",
            &[
                r#"[{"source": "/a", "target": "/d", "readonly": true}]"#,
                r#"[{"source": "/a", "target": "d"}]"#,
            ],
        ),
        ("readonly_dirs", &["/a:/d:rw"]),
        ("kube_namespace", &["Team"]),
        ("kube_tolerations", &["a:Never"]),
        ("cwd", &["relative", "~user"]),
        ("env", &["NO_VALUE", "1A=b"]),
        ("forward_env", &["A=b"]),
        ("label_namespace", &["a b", "-a"]),
    ];
    for (key, texts) in cases {
        for text in *texts {
            assert!(read(key, text).is_err(), "{key} = {text:?}");
        }
    }
}

#[test]
fn a_calls_settings_keep_their_text() {
    for dir in ["/a", "~", "~/a"] {
        assert_eq!(read("cwd", dir).unwrap().1.cwd.unwrap(), dir);
    }
    for (text, expected) in [("A, B,", &["A", "B"][..]), (r#"["A"]"#, &["A"]), ("", &[])] {
        let names = read("forward_env", text).unwrap().1.forward_env;
        assert_eq!(Vec::from_iter(names.iter().map(|name| name.as_str())), expected);
    }
    assert_eq!(read("env", "A=b=c").unwrap().1.env[&"A".parse().unwrap()].expose(), "b=c");
    assert!(read("label_namespace", "team_1.a-b").is_ok());
    assert_eq!(read("extra_args", "--a=b,c").unwrap().0.extra_args.unwrap(), ["--a=b,c"]);
}

#[test]
fn an_empty_variable_is_unset_and_a_relative_base_directory_is_not_used() {
    let variables = [("EMPTY", ""), ("ABSOLUTE", "/a"), ("RELATIVE", "a")];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    let caller = Caller { variables, home: Some("/home".into()), here: None };
    assert_eq!(["EMPTY", "RELATIVE"].map(|name| caller.text(name)), [None, Some("a")]);
    let dirs = ["ABSOLUTE", "RELATIVE"].map(|name| caller.base_dir(name, "usual").unwrap());
    assert_eq!(dirs, [Path::new("/a"), Path::new("/home/usual")]);
}

#[test]
fn a_settings_other_names_follow_from_its_row() {
    let setting = Setting::named("mount_cwd").unwrap();
    assert_eq!(
        (&*setting.variable(), setting.row.hermes),
        ("SANDBOX_MOUNT_CWD", "docker_mount_cwd_to_workspace")
    );
}
