//! What the user's directory says that git is to ignore.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, Result};

use crate::git::Repository;
use crate::host_path::{as_path, failed};
use crate::small_file::read_small_file;

/// The rules that hold in one directory: those of one file, over the ones around it.
#[derive(Clone, Default)]
pub struct Rules(Option<Rc<Layer>>);

struct Layer {
    base: PathBuf,
    patterns: Gitignore,
    outer: Rules,
}

impl Rules {
    /// The rules around the copied directory, where that is a part of `repository`. `None` if they ignore all of it.
    pub fn around(source: &CopySource<'_>, repository: &Repository) -> Result<Option<Self>> {
        let (mut rules, mut dir) =
            (Self::of_repository(source, repository)?, repository.top.clone());
        for name in source.dir.strip_prefix(&repository.top).into_iter().flatten() {
            rules = rules.within(&dir)?;
            dir.push(name);
            if rules.ignore(&dir, true) {
                return Ok(None);
            }
        }
        Ok(Some(rules))
    }

    /// The rules of a repository's exclude files. No rule from around a repository holds in it.
    pub fn of_repository(source: &CopySource<'_>, repository: &Repository) -> Result<Self> {
        let mut rules = Self::default();
        for file in repository.exclude_files(source)? {
            rules = rules.and_file(&repository.top, &file)?;
        }
        Ok(rules)
    }

    /// These rules, with the directory's `.gitignore` over them.
    pub fn within(&self, dir: &Path) -> Result<Self> {
        self.and_file(dir, &dir.join(".gitignore"))
    }

    fn and_file(&self, base: &Path, file: &Path) -> Result<Self> {
        let Some(text) = read_small_file(file).map_err(|error| failed(file, error))? else {
            return Ok(self.clone());
        };
        let patterns = patterns_in(&text).map_err(|error| {
            Error::invalid(format!("{}: {error}", file.display()), "use fewer patterns")
        })?;
        Ok(Self(Some(Rc::new(Layer { base: base.into(), patterns, outer: self.clone() }))))
    }

    /// Whether the rules ignore `path` itself. It does not look at the directories that `path` is in.
    pub fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        let Some(layer) = &self.0 else { return false };
        match layer.patterns.matched(path.strip_prefix(&layer.base).unwrap_or(path), is_dir) {
            Match::None => layer.outer.ignore(path, is_dir),
            matched => matched.is_ignore(),
        }
    }
}

/// Parses a `.gitignore`.
fn patterns_in(text: &[u8]) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
        // Git too passes over a line that is no pattern.
        let _ = builder.add_line(None, &escape_braces(line));
    }
    builder.build()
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

/// The patterns of `copy_include`.
pub struct Included(Gitignore);

impl Included {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let invalid = |error| {
            Error::invalid(format!("copy_include: {error}"), "write it as a line of .gitignore")
        };
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            let pattern =
                pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern);
            builder.add_line(None, pattern).map_err(invalid)?;
        }
        builder.build().map(Self).map_err(invalid)
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn has(&self, path: &InnerPath) -> bool {
        self.0.matched_path_or_any_parents(as_path(path), false).is_ignore()
    }
}

/// What a sandbox's directory is compared with.
pub trait ComparisonBase {
    fn ignores(&mut self, path: &InnerPath, is_dir: bool) -> Result<bool>;
    /// Whether it has this directory, or with `None` its top, even if the baseline has no file there.
    fn has(&self, dir: Option<&InnerPath>) -> bool;
    fn protected(&self) -> &[InnerPath];
}

/// The rules of the user's directory, also for paths in directories that it does not have.
pub struct HostRules<'a> {
    source: &'a CopySource<'a>,
    top: Rules,
    /// The rules in each directory. `None` for one that is ignored.
    dirs: HashMap<InnerPath, Option<Rules>>,
}

impl<'a> HostRules<'a> {
    /// The size of the cache, which needs a bound since a sandbox chooses how many directories there are.
    const MAX_REMEMBERED: usize = 10_000;

    pub fn new(source: &'a CopySource<'a>) -> Result<Self> {
        let around =
            match Repository::at(source, source.dir, None)?.or_else(|| Repository::above(source)) {
                Some(repository) => Rules::around(source, &repository)?,
                None => None,
            };
        Ok(Self {
            source,
            top: around.unwrap_or_default().within(source.dir)?,
            dirs: HashMap::new(),
        })
    }

    fn rules_in(&mut self, dir: Option<InnerPath>) -> Result<Option<Rules>> {
        let Some(dir) = dir else { return Ok(Some(self.top.clone())) };
        if let Some(known) = self.dirs.get(&dir) {
            return Ok(known.clone());
        }
        let path = self.source.path_of(&dir);
        let outer =
            self.rules_in(dir.dirs().next_back())?.filter(|outer| !outer.ignore(&path, true));
        let rules = outer.map(|outer| self.entered(&path, &outer)).transpose()?;
        if self.dirs.len() >= Self::MAX_REMEMBERED {
            self.dirs.clear();
        }
        self.dirs.insert(dir, rules.clone());
        Ok(rules)
    }

    fn entered(&self, dir: &Path, outer: &Rules) -> Result<Rules> {
        // The rules of a repository that could not be copied do not count.
        match Repository::at(self.source, dir, None) {
            Ok(Some(repository)) => Rules::of_repository(self.source, &repository)?.within(dir),
            _ => outer.within(dir),
        }
    }
}

impl ComparisonBase for HostRules<'_> {
    fn ignores(&mut self, path: &InnerPath, is_dir: bool) -> Result<bool> {
        let rules = self.rules_in(path.dirs().next_back())?;
        Ok(rules.is_none_or(|rules| rules.ignore(&self.source.path_of(path), is_dir)))
    }

    fn has(&self, dir: Option<&InnerPath>) -> bool {
        dir.is_none_or(|dir| self.source.path_of(dir).exists())
    }

    fn protected(&self) -> &[InnerPath] {
        &self.source.protected
    }
}

/// The rules in a sandbox's own `.gitignore` files, by their directories.
#[derive(Default)]
pub struct SandboxRules(HashMap<Option<InnerPath>, Gitignore>);

impl SandboxRules {
    pub fn add(&mut self, dir: Option<InnerPath>, text: &[u8]) {
        if let Ok(patterns) = patterns_in(text) {
            self.0.insert(dir, patterns);
        }
    }

    pub fn ignore(&self, path: &InnerPath, is_dir: bool) -> bool {
        !self.0.is_empty()
            && (path.dirs().any(|dir| self.match_with(&dir, true)) || self.match_with(path, is_dir))
    }

    /// Whether `path` itself is ignored. The innermost file with a matching pattern decides.
    fn match_with(&self, path: &InnerPath, is_dir: bool) -> bool {
        let decision = |base: Option<InnerPath>| {
            let rest =
                as_path(path).strip_prefix(base.as_ref().map_or(Path::new(""), as_path)).ok()?;
            let matched = self.0.get(&base)?.matched(rest, is_dir);
            (!matched.is_none()).then(|| matched.is_ignore())
        };
        path.dirs().rev().map(Some).chain([None]).find_map(decision).unwrap_or(false)
    }
}

impl ComparisonBase for SandboxRules {
    fn ignores(&mut self, path: &InnerPath, is_dir: bool) -> Result<bool> {
        Ok(self.ignore(path, is_dir))
    }

    fn has(&self, _: Option<&InnerPath>) -> bool {
        false
    }

    fn protected(&self) -> &[InnerPath] {
        &[]
    }
}
