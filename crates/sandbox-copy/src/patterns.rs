//! Patterns that are written as in `.gitignore`, where no git can be asked: settings, a directory that is no repository, and a sandbox's own files.

use std::collections::HashMap;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, Result};

/// The patterns of a setting or an option.
pub struct Patterns(Gitignore);

impl Patterns {
    /// `what` names the setting in an error.
    pub fn new(what: &str, patterns: &[String]) -> Result<Self> {
        let invalid =
            |error| Error::invalid(format!("{what}: {error}"), "write it as a line of .gitignore");
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            let pattern =
                pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern);
            builder.add_line(None, pattern).map_err(invalid)?;
        }
        builder.build().map(Self).map_err(invalid)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, path: &InnerPath, is_dir: bool) -> bool {
        self.0.matched_path_or_any_parents(path.as_path(), is_dir).is_ignore()
    }
}

/// The ignore files of a tree, by their directories. `None` is the top.
#[derive(Default)]
pub struct IgnoreFiles(HashMap<Option<InnerPath>, Layer>);

struct Layer {
    patterns: Gitignore,
    /// No rule from above holds in a repository.
    is_repository: bool,
}

impl IgnoreFiles {
    /// Adds a directory's files, the weakest first.
    pub fn add(&mut self, dir: Option<InnerPath>, files: &[Vec<u8>], is_repository: bool) {
        let mut builder = GitignoreBuilder::new(".");
        for text in files {
            for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
                // Git too passes over a line that is no pattern.
                let _ = builder.add_line(None, &escape_braces(line));
            }
        }
        let patterns = builder.build().unwrap_or_else(|_| Gitignore::empty());
        self.0.insert(dir, Layer { patterns, is_repository });
    }

    /// Whether they ignore `path`, or a directory that it is in, within the innermost repository.
    pub fn ignore(&self, path: &InnerPath, is_dir: bool) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let dirs: Vec<_> = [None].into_iter().chain(path.dirs().map(Some)).collect();
        let mut layers = Vec::new();
        let mut is_ignored = false;
        for (at, dir) in dirs.iter().enumerate() {
            if let Some(layer) = self.0.get(dir) {
                if layer.is_repository {
                    (layers, is_ignored) = (Vec::new(), false);
                }
                layers.push((dir, &layer.patterns));
            }
            let (step, is_dir) =
                dirs.get(at + 1).and_then(Option::as_ref).map_or((path, is_dir), |dir| (dir, true));
            // The innermost file with a matching pattern decides.
            let decision = |(dir, patterns): &(&Option<InnerPath>, &Gitignore)| {
                let matched = patterns.matched(step.relative_to(dir.as_ref())?.as_path(), is_dir);
                (!matched.is_none()).then(|| matched.is_ignore())
            };
            is_ignored = is_ignored || layers.iter().rev().find_map(decision) == Some(true);
        }
        is_ignored
    }
}

/// Escapes braces, which to the library are a choice, and to git only characters.
fn escape_braces(pattern: &str) -> String {
    let (mut plain, mut is_escaped) = (String::new(), false);
    for character in pattern.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            plain.push('\\');
        }
        is_escaped = character == '\\' && !is_escaped;
        plain.push(character);
    }
    plain
}
