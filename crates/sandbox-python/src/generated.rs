//! The package's files that follow from others: the keywords, and the blocking twin of the asyncio API.

use std::fs;
use std::path::PathBuf;

use sandbox::internal::{SETTINGS, Setting, Shape};

/// What turns asyncio code into blocking code, in this order.
const UNASYNC: [(&str, &str); 9] = [
    ("async ", ""),
    ("await ", ""),
    ("__aenter__", "__enter__"),
    ("__aexit__", "__exit__"),
    ("__aiter__", "__iter__"),
    (".aclose()", ".close()"),
    ("wait_in_loop", "wait_in_thread"),
    ("opens_in_loop", "opens_in_thread"),
    ("Async", ""),
];

fn package() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("python/sandbox_rs")
}

/// Checks that the package's file `name` has `content`. Under `cargo xtask docs`, it writes the file first.
fn check(name: &str, source: &str, content: &str) {
    let path = package().join(name);
    let content = format!("# Written by `cargo xtask docs` from {source}.\n{content}");
    if std::env::var_os("SANDBOX_WRITE_DOCS").is_some() {
        fs::write(&path, &content).unwrap();
    }
    let found = fs::read_to_string(&path).unwrap_or_default();
    assert!(found == content, "{name} is out of date: run `cargo xtask docs`");
}

fn python_type(setting: &Setting) -> &'static str {
    match (setting.key, setting.row.shape) {
        ("network", _) => "bool | str",
        ("cpus", _) => "float",
        ("cwd", _) => "str",
        ("volumes" | "kube_tolerations", _) => "Sequence[str | Mapping[str, object]]",
        (_, Shape::Switch) => "bool",
        (_, Shape::One("N")) => "int",
        (_, Shape::One("SIZE" | "WHICH" | "GID" | "UID[:GID]")) => "int | str",
        (_, Shape::One("DURATION")) => "float | str",
        (_, Shape::One("FILE" | "DIR" | "PROGRAM")) => "str | PathLike[str]",
        (_, Shape::One(_)) => "str",
        (_, Shape::NoFlag | Shape::Many("KEY=VALUE" | "RESOURCE=AMOUNT" | "NAME=COMMAND")) => {
            "Mapping[str, str]"
        }
        (_, Shape::Many(_)) => "Sequence[str]",
    }
}

#[test]
fn the_generated_keywords_are_the_settings() {
    let keyword = |setting: &Setting| {
        let (key, kind) = (setting.key, python_type(setting));
        format!("    {key}: {kind} | None\n")
    };
    let explained = |setting: &Setting| {
        format!("    {}: {}. Default: {}.\n", setting.key, setting.row.help, setting.row.default)
    };
    let head = [
        "from collections.abc import Mapping, Sequence",
        "from os import PathLike",
        "from typing import TypedDict",
        "\n",
        "class Settings(TypedDict, total=False):",
        "    \"\"\"Every setting, as a keyword. `None` is the same as leaving it out.\n\n",
    ];
    let keywords: String = SETTINGS.iter().map(keyword).collect();
    let explanations: String = SETTINGS.iter().map(explained).collect();
    let content = format!("{}{explanations}    \"\"\"\n\n{keywords}", head.join("\n"));
    check("_keywords.py", "the table of settings", &content);
}

#[test]
fn the_generated_blocking_api_is_the_asyncio_one() {
    for file in fs::read_dir(package().join("_asyncio")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".py") {
            let source = format!("_asyncio/{name}");
            let mut code = fs::read_to_string(package().join(&source)).unwrap();
            for (asynchronous, blocking) in UNASYNC {
                code = code.replace(asynchronous, blocking);
            }
            check(&format!("_blocking/{name}"), &source, &code);
        }
    }
}
