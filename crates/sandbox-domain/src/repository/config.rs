//! The user's git config: which of it a sandbox's repository gets, and which files and programs it names.
//!
//! A sandbox gets the user's name and address, remotes, branches, and the settings that decide what counts as changed.
//! It gets no hook, program or token.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::mounts::directories::GUEST_DIR;

/// The settings that a sandbox gets: a section, whether it has subsections, and its keys. Any other may hold a token or name a program.
#[rustfmt::skip]
const KEPT: [(&str, bool, &[&str]); 11] = [
    ("core", false, &["autocrlf", "eol", "filemode", "symlinks", "ignorecase", "sparsecheckout", "sparsecheckoutcone"]),
    ("extensions", false, &["objectformat", "partialclone"]),
    ("index", false, &["sparse"]),
    ("pull", false, &["rebase", "ff"]),
    ("status", false, &["showuntrackedfiles", "renames"]),
    ("diff", false, &["ignoresubmodules"]),
    ("user", false, &["name", "email"]),
    ("submodule", false, &["active"]),
    ("submodule", true, &["url", "active", "branch", "ignore"]),
    ("branch", true, &["remote", "pushremote", "merge", "rebase"]),
    ("remote", true, &["url", "pushurl", "fetch", "push", "promisor", "partialclonefilter"]),
];
/// The last parts of the keys whose values are commands that `git status`, `diff`, `log` or `commit` may run.
const COMMAND_KEYS: [&str; 10] = [
    "fsmonitor",
    "pager",
    "editor",
    "external",
    "textconv",
    "command",
    "clean",
    "smudge",
    "process",
    "program",
];

/// How the host's git changes a file on its way into the repository and out.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Filter {
    #[default]
    None,
    Lfs,
    /// What git stores is fit to be the file, as a notebook without its outputs is.
    CleanOnly,
    /// What git stores is not, as cipher text.
    Smudged,
}

/// One line of a config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

/// All that git's config files say, the weakest first, each with the file that says it.
#[derive(Debug, Clone, Default)]
pub struct Config(Vec<(PathBuf, Setting)>);

fn parts(key: &str) -> (&str, Option<&str>, &str) {
    let (prefix, name) = key.rsplit_once('.').unwrap_or(("", key));
    prefix.split_once('.').map_or((prefix, None, name), |(section, sub)| (section, Some(sub), name))
}

fn setting(key: impl Into<String>, value: impl Into<String>) -> Setting {
    Setting { key: key.into(), value: value.into() }
}

impl Config {
    /// Reads what `git config --list --null --show-origin` printed.
    pub fn parse(listing: &str) -> Self {
        let (mut fields, mut settings) = (listing.split('\0'), Vec::new());
        while let Some((origin, entry)) = fields.next().zip(fields.next()) {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            settings.extend(
                origin.strip_prefix("file:").map(|file| (file.into(), setting(key, value))),
            );
        }
        Self(settings)
    }

    fn settings(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.0.iter().map(|(_, setting)| setting)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings().rfind(|setting| setting.key == key).map(|setting| &*setting.value)
    }

    /// Whether any of it comes from `file`.
    pub fn is_read_from(&self, file: &Path) -> bool {
        self.0.iter().any(|(origin, _)| origin == file)
    }

    /// Whether `key` has its value from a file in `git_dir`, or from one that is read after those.
    pub fn is_local(&self, key: &str, git_dir: &Path) -> bool {
        let mut local = self.0.iter().skip_while(|(origin, _)| !origin.starts_with(git_dir));
        local.any(|(_, setting)| setting.key == key)
    }

    pub fn is_off(&self, key: &str) -> bool {
        let is_false =
            |value: &str| ["false", "no", "off", "0", ""].contains(&&*value.to_lowercase());
        self.get(key).is_some_and(is_false)
    }

    pub fn uses_sha256(&self) -> bool {
        self.get("extensions.objectformat") == Some("sha256")
    }

    /// Whether it may lack objects that its remote has.
    pub fn is_partial(&self) -> bool {
        self.settings().any(|it| ["promisor", "partialclone"].contains(&parts(&it.key).2))
    }

    /// Whether the user's git takes the repository for one with no work tree.
    pub fn is_bare(&self) -> bool {
        self.get("core.bare").is_some() && !self.is_off("core.bare")
    }

