//! Finding the files that a Dockerfile's `COPY` names, in a build's context or in an image. No link leads out of either.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use rustix::fs::FileType;

use crate::{Directory, is_absence, type_of};

const MAX_LINKS: usize = 40;

/// A pattern as Docker reads one: `*`, `?` and `[…]` stay within a name, and `**` spans directories.
pub struct Wildcard(Pattern);

impl Wildcard {
    pub fn new(text: &str) -> io::Result<Self> {
        let parts: Vec<String> = text.split('/').map(respell).collect();
        let invalid = |error: glob::PatternError| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{text:?}: {}", error.msg))
        };
        Pattern::new(&parts.join("/")).map(Self).map_err(invalid)
    }

    pub fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.matches_with(&path.to_string_lossy(), options)
    }
}

/// Spells one name of a pattern as the library takes it, which knows no backslash and wants `**` by itself.
fn respell(part: &str) -> String {
    if part == "**" {
        return part.into();
    }
    let mut spelt = String::from(if part.starts_with("**") { "**/" } else { "" });
    let mut characters = part.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => spelt += &Pattern::escape(&String::from_iter(characters.next())),
            '[' if characters.next_if_eq(&'^').is_some() => spelt += "[!",
            '*' if characters.peek() == Some(&'*') => {}
            _ => spelt.push(character),
        }
    }
    spelt
}

/// The names in `path`, as if it started at a root, above which `..` cannot go.
pub fn names_in(path: &Path) -> Vec<&OsStr> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names
}

/// Follows the links in `path` as if `root` were the root. Gives the result relative to that, or `None` if nothing is there.
pub fn resolve(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let reversed = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (mut resolved, mut ahead, mut links) = (PathBuf::new(), reversed(path), 0);
    while let Some(name) = ahead.pop() {
        match name.as_bytes() {
            b"." => continue,
            b"/" => resolved.clear(),
            b".." => drop(resolved.pop()),
            _ => {
                let dir = match Directory::locate(&root.join(&resolved)) {
                    Err(error) if is_absence(&error) => return Ok(None),
                    dir => dir?,
                };
                let Some(found) = dir.stat(&name)? else { return Ok(None) };
                if type_of(&found) != FileType::Symlink {
                    resolved.push(name);
                    continue;
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                ahead.extend(reversed(OsStr::from_bytes(&dir.link(&name)?).as_ref()));
            }
        }
    }
    Ok(Some(resolved))
}

/// One file or directory that a source names.
pub struct Source {
    /// Its path as the source spells it, with no wildcard.
    pub named: PathBuf,
    /// Its path below the root, with no link.
    pub resolved: PathBuf,
}

pub fn has_wildcard(source: &str) -> bool {
    source.contains(['*', '?', '['])
}

/// All that `source` names below `root`, in the order of the names.
pub fn find(root: &Path, source: &str) -> io::Result<Vec<Source>> {
    let mut paths = vec![PathBuf::new()];
    for name in names_in(source.as_ref()) {
        let text = name.to_string_lossy();
        if !has_wildcard(&text) {
            paths.iter_mut().for_each(|path| path.push(name));
            continue;
        }
        let wildcard = Wildcard::new(&text)?;
        for dir in std::mem::take(&mut paths) {
            let Some(resolved) = resolve(root, &dir)? else { continue };
            let names = match Directory::open(&root.join(resolved)) {
                Err(error) if is_absence(&error) => continue,
                listed => listed?.names()?,
            };
            let matching = names.iter().filter(|name| wildcard.matches(name.as_ref()));
            paths.extend(matching.map(|name| dir.join(name)));
        }
    }
    let with_target = |named: PathBuf| {
        let resolved = resolve(root, &named).transpose()?;
        Some(resolved.map(|resolved| Source { named, resolved }))
    };
    paths.into_iter().filter_map(with_target).collect()
}

/// The error for a source that names nothing.
pub fn not_found(source: &str, place: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{source} is not in {place}"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_wildcard_matches_as_dockers_does() {
        let matches = |pattern, path| Wildcard::new(pattern).unwrap().matches(Path::new(path));
        assert!(matches("*.md", ".a.md") && !matches("*.md", "docs/a.md"));
        assert!(matches("**/*.md", "a.md") && matches("**.md", "docs/deep/a.md"));
        assert!(matches("[^a]?", "bc") && !matches("[^a]?", "ac"));
        assert!(matches(r"a\*", "a*") && !matches(r"a\*", "ab"));
    }

    #[test]
    fn no_link_leads_out_of_the_root() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("root");
        std::fs::create_dir_all(root.join("etc")).unwrap();
        std::fs::write(root.join("etc/own"), "").unwrap();
        std::fs::write(dir.path().join("outside"), "").unwrap();
        for (name, target) in [("absolute", "/etc"), ("up", "../outside"), ("loop", "loop")] {
            symlink(target, root.join(name)).unwrap();
        }
        let found = |source| {
            find(&root, source).map(|all| Vec::from_iter(all.into_iter().map(|it| it.resolved)))
        };
        assert_eq!(found("absolute/*").unwrap(), [Path::new("etc/own")]);
        for source in ["up", "../outside", "absolute/passwd", "etc/own/x"] {
            assert!(found(source).unwrap().is_empty(), "{source}");
        }
        assert!(found("loop").is_err());
    }
}
