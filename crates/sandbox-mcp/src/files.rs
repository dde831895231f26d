//! The tools for files. Each reply has the absolute path, since the shell may be elsewhere.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::ContentBlock;
use sandbox::internal::{Whereabouts, printable};
use sandbox::tools::{self, Content, EditOutcome, EditRefusal, Edited, Line, Matches, ReadOptions};
use sandbox::{Error, FileInfo, FileKind, Files, Result};

use crate::reply::{Reply, listing};

/// A path as the model gave it, and as the sandbox takes it.
pub struct ResolvedPath {
    given: String,
    absolute: String,
    /// For a model that may have meant a path from the shell's directory.
    warning: String,
}

impl ResolvedPath {
    pub fn new(given: String, Whereabouts { start, home, shell }: Whereabouts) -> Self {
        let in_home = Path::new(&given).strip_prefix("~").ok();
        let absolute = match in_home {
            Some(rest) => Path::new(home.as_deref().unwrap_or("~")).join(rest),
            None => Path::new(&start).join(&given),
        };
        let absolute =
            printable(&absolute.components().collect::<PathBuf>().to_string_lossy(), false);
        let is_from_start = in_home.is_none() && !given.starts_with('/');
        let elsewhere =
            shell.filter(|shell| is_from_start && Path::new(shell) != Path::new(&start));
        let warning = elsewhere.map(|shell| {
            let [shell, start] = [shell, start].map(|dir| printable(&dir, false));
            format!("The shell is in {shell}, but a relative path here starts at {start}.\n")
        });
        Self { given, absolute, warning: warning.unwrap_or_default() }
    }

    /// Adds the path to a reply or a failure, in a block of its own, so that the first is the file's text alone.
    pub fn annotate(&self, result: Result<Reply>) -> Reply {
        Reply::from(result).and(Some(format!("[path] {}\n{}", self.absolute, self.warning)))
    }
}

pub async fn read(files: &Files, path: &ResolvedPath, options: ReadOptions) -> Result<Reply> {
    Ok(match tools::read(files, &path.given, options).await? {
        Content::Text(lines) => join_lines(&lines).into(),
        Content::Image(image) => {
            Reply::of(ContentBlock::image(BASE64_STANDARD.encode(image.bytes), image.media_type))
        }
    })
}

/// The lines as one text, with a marker wherever something is left out.
fn join_lines(lines: &[Line]) -> String {
    let mut joined = String::new();
    let mut next = lines.first().map_or(1, |line| line.number);
    for Line { number, text, dropped, .. } in lines {
        if *number > next {
            let last = number - 1;
            joined += &format!(
                "[… lines {next} to {last} are left out; read them with start_line and end_line …]\n"
            );
        }
        joined += text;
        if *dropped > 0 {
            joined += &format!(
                "[… line {number} has {dropped} more bytes; see them with exec and `cut -b` …]\n"
            );
        }
        next = number + 1;
    }
    joined
}

pub async fn write(files: &Files, path: &ResolvedPath, content: &str) -> Result<Reply> {
    files.write(&path.given, content).await?;
    Ok(format!("Wrote {} bytes to {}\n", content.len(), path.absolute).into())
}

pub async fn edit(
    files: &Files,
    path: &ResolvedPath,
    old: &str,
    new: &str,
    matches: Matches,
) -> Result<Reply> {
    let absolute = &path.absolute;
    Ok(match tools::edit(files, &path.given, old, new, matches).await? {
        EditOutcome::Edited(Edited { count: 1, line, preview, .. }) => {
            format!("Edited {absolute} at line {line}\n{preview}").into()
        }
        EditOutcome::Edited(Edited { count, line, preview, .. }) => {
            format!("Edited {absolute} at line {line}, and at {} more places\n{preview}", count - 1)
                .into()
        }
        EditOutcome::Refused(refusal) => refused(absolute, refusal),
    })
}

fn refused(path: &str, refusal: EditRefusal) -> Reply {
    let hint = match refusal {
        EditRefusal::EmptyOld => "give the text to replace, or use write_file",
        EditRefusal::NotFound(_) => "copy the text exactly, whitespace included",
        EditRefusal::Ambiguous { .. } => {
            "add some of the text around the one that you mean, or set all"
        }
        _ => "change it with exec",
    };
    let reply =
        Reply::from(Err(Error::invalid(format!("{path} was not changed: {refusal}"), hint)));
    let EditRefusal::NotFound(Some(near)) = refusal else { return reply };
    reply.and(Some(format!("The nearest match is at line {}:\n{}", near.line, near.preview)))
}

pub async fn list(files: &Files, path: &ResolvedPath) -> Result<Reply> {
    Ok(listing(files.list(&path.given).await?.iter().map(entry), "The directory is empty.").into())
}

fn entry(file: &FileInfo) -> String {
    let name = printable(file.name(), false);
    match (file.kind(), file.link_target()) {
        (FileKind::Folder, _) => format!("{name}/"),
        (_, Some(target)) => format!("{name} -> {}", printable(target, false)),
        _ => format!("{name}  ({} bytes)", file.size()),
    }
}
