//! The tools for files. Each reply has the absolute path, since the shell may be elsewhere.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::ContentBlock;
use sandbox::internal::{Whereabouts, printable};
use sandbox::{Error, ErrorKind, FileInfo, FileKind, Files, Result};

use crate::editing::{edit, nearest};
use crate::reading::{self, Read};
use crate::results::{Answer, listing};

/// An edit starts again if another writer has changed the file since it was read.
const MAX_ATTEMPTS: usize = 30;

/// A path as the model gave it, and as the sandbox takes it.
pub struct Place {
    given: String,
    absolute: String,
    /// A word for a model that may have meant a path from the shell's directory.
    warning: String,
}

impl Place {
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

    /// It is a block of its own, so that the first is the file's text and nothing else.
    pub fn footnote(&self) -> String {
        format!("[path] {}\n{}", self.absolute, self.warning)
    }
}

pub async fn read(
    files: &Files,
    place: &Place,
    first: Option<usize>,
    last: Option<usize>,
    numbered: bool,
) -> Result<Answer> {
    let lines = first.unwrap_or(1)..=last.unwrap_or(usize::MAX);
    if lines.is_empty() || first == Some(0) {
        return Err(Error::invalid(
            "that is no range of lines",
            "lines count from 1, and end_line is not before start_line",
        ));
    }
    Ok(match reading::read(files, &place.given, lines, numbered).await? {
        Read::Text(text) => text.into(),
        Read::Picture(kind, bytes) => {
            Answer::of(ContentBlock::image(BASE64_STANDARD.encode(bytes), kind))
        }
    })
}

pub async fn write(files: &Files, place: &Place, content: &str) -> Result<Answer> {
    files.write(&place.given, content).await?;
    Ok(format!("Wrote {} bytes to {}\n", content.len(), place.absolute).into())
}

pub async fn replace(
    files: &Files,
    place: &Place,
    old: &str,
    new: &str,
    all: bool,
) -> Result<Answer> {
    let mut attempts = 1;
    loop {
        let content = files.read(&place.given).await?;
        let edited = match edit(&place.absolute, &content, old, new, all) {
            Ok(edited) => edited,
            Err(error) => return Ok(Answer::from(Err(error)).and(nearest(&content, old))),
        };
        match files.replace(&place.given, &content, edited.content.as_bytes()).await {
            Err(error) if error.kind() == ErrorKind::Conflict && attempts < MAX_ATTEMPTS => {
                attempts += 1
            }
            written => return written.map(|()| edited.account(&place.absolute).into()),
        }
    }
}

pub async fn list(files: &Files, place: &Place) -> Result<Answer> {
    Ok(listing(files.list(&place.given).await?.iter().map(entry), "The directory is empty.").into())
}

fn entry(file: &FileInfo) -> String {
    let name = printable(file.name(), false);
    match (file.kind(), file.link_target()) {
        (FileKind::Folder, _) => format!("{name}/"),
        (_, Some(target)) => format!("{name} -> {}", printable(target, false)),
        _ => format!("{name}  ({} bytes)", file.size()),
    }
}
