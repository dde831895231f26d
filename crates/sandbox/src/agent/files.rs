//! Copying the user's instructions, skills and preferences for an agent into the sandbox's home.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandbox_core::Context;
use sandbox_domain::agent::directory::{AgentMemory, MEMORY_FILE};
use sandbox_domain::agent::entry::Agent;
use sandbox_domain::agent::preferences;
use sandbox_domain::agent::rewrite::Rewrite;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::mounts::host_paths::{PathKind, PathUse};
use sandbox_domain::{ErrorKind, Notice, NoticeKind, Result};

use crate::Sandbox;
use crate::host::{PipeWait, path_error, read_traced};

/// The most that is copied for one agent. A link to a directory above itself ends at the depth.
const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 12;
const MAX_NAMED: usize = 5;

fn memory_file(context: &Context) -> PathBuf {
    task_dir(context.host.state_dir(), &context.identity.name()).join(MEMORY_FILE)
}

pub fn load_memory(context: &Context) -> Result<AgentMemory> {
    AgentMemory::decode(&context.host.load_cached(&memory_file(context)).unwrap_or_default())
}

pub fn save_memory(context: &Context, memory: &AgentMemory) -> Result<()> {
    context.host.save_cached(&memory_file(context), &memory.encode())
}

/// Copies the agent's files, and deletes those of its last start that the user no longer has. No file with one of `keys` goes in.
pub async fn refresh(
    context: &Context,
    sandbox: &Sandbox,
    agent: &Agent,
    keys: &[&str],
) -> Result<Vec<Notice>> {
    if agent.name.is_empty() {
        return Ok(Vec::new());
    }
    let failed = |error| {
        path_error("cannot gather the agent's files in", "TMPDIR".as_ref(), error, "give it space")
    };
    let temporary = tempfile::tempdir().map_err(failed)?;
    let sources: Vec<_> = (agent.files.iter())
        .filter_map(|file| Some((file.on_host(&context.call.caller)?, file.in_home())))
        .collect();
    let home = PathBuf::from(sandbox.whereabouts("default").await?.home.unwrap_or_default());
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let moved: Vec<_> =
        sources.iter().map(|(source, target)| (text(source), text(&home.join(target)))).collect();
    let mut staging = Staging {
        context,
        rewrite: Rewrite { omit: &agent.omit, moved: &moved },
        keys,
        dir: temporary.path(),
        copied: BTreeSet::new(),
        skipped: Vec::new(),
        notices: Vec::new(),
        bytes: 0,
        entries: 0,
    };
    sources.iter().for_each(|(source, target)| staging.add(source, target, 0));
    let Staging { copied, skipped, mut notices, .. } = staging;
    let mut memory = load_memory(context)?;
    let before = memory.copied.remove(&agent.name).unwrap_or_default();
    for gone in before.difference(&copied) {
        match sandbox.files().remove(&format!("~/{gone}")).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::debug!(%error, "an old file of the user's stays")
            }
            _ => {}
        }
    }
    for top in fs::read_dir(temporary.path()).map_err(failed)? {
        sandbox.files().put(top.map_err(failed)?.path(), "~/").await?;
    }
    if copied != before {
        memory.copied.insert(agent.name.clone(), copied);
        save_memory(context, &memory)?;
    }
    let more = if skipped.len() > MAX_NAMED { "; and more" } else { "" };
    let named = skipped[..skipped.len().min(MAX_NAMED)].join("; ");
    let notice =
        Notice::new(NoticeKind::Skipped, format!("not copied for {}: {named}{more}", agent.name));
    notices.extend((!skipped.is_empty()).then_some(notice));
    Ok(notices)
}

/// A temporary directory that is filled with what the sandbox's home is to get.
struct Staging<'a> {
    context: &'a Context,
    rewrite: Rewrite<'a>,
    keys: &'a [&'a str],
    dir: &'a Path,
    copied: BTreeSet<String>,
    /// What stays behind, each with the reason.
    skipped: Vec<String>,
    notices: Vec<Notice>,
    bytes: u64,
    entries: usize,
}

impl Staging<'_> {
    /// Adds a file or a directory. It follows the user's links, since such files often live in a repository of dotfiles.
    fn add(&mut self, source: &Path, target: &Path, depth: usize) {
        if let Err(why) = self.try_add(source, target, depth) {
            self.skipped.push(format!("{} ({why})", source.display()));
        }
    }

    fn try_add(&mut self, source: &Path, target: &Path, depth: usize) -> io::Result<()> {
        let (host, refusal) = (&self.context.host, io::Error::other::<&str>);
        let trace = host.trace(source).map_err(io::Error::other)?;
        let Some(kind) = trace.kind() else { return Ok(()) };
        let real = trace.safe_path(PathUse::Copy, host.state_dir()).map_err(io::Error::other)?;
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            return Err(refusal("there are over 10,000 files, or 12 levels"));
        }
        if depth > 0 && [source, real.as_path()].into_iter().any(preferences::stays_behind) {
            return Ok(());
        }
        if kind == PathKind::Directory {
            for name in host.names_in(real.as_path()) {
                self.add(&real.as_path().join(&name), &target.join(name), depth + 1);
            }
        }
        if kind != PathKind::File {
            return Ok(());
        }
        let mut content =
            read_traced(real.as_path(), MAX_BYTES - self.bytes + 1, PipeWait::OneMinute)?;
        if self.bytes + content.len() as u64 > MAX_BYTES {
            return Err(refusal("the files are over 64 MiB"));
        }
        self.bytes += content.len() as u64;
        if depth == 0 {
            content = self.rewritten(target, content)?;
        }
        if self.keys.iter().any(|key| memchr::memmem::find(&content, key.as_bytes()).is_some()) {
            return Err(refusal("it holds the key"));
        }
        let staged = self.dir.join(target);
        fs::create_dir_all(staged.parent().unwrap_or(self.dir))?;
        fs::write(&staged, content)?;
        let is_program = fs::metadata(real.as_path())?.permissions().mode() & 0o100 != 0;
        fs::set_permissions(
            &staged,
            fs::Permissions::from_mode(if is_program { 0o755 } else { 0o644 }),
        )?;
        self.copied.insert(target.to_string_lossy().into());
        Ok(())
    }

    /// A JSON or TOML file as the sandbox is to have it. Any other stays as it is.
    fn rewritten(&mut self, path: &Path, content: Vec<u8>) -> io::Result<Vec<u8>> {
        let is_json = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => true,
            Some("toml") => false,
            _ => return Ok(content),
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&content);
        // A parser's own message may quote a secret.
        let unreadable =
            || io::Error::other("it cannot be parsed, and so not checked for credentials");
        let parsed =
            if is_json { serde_json::from_str(&text).ok() } else { toml::from_str(&text).ok() };
        let mut settings: serde_json::Value = parsed.ok_or_else(unreadable)?;
        let keys = Vec::from_iter(self.rewrite.apply(&mut settings)).join(", ");
        if !keys.is_empty() {
            let message =
                format!("~/{} is copied without the credentials in: {keys}", path.display());
            self.notices.push(Notice::new(NoticeKind::Protected, message));
        }
        let text = if is_json {
            serde_json::to_string_pretty(&settings).ok()
        } else {
            toml::to_string(&settings).ok()
        };
        text.map(String::into_bytes).ok_or_else(unreadable)
    }
}
