//! One path that differs, as the user is told of it.

use std::path::Path;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Difference, InnerPath};

/// What became of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content, its type or whether it is executable has changed.
    Modified,
    /// It is gone.
    Deleted,
}

/// A file or a link that differs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub(super) path: InnerPath,
    kind: ChangeKind,
    lines: Option<(u64, u64)>,
    moved_from: Option<InnerPath>,
    pub(super) runs_unasked: bool,
}

impl Change {
    #[doc(hidden)]
    pub fn new(difference: &Difference, lines: Option<(u64, u64)>) -> Self {
        let kind = match (&difference.old, &difference.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let runs_unasked = kind != ChangeKind::Deleted && runs_unasked(&difference.path);
        Self { path: difference.path.clone(), kind, lines, moved_from: None, runs_unasked }
    }

    /// A submodule that is at another commit.
    #[doc(hidden)]
    pub fn of_submodule(path: InnerPath) -> Self {
        let (kind, lines) = (ChangeKind::Modified, Some((1, 1)));
        Self { path, kind, lines, moved_from: None, runs_unasked: false }
    }

    /// The same change, with what only its caller knows: where the file came from, and whether the user's git runs it.
    #[doc(hidden)]
    pub fn with(self, moved_from: Option<InnerPath>, is_run_by_git: bool) -> Self {
        Self { moved_from, runs_unasked: self.runs_unasked || is_run_by_git, ..self }
    }

    /// Its path within the directory. A sandbox chose it, so escape it before you show it.
    pub fn path(&self) -> &Path {
        self.path.as_path()
    }

    /// What became of it.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// How many lines were added, and how many removed. `None` for a binary file.
    pub fn lines(&self) -> Option<(u64, u64)> {
        self.lines
    }

    /// For a new file, the deleted one that it was moved from. Its [`lines`](Self::lines) are then counted against that.
    pub fn moved_from(&self) -> Option<&Path> {
        self.moved_from.as_ref().map(InnerPath::as_path)
    }

    /// Whether your tools may run what it says without asking, as with `.envrc` or a hook.
    pub fn runs_unasked(&self) -> bool {
        self.runs_unasked
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("path", &self.path().to_string_lossy())?;
        map.serialize_entry("kind", &self.kind)?;
        map.serialize_entry("lines_added", &self.lines.map(|lines| lines.0))?;
        map.serialize_entry("lines_removed", &self.lines.map(|lines| lines.1))?;
        map.serialize_entry("moved_from", &self.moved_from().map(Path::to_string_lossy))?;
        map.serialize_entry("runs_unasked", &self.runs_unasked)?;
        map.end()
    }
}

/// Whether a shell, an editor, an agent or git runs what this file says, without being asked to.
fn runs_unasked(path: &InnerPath) -> bool {
    #[rustfmt::skip]
    const FILES: &[&str] = &[
        ".envrc", ".mcp.json", "mcp.json", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "mise.toml", ".mise.toml",
        ".dir-locals.el", ".exrc", ".nvim.lua", ".devcontainer.json", ".vscode/tasks.json", ".vscode/settings.json",
        ".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml", ".cursor/hooks.json",
        ".gemini/settings.json", ".zed/settings.json", ".zed/tasks.json", ".cargo/config.toml", ".cargo/config",
    ];
    const DIRS: &[&str] = &[".husky", ".githooks", ".git-hooks", ".devcontainer", ".claude/hooks"];
    let path = format!("/{}", String::from_utf8_lossy(path.as_bytes()).to_lowercase());
    FILES.iter().any(|file| path.ends_with(&format!("/{file}")))
        || DIRS.iter().any(|dir| path.contains(&format!("/{dir}/")))
}
