//! What one program on the caller's `PATH` needs: its package, and its interpreter.

use std::path::{Path, PathBuf};

use super::Search;
use crate::mounts::host_paths::{PathKind, PathTrace};
use crate::mounts::worktrees::lexically;

/// How many scripts may start one another.
const MAX_DEPTH: usize = 4;
/// How far above a program the top of its package is looked for.
const MAX_LEVELS: usize = 3;

impl Search<'_> {
    /// Adds the program of this name, if the caller has one that Linux can run.
    pub fn add_program(&mut self, name: &str) {
        self.add_by_name(name, 0);
    }

    pub(super) fn which(&self, name: &str) -> Option<(PathTrace, Vec<u8>)> {
        let is_a_name = !name.is_empty() && !name.contains('/');
        self.path_dirs().filter(|_| is_a_name).find_map(|dir| self.program_at(&dir.join(name)))
    }

    fn program_at(&self, path: &Path) -> Option<(PathTrace, Vec<u8>)> {
        let trace = self.view.trace(path)?;
        let start = self.view.program_start(&trace.real)?;
        (start.starts_with(b"\x7fELF") || start.starts_with(b"#!")).then_some((trace, start))
    }

    fn add_by_name(&mut self, name: &str, depth: usize) {
        if let Some((trace, start)) = self.which(name).filter(|(it, _)| it.real.to_str().is_some())
        {
            self.add_package_of(&trace.real);
            self.add_what_it_starts(&trace.real, &start, depth);
            self.found.programs.insert(name.into(), trace.real);
        }
    }

    /// Adds a program that a script names by its path, which must lead to it inside too.
    fn add_by_path(&mut self, path: &Path, depth: usize) {
        let Some((trace, start)) = self.program_at(path) else { return };
        let targets = trace
            .links
            .iter()
            .map(|link| lexically(link.at.parent().unwrap_or(path), &link.target));
        for step in targets.chain([path.into(), trace.real.clone()]).collect::<Vec<PathBuf>>() {
            if self.has(&step, PathKind::File) {
                self.add_package_of(&step);
            }
        }
        self.add_what_it_starts(&trace.real, &start, depth);
    }

    /// Adds a script's interpreter, and the program that a wrapper ends in.
    fn add_what_it_starts(&mut self, script: &Path, start: &[u8], depth: usize) {
        let text = String::from_utf8_lossy(start);
        let Some(text) = text.strip_prefix("#!").filter(|_| depth < MAX_DEPTH) else { return };
        let mut words = text.lines().next().unwrap_or_default().split_whitespace();
        match words.next().map(Path::new) {
            Some(env) if env.ends_with("env") => match words.find(|word| !word.starts_with('-')) {
                Some("sh" | "bash") | None => {}
                Some(name) => self.add_by_name(name, depth + 1),
            },
            Some(shell) if shell.ends_with("sh") || shell.ends_with("bash") => {}
            Some(interpreter) => self.add_by_path(interpreter, depth + 1),
            None => {}
        }
        for line in text.lines() {
            let mut words = line.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
            if words.next() == Some("exec")
                && let Some(program) = words.next().filter(|word| word.starts_with('/'))
            {
                self.add_by_path(program.as_ref(), depth + 1);
            }
        }
        // A shim of pyenv's only asks pyenv.
        if let Some(root) = script.parent().and_then(|dir| self.pyenv_root(dir)) {
            self.add_pyenv(&root);
        }
    }

    /// Mounts the least that holds `program` with its own files. Where it can, that also holds the version that an update brings.
    fn add_package_of(&mut self, program: &Path) {
        let (Some(dir), Some(name)) = (program.parent(), program.file_name()) else { return };
        let name = name.to_string_lossy();
        let is_store = |dir: &&Path| dir.ends_with("node_modules") || dir.ends_with(".pnpm");
        let is_package = |top: &&Path| {
            top.parent().is_some_and(|parent| parent.ends_with("site-packages"))
                || self.has(&top.join(format!("{name}-package.json")), PathKind::File)
        };
        let package = (dir.ancestors().filter(is_store).last())
            .or(dir.ancestors().take(MAX_LEVELS).find(is_package))
            .or(dir.ends_with("versions").then_some(dir));
        if let Some(package) = package.filter(|it| !self.is_personal(it)) {
            return self.mount(package);
        }
        if let Some(prefix) =
            dir.ancestors().find(|it| it.ends_with("Cellar")).and_then(Path::parent)
        {
            return ["Cellar", "lib", "opt"].iter().for_each(|part| self.mount(&prefix.join(part)));
        }
        if let Some(prefix) =
            dir.parent().filter(|it| dir.ends_with("bin") && self.is_environment(it))
        {
            self.mount_prefix(prefix);
        }
        self.mount(program);
        if !super::is_system(dir) {
            let siblings = self
                .view
                .names_in(dir)
                .into_iter()
                .filter(|it| it.starts_with(&format!("{name}-")));
            for sibling in siblings.map(|sibling| dir.join(sibling)) {
                if self.program_at(&sibling).is_some() {
                    self.mount(&sibling);
                }
            }
        }
    }

    /// Whether `prefix` is a venv, a conda environment or a whole Python.
    fn is_environment(&self, prefix: &Path) -> bool {
        let is_python = |name: &String| {
            name.starts_with("python3")
                && self.has(&prefix.join("lib").join(name).join("os.py"), PathKind::File)
        };
        !super::is_system(&prefix.join("bin"))
            && (self.has(&prefix.join("pyvenv.cfg"), PathKind::File)
                || self.has(&prefix.join("conda-meta"), PathKind::Directory)
                || self.view.names_in(&prefix.join("lib")).iter().any(is_python))
    }
}