    /// The names of the filters that have a command.
    pub fn filters(&self) -> BTreeSet<&str> {
        let name = |setting: &'_ Setting| match parts(&setting.key) {
            ("filter", name, "clean" | "smudge" | "process") => name.map(str::len),
            _ => None,
        };
        self.settings().filter_map(|it| it.key.get("filter.".len()..)?.get(..name(it)?)).collect()
    }

    /// What the filter that an attribute names does.
    pub fn filter(&self, name: &str) -> Filter {
        let runs = |key| {
            self.get(&format!("filter.{name}.{key}")).is_some_and(|it| !["", "cat"].contains(&it))
        };
        match (runs("clean"), runs("smudge") || runs("process")) {
            (false, false) => Filter::None,
            _ if name == "lfs" => Filter::Lfs,
            (true, false) => Filter::CleanOnly,
            (_, true) => Filter::Smudged,
        }
    }

    /// The files that it is read from, and those that it includes under any condition, whether they exist or not.
    pub fn files(&self, home: Option<&Path>) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::new();
        for (origin, Setting { key, value }) in &self.0 {
            files.insert(origin.clone());
            if let ("include" | "includeif", _, "path") = parts(key) {
                files.insert(expanded(value, origin.parent().unwrap_or(origin), home));
            }
        }
        files
    }

    /// The value of a key that names a path, where a relative one starts at `top`.
    pub fn path(&self, key: &str, top: &Path, home: Option<&Path>) -> Option<PathBuf> {
        self.get(key).filter(|value| !value.is_empty()).map(|value| expanded(value, top, home))
    }

    /// Each word of its commands, as a path. Those that are files may be programs that git runs.
    pub fn words_of_commands(&self, top: &Path, home: Option<&Path>) -> BTreeSet<PathBuf> {
        let is_command = |it: &&Setting| {
            it.key.starts_with("pager.") || COMMAND_KEYS.contains(&parts(&it.key).2)
        };
        let commands = self.settings().filter(is_command).map(|setting| &setting.value);
        let words =
            commands.flat_map(|command| command.split([' ', '\t', '"', '\'', ';', '|', '&']));
        words.filter(|word| !word.is_empty()).map(|word| expanded(word, top, home)).collect()
    }

    /// The settings that a sandbox's repository takes over. No URL in them has a credential.
    fn shared(&self) -> Vec<Setting> {
        let mut shared = Vec::new();
        for Setting { key, value } in self.settings() {
            let (section, subsection, name) = parts(key);
            let is_kept = |(kept, has_sub, names): &(&str, bool, &[&str])| {
                *kept == section && *has_sub == subsection.is_some() && names.contains(&name)
            };
            if KEPT.iter().any(is_kept) {
                let subsection = subsection.map(|it| format!(".{}", without_credentials(it)));
                let key = format!("{section}{}.{name}", subsection.unwrap_or_default());
                shared.push(setting(key, without_credentials(value)));
            }
        }
        let has_extensions = shared.iter().any(|it| it.key.starts_with("extensions."));
        let format = if has_extensions || self.is_partial() { "1" } else { "0" };
        shared.insert(0, setting("core.repositoryformatversion", format));
        if self.filter("lfs") == Filter::Lfs {
            // The image's own Git LFS, if it has one, sets `process`, which git prefers.
            for verb in ["clean", "smudge"] {
                shared.push(setting(
                    format!("filter.lfs.{verb}"),
                    format!("{GUEST_DIR}/guest lfs {verb}"),
                ));
            }
            shared.push(setting("filter.lfs.required", "true"));
            shared.push(setting("lfs.skipdownloaderrors", "true"));
        }
        shared
    }

    /// A copy's settings.
    pub fn for_copy(&self) -> Vec<Setting> {
        let mut settings = self.shared();
        // After a sync, the user's commits are in the files already, and only these let git go on to take them.
        settings.extend(["rebase.autostash", "merge.autostash"].map(|key| setting(key, "true")));
        settings
    }

    /// The settings of a mounted repository's own git directory.
    pub fn for_mount(&self, is_bare: bool) -> Vec<Setting> {
        let mut settings = self.shared();
        settings.push(setting("core.bare", is_bare.to_string()));
        let hooks = self.get("core.hookspath").filter(|path| !path.starts_with(['/', '~']));
        settings.extend(hooks.map(|path| setting("core.hookspath", path)));
        // With no command, git then refuses such a file, and does not commit it unfiltered.
        let others = self.filters().into_iter().filter(|name| *name != "lfs");
        settings.extend(others.map(|name| setting(format!("filter.{name}.required"), "true")));
        settings
    }
}

fn expanded(path: &str, base: &Path, home: Option<&Path>) -> PathBuf {
    match path.strip_prefix("~/").zip(home) {
        Some((rest, home)) => home.join(rest),
        None => base.join(path),
    }
}

/// The text of a config file with these settings.
pub fn file_with(settings: &[Setting]) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let (mut text, mut last_header) = (String::new(), String::new());
    for Setting { key, value } in settings {
        let (section, subsection, name) = parts(key);
        let subsection = subsection.map(|it| format!(" {}", quoted(it))).unwrap_or_default();
        let header = format!("[{section}{subsection}]\n");
        if header != last_header {
            text += &header;
            last_header = header;
        }
        text += &format!("\t{name} = {}\n", quoted(value));
    }
    text
}

/// Strips a URL's user, password and query, since a token may be in any of them. Only ssh's user is no secret.
fn without_credentials(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    // The last `@` of all, since people leave `/` and `@` in a password as they are.
    let (user, place) = match rest.rsplit_once('@') {
        Some((before, after)) if before.contains(':') || !before.contains('/') => {
            (Some(before), after)
        }
        _ => (None, rest),
    };
    let place = place.split(['?', '#']).next().unwrap_or_default();
    match user.filter(|user| scheme.contains("ssh") && !user.contains(':')) {
        Some(user) => format!("{scheme}://{user}@{place}"),
        None => format!("{scheme}://{place}"),
    }
}
