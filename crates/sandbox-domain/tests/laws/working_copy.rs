//! What goes into a copy, and what may come back.

use std::collections::BTreeMap;

use sandbox_domain::Result;
use sandbox_domain::repository::config::{Config, file_with};
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::working_copy::three_way::{Destination, Direction, Judge, Present, Verdict};
use sandbox_domain::working_copy::{
    Contents, Difference, FileVersion, InnerPath, VersionKind, apply,
};

fn path(text: &str) -> InnerPath {
    InnerPath::new(text).unwrap()
}

fn version(digest: u8) -> Option<FileVersion> {
    Some(FileVersion { kind: VersionKind::File, size: 1, digest: [digest; 32] })
}

/// One that ignores letter case, and has only binary files.
struct Disk(BTreeMap<InnerPath, FileVersion>);

impl Destination for Disk {
    fn present(&self, path: &InnerPath) -> Result<Present> {
        let is_alike = |there: &InnerPath| there.as_bytes().eq_ignore_ascii_case(path.as_bytes());
        Ok(match self.0.iter().find(|(there, _)| is_alike(there)) {
            Some((there, version)) if there == path => Present::Is(*version),
            Some((there, _)) => Present::SpelledOtherwise(there.clone()),
            None => Present::Nothing,
        })
    }
}

impl Contents for Disk {
    fn text(&self, _: &FileVersion) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn keep(&self, _: VersionKind, _: &[u8]) -> Result<FileVersion> {
        unreachable!("nothing merges")
    }
}

#[test]
fn where_case_is_ignored_a_rename_is_carried_but_no_other_file_is_overwritten() {
    let disk = Disk([".env", "Readme"].map(|name| (path(name), version(1).unwrap())).into());
    let change = |name, old, new| Difference { path: path(name), old, new };
    let changes = vec![
        change(".ENV", None, version(2)),
        change("README", None, version(1)),
        change("Readme", version(1), None),
    ];
    let judge =
        Judge { direction: Direction::ToHost, markers: false, destination: &disk, contents: &disk };
    let verdicts: Vec<_> =
        judge.steps(changes, Ok).unwrap().iter().map(|step| step.verdict).collect();
    assert!(matches!(verdicts[..], [Verdict::Conflict, Verdict::Write(_), Verdict::Write(_)]));
    assert!(apply::is_protected(&path("Sandbox.TOML"), &[path("sandbox.toml")]));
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
    let remotes = urls
        .iter()
        .flat_map(|url| [format!("remote.o.url\n{url}"), format!("remote.{url}.fetch\nx")]);
    let settings = remotes.chain(others.iter().map(|key| format!("{key}\nSECRET")));
    let settings =
        settings.chain(["remote.s.url\ngit@host:r", "user.name\nA \"B\"\n[core]"].map(Into::into));
    let listing: String = settings.map(|setting| format!("file:config\0{setting}\0")).collect();
    let config = Config::parse(&listing);
    assert!(!file_with(&config.for_mount(false)).contains("SECRET"));
    let config = file_with(&config.for_copy());
    assert!(!config.contains("SECRET") && config.matches("host/r").count() == 8, "{config}");
    assert!(
        config.contains("\"git@host:r\"") && config.contains("name = \"A \\\"B\\\"\\n[core]\"\n"),
        "{config}"
    );
}

#[test]
fn a_marker_of_format_1_is_read() {
    let sample = br#"{"format": 1, "folder": "/p", "incarnation": "i", "boot": "b", "is_whole": true, "git_folders": [".bare"]}"#;
    assert_eq!(CopyMarker::decode(sample).unwrap().unwrap().git_dirs, [".bare"]);
}
