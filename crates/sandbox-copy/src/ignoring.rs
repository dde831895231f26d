//! What the user's folder says that git is to ignore.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, Result};

use crate::folder::text_at;
use crate::git::Repository;
use crate::source::{Source, as_path, failed};

/// The rules that hold in one folder: those of one file, over the ones around it.
#[derive(Clone, Default)]
pub struct Rules(Option<Rc<Layer>>);

struct Layer {
    base: PathBuf,
    patterns: Gitignore,
    outer: Rules,
}

impl Rules {
    /// Those around the copied folder, where that is a part of `repository`. `None` if they ignore all of it.
    pub fn around(source: &Source<'_>, repository: &Repository) -> Result<Option<Self>> {
        let (mut rules, mut folder) =
            (Self::of_repository(source, repository)?, repository.top.clone());
        for name in source.folder.strip_prefix(&repository.top).into_iter().flatten() {
            rules = rules.within(&folder)?;
            folder.push(name);
            if rules.ignore(&folder, true) {
                return Ok(None);
            }
        }
        Ok(Some(rules))
    }

    /// No rule from around a repository holds in it.
    pub fn of_repository(source: &Source<'_>, repository: &Repository) -> Result<Self> {
        let mut rules = Self::default();
        for file in repository.exclude_files(source)? {
            rules = rules.and_file(&repository.top, &file)?;
        }
        Ok(rules)
    }

    /// With the folder's `.gitignore`.
    pub fn within(&self, folder: &Path) -> Result<Self> {
        self.and_file(folder, &folder.join(".gitignore"))
    }

    fn and_file(&self, base: &Path, file: &Path) -> Result<Self> {
        let Some(text) = text_at(file).map_err(|error| failed(file, error))? else {
            return Ok(self.clone());
        };
        let patterns = patterns_in(&text).map_err(|error| {
            Error::invalid(format!("{}: {error}", file.display()), "use fewer patterns")
        })?;
        Ok(Self(Some(Rc::new(Layer { base: base.into(), patterns, outer: self.clone() }))))
    }

    /// It does not look at the folders that `path` is in.
    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let Some(layer) = &self.0 else { return false };
        match layer.patterns.matched(path.strip_prefix(&layer.base).unwrap_or(path), is_folder) {
            Match::None => layer.outer.ignore(path, is_folder),
            matched => matched.is_ignore(),
        }
    }
}

/// Git too passes over a line that is no pattern.
fn patterns_in(text: &[u8]) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
        let _ = builder.add_line(None, &with_plain_braces(line));
    }
    builder.build()
}

/// To the library they are a choice, and to git only characters.
fn with_plain_braces(pattern: &str) -> String {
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

/// What a sandbox's folder is compared with.
pub trait Original {
    fn ignores(&mut self, path: &InnerPath, is_folder: bool) -> Result<bool>;
    /// Whether it has this folder, or with `None` its top, even if the baseline has no file there.
    fn has(&self, folder: Option<&InnerPath>) -> bool;
    fn protected(&self) -> &[InnerPath];
}

/// The user's folder as a judge of paths, also of those in folders that it does not have.
pub struct Sieve<'a> {
    source: &'a Source<'a>,
    top: Rules,
    /// `None` for a folder that is ignored.
    folders: HashMap<InnerPath, Option<Rules>>,
}

impl<'a> Sieve<'a> {
    /// A sandbox chooses how many folders there are.
    const MOST_REMEMBERED: usize = 10_000;

    pub fn new(source: &'a Source<'a>) -> Result<Self> {
        let around = match Repository::at(source, source.folder, None)?
            .or_else(|| Repository::above(source))
        {
            Some(repository) => Rules::around(source, &repository)?,
            None => None,
        };
        Ok(Self {
            source,
            top: around.unwrap_or_default().within(source.folder)?,
            folders: HashMap::new(),
        })
    }

    fn rules_in(&mut self, folder: Option<InnerPath>) -> Result<Option<Rules>> {
        let Some(folder) = folder else { return Ok(Some(self.top.clone())) };
        if let Some(known) = self.folders.get(&folder) {
            return Ok(known.clone());
        }
        let path = self.source.path_of(&folder);
        let outer =
            self.rules_in(folder.folders().next_back())?.filter(|outer| !outer.ignore(&path, true));
        let rules = outer.map(|outer| self.entered(&path, &outer)).transpose()?;
        if self.folders.len() >= Self::MOST_REMEMBERED {
            self.folders.clear();
        }
        self.folders.insert(folder, rules.clone());
        Ok(rules)
    }

    fn entered(&self, folder: &Path, outer: &Rules) -> Result<Rules> {
        // One that could not be copied has no say.
        match Repository::at(self.source, folder, None) {
            Ok(Some(repository)) => Rules::of_repository(self.source, &repository)?.within(folder),
            _ => outer.within(folder),
        }
    }
}

impl Original for Sieve<'_> {
    fn ignores(&mut self, path: &InnerPath, is_folder: bool) -> Result<bool> {
        let rules = self.rules_in(path.folders().next_back())?;
        Ok(rules.is_none_or(|rules| rules.ignore(&self.source.path_of(path), is_folder)))
    }

    fn has(&self, folder: Option<&InnerPath>) -> bool {
        folder.is_none_or(|folder| self.source.path_of(folder).exists())
    }

    fn protected(&self) -> &[InnerPath] {
        &self.source.protected
    }
}

/// The rules in a sandbox's own `.gitignore` files, by their folders.
#[derive(Default)]
pub struct OwnRules(HashMap<Option<InnerPath>, Gitignore>);

impl OwnRules {
    pub fn add(&mut self, folder: Option<InnerPath>, text: &[u8]) {
        if let Ok(patterns) = patterns_in(text) {
            self.0.insert(folder, patterns);
        }
    }

    pub fn ignore(&self, path: &InnerPath, is_folder: bool) -> bool {
        !self.0.is_empty()
            && (path.folders().any(|folder| self.match_with(&folder, true))
                || self.match_with(path, is_folder))
    }

    /// The innermost file that has a word to say decides.
    fn match_with(&self, path: &InnerPath, is_folder: bool) -> bool {
        let word = |base: Option<InnerPath>| {
            let rest =
                as_path(path).strip_prefix(base.as_ref().map_or(Path::new(""), as_path)).ok()?;
            let matched = self.0.get(&base)?.matched(rest, is_folder);
            (!matched.is_none()).then(|| matched.is_ignore())
        };
        path.folders().rev().map(Some).chain([None]).find_map(word).unwrap_or(false)
    }
}

impl Original for OwnRules {
    fn ignores(&mut self, path: &InnerPath, is_folder: bool) -> Result<bool> {
        Ok(self.ignore(path, is_folder))
    }

    fn has(&self, _: Option<&InnerPath>) -> bool {
        false
    }

    fn protected(&self) -> &[InnerPath] {
        &[]
    }
}
