//! What goes into a copy, and what may come back.

use std::collections::BTreeMap;

use sandbox_domain::Result;
use sandbox_domain::working_copy::apply::{ApplyVerdict, UsersDirectory, UsersFile, judge};
use sandbox_domain::working_copy::git_directory::config_for_copy;
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::working_copy::{Difference, FileVersion, InnerPath, VersionKind};

fn path(text: &str) -> InnerPath {
    InnerPath::new(text).unwrap()
}

fn version(digest: &str) -> Option<FileVersion> {
    Some(FileVersion { kind: VersionKind::File, size: 1, digest: digest.into() })
}

/// One that ignores letter case.
struct Disk(BTreeMap<InnerPath, FileVersion>);

impl UsersDirectory for Disk {
    fn present(&self, path: &InnerPath) -> Result<UsersFile> {
        Ok(
            match self
                .0
                .iter()
                .find(|(there, _)| there.as_bytes().eq_ignore_ascii_case(path.as_bytes()))
            {
                Some((there, version)) if there == path => UsersFile::Is(version.clone()),
                Some((there, _)) => UsersFile::SpelledOtherwise(there.clone()),
                None => UsersFile::Nothing,
            },
        )
    }

    fn link_at(&self, _: &InnerPath) -> Option<Vec<u8>> {
        None
    }
}

#[test]
fn where_case_is_ignored_a_rename_is_carried_but_no_other_file_is_overwritten() {
    let disk = Disk([".env", "Readme"].map(|name| (path(name), version("1").unwrap())).into());
    let change = |name, old, new| Difference { path: path(name), old, new, target: None };
    let changes = [
        change(".ENV", None, version("2")),
        change("README", None, version("1")),
        change("Readme", version("1"), None),
        change("Sandbox.TOML", None, version("2")),
    ];
    let verdicts = judge(&changes, &[path("sandbox.toml")], &disk).unwrap();
    assert!(matches!(
        verdicts[..],
        [
            ApplyVerdict::Conflict,
            ApplyVerdict::Write,
            ApplyVerdict::Write,
            ApplyVerdict::LeaveOut(_)
        ]
    ));
}

#[test]
fn no_credential_or_program_of_a_repositorys_config_goes_into_the_copy() {
    let urls = [
        "https://SECRET@host/r",
        "https://u:SE/CR@SECRET@host/r",
        "https://host/r?token=SECRET",
        "ssh://u:SECRET@host/r",
    ];
    let others = [
        "credential.helper",
        "http.https://host/.extraheader",
        "core.sshcommand",
        "url.https://SECRET@host/.insteadof",
        "alias.x",
    ];
    let remotes = urls.iter().map(|url| format!("remote.o.url\n{url}\0remote.{url}.fetch\nx\0"));
    let listing: String =
        remotes.chain(others.iter().map(|key| format!("{key}\nSECRET\0"))).collect();
    let config =
        config_for_copy(&(listing + "remote.s.url\ngit@host:r\0user.name\nA \"B\"\n[core]\0"));
    assert!(!config.contains("SECRET") && config.matches("host/r").count() == 8, "{config}");
    assert!(
        config.contains("\"git@host:r\"") && config.ends_with("name = \"A \\\"B\\\"\\n[core]\"\n"),
        "{config}"
    );
}

#[test]
fn a_marker_of_format_1_is_read() {
    let sample = br#"{"format": 1, "folder": "/p", "incarnation": "i", "boot": "b", "is_whole": true, "git_folders": [".bare"]}"#;
    assert_eq!(CopyMarker::decode(sample).unwrap().unwrap().git_dirs, [".bare"]);
}
