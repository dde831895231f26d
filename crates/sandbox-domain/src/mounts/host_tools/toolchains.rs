//! The toolchains on the caller's `PATH`: rustup and cargo's programs, pyenv, nvm, uv, conda and Go.

use std::path::{Path, PathBuf};

use super::Search;
use crate::mounts::host_paths::PathKind;

const PYENV_PARTS: [&str; 8] =
    ["bin", "completions", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"];

impl Search<'_> {
    /// Adds every toolchain that the caller's `PATH` leads to.
    pub fn add_toolchains(&mut self) {
        for dir in self.path_dirs() {
            if self.has(dir, PathKind::Directory)
                && (self.add_toolchain_of(dir) | self.add_uv(dir))
                && !self.found.search_path.iter().any(|known| known == dir)
            {
                self.found.search_path.push(dir.into());
            }
        }
        if self.which("rustup").is_some() {
            self.add_dir("RUSTUP_HOME", self.caller.base_dir("RUSTUP_HOME", ".rustup"));
        }
        if self.which("uv").is_some() {
            let usual = self
                .caller
                .base_dir("XDG_DATA_HOME", ".local/share")
                .map(|it| it.join("uv/python"));
            let named = self.caller.variable("UV_PYTHON_INSTALL_DIR").map(PathBuf::from);
            self.add_dir("UV_PYTHON_INSTALL_DIR", named.or(usual));
        }
        // Homebrew and Debian have only a link on the PATH.
        if let Some((go, _)) = self.which("go")
            && let Some(root) = go.real.ancestors().nth(2).filter(|root| self.is_go_root(root))
            && !super::is_system(root)
        {
            self.mount(root);
            self.found.programs.insert("go".into(), go.real.clone());
        }
    }

    /// Mounts a toolchain's directory, and names it in a variable, since the sandbox has another home.
    fn add_dir(&mut self, variable: &'static str, dir: Option<PathBuf>) {
        if let Some(dir) = dir.filter(|dir| dir.is_absolute() && self.has(dir, PathKind::Directory))
        {
            self.mount(&dir);
            self.found.variables.insert(variable, dir);
        }
    }

    /// Adds the toolchain whose programs are in `dir`. False if there is none.
    fn add_toolchain_of(&mut self, dir: &Path) -> bool {
        let Some(prefix) = dir.parent() else { return false };
        let is_in = |variable, usual| {
            self.caller.base_dir(variable, usual).is_some_and(|it| it.join("bin") == dir)
        };
        let is_nvm = prefix.parent().is_some_and(|versions| versions.ends_with("versions/node"));
        let has_rustup = || prefix.ends_with("cargo") || prefix.ends_with(".cargo");
        if let Some(root) = self.pyenv_root(dir) {
            self.add_pyenv(&root);
        } else if is_in("CARGO_HOME", ".cargo") || is_in("GOPATH", "go") || has_rustup() {
            self.mount(dir);
        } else if self.is_go_root(prefix) {
            self.mount(prefix);
        } else if is_nvm || self.has(&prefix.join("conda-meta"), PathKind::Directory) {
            self.mount_prefix(prefix);
        } else {
            return false;
        }
        true
    }

    /// Mounts uv's two programs alone, since they usually stand among others of the user's.
    fn add_uv(&mut self, dir: &Path) -> bool {
        let programs = ["uv", "uvx"].map(|name| dir.join(name));
        let is_there = !super::is_system(dir) && self.has(&programs[0], PathKind::File);
        programs.iter().filter(|_| is_there).for_each(|program| self.mount(program));
        is_there
    }

    fn is_go_root(&self, dir: &Path) -> bool {
        self.has(&dir.join("src/runtime"), PathKind::Directory)
            && self.has(&dir.join("bin/go"), PathKind::File)
    }

    /// The root of the pyenv whose shims, own programs or Python are in `dir`.
    pub(super) fn pyenv_root(&self, dir: &Path) -> Option<PathBuf> {
        let is_root = |root: &&Path| {
            ["shims", "versions"].iter().all(|part| self.has(&root.join(part), PathKind::Directory))
                && (root.ends_with(".pyenv")
                    || root.ends_with("pyenv")
                    || self.caller.variable("PYENV_ROOT") == Some(root.as_os_str()))
        };
        dir.ancestors().skip(1).take(3).find(is_root).map(PathBuf::from)
    }

    pub(super) fn add_pyenv(&mut self, root: &Path) {
        PYENV_PARTS.iter().for_each(|part| self.mount(&root.join(part)));
        self.found.variables.insert("PYENV_ROOT", root.into());
        let versions = root.join("versions");
        for version in self.view.names_in(&versions) {
            let settings = self.view.trace(&versions.join(version).join("pip.conf"));
            self.found.hidden.extend(settings.map(|trace| trace.real));
        }
    }
}
