//! What each tool does.

use std::time::Duration;

use sandbox::{Command, Error, ErrorKind, FileInfo, FileKind, Result};
use serde_json::{Map, Value};

use super::Server;
use super::catalogue::Call;
use super::results::{self, BUDGET, clip};
use crate::jobs::job_state;

impl Server {
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<String> {
        let call = serde_json::from_value(serde_json::json!({ name: arguments }));
        let call = call.map_err(|error| {
            Error::invalid(
                format!("wrong arguments for {name}: {error}"),
                "follow the tool's input schema",
            )
        })?;
        let sandbox = self.sandbox().await?;
        let files = sandbox.files();
        match call {
            Call::Exec { command, timeout, workdir, background } => {
                let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
                let timeout = timeout.map_err(|_| {
                    Error::invalid(
                        "timeout is not a number of seconds",
                        "give 0 or more, or leave it out",
                    )
                })?;
                let command = workdir
                    .into_iter()
                    .filter(|folder| !folder.is_empty())
                    .fold(Command::shell(command).max_output(BUDGET), Command::workdir);
                let command = timeout.into_iter().fold(command, Command::timeout);
                match background {
                    Some(true) => Ok(format!(
                        "Started job {}\nRead its output with read_job, and end it with kill_job.",
                        sandbox.start_job(command).await?.id()
                    )),
                    _ => Ok(results::output(&sandbox.exec(command).await?)),
                }
            }
            Call::ReadFile { path, start_line, end_line } => {
                lines(&path, &files.read(&path).await?, start_line, end_line)
            }
            Call::WriteFile { path, content } => {
                let _writing = self.writing.lock().await;
                files.write(&path, &content).await?;
                Ok(format!("Wrote {} bytes to {path}", content.len()))
            }
            Call::EditFile { path, old, new } => {
                let _writing = self.writing.lock().await;
                let (edited, line) = edit(&path, &files.read(&path).await?, &old, &new)?;
                files.write(&path, edited).await?;
                Ok(format!("Edited {path} at line {line}"))
            }
            Call::ListFiles { path } => Ok(listing(
                files
                    .list(path.as_deref().filter(|path| !path.is_empty()).unwrap_or("."))
                    .await?
                    .iter()
                    .map(entry),
                "The folder is empty.",
            )),
            Call::ListJobs {} => {
                Ok(listing(
                    sandbox.jobs().await?.iter().map(|job| {
                        format!("{}  {}  {:?}", job.id(), job_state(job), job.command())
                    }),
                    "There are no jobs.",
                ))
            }
            Call::ReadJob { id } => {
                // The state first: if it says that the job is over, the log that follows is whole.
                let state = sandbox.jobs().await?.iter().find(|job| job.id() == id).map(job_state);
                let state = state.ok_or_else(|| {
                    Error::new(
                        ErrorKind::NotFound,
                        format!("there is no job {id:?}"),
                        "list_jobs gives the ids",
                    )
                })?;
                let mut log = Vec::new();
                let dropped = sandbox.job_log(&id, false, &mut log).await?;
                let dropped = if dropped > 0 {
                    format!("[… {dropped} older bytes dropped …]\n")
                } else {
                    String::new()
                };
                Ok(format!("job {id}: {state}\n--- output ---\n{dropped}{}", clip(&log, 0, BUDGET)))
            }
            Call::KillJob { id } => {
                Ok(format!("job {id}: {}", job_state(&sandbox.kill_job(&id).await?)))
            }
        }
    }
}

fn listing(lines: impl Iterator<Item = String>, empty: &str) -> String {
    let text = lines.collect::<Vec<_>>().join("\n");
    if text.is_empty() { empty.into() } else { clip(text.as_bytes(), 0, BUDGET) }
}

fn entry(file: &FileInfo) -> String {
    let name = sandbox::internal::printable(file.name(), false);
    match (file.kind(), file.link_target()) {
        (FileKind::Folder, _) => format!("{name}/"),
        (_, Some(target)) => format!("{name} -> {}", sandbox::internal::printable(target, false)),
        _ => format!("{name}  ({} bytes)", file.size()),
    }
}

fn lines(path: &str, content: &[u8], start: Option<usize>, end: Option<usize>) -> Result<String> {
    if content.iter().take(8192).any(|byte| *byte == 0) {
        return Err(Error::invalid(
            format!("{path} is a binary file of {} bytes", content.len()),
            "look at it with exec, using `file`, `od` or `base64`",
        ));
    }
    let all = || content.split_inclusive(|byte| *byte == b'\n');
    let (count, first, last) = (all().count(), start.unwrap_or(1), end.unwrap_or(usize::MAX));
    if first == 0 || last < first || first > count.max(1) {
        return Err(Error::invalid(
            format!("{path} has {count} lines, and that range is not among them"),
            "lines count from 1, and end_line is not before start_line",
        ));
    }
    let offset = |lines| all().take(lines).map(<[u8]>::len).sum::<usize>();
    let wanted = &content[offset(first - 1)..offset(last)];
    let advice = if wanted.len() > BUDGET {
        format!("\n[{path} has {count} lines; read the rest with start_line and end_line]")
    } else {
        String::new()
    };
    Ok(clip(wanted, 0, BUDGET) + &advice)
}

/// The new content, and the line at which it differs.
fn edit(path: &str, content: &[u8], old: &str, new: &str) -> Result<(String, usize)> {
    let refuse =
        |why: String, hint| Err(Error::invalid(format!("{path} was not changed: {why}"), hint));
    let Ok(text) = std::str::from_utf8(content) else {
        return refuse("it is not UTF-8 text".into(), "change it with exec");
    };
    let line = |at: usize| text[..at].matches('\n').count() + 1;
    match (text.find(old), text.rfind(old)) {
        _ if old.is_empty() => {
            refuse("`old` is empty".into(), "give the text to replace, or use write_file")
        }
        (Some(first), Some(last)) if first == last => Ok((text.replacen(old, new, 1), line(first))),
        (Some(first), Some(last)) => {
            let places = format!(
                "`old` occurs {} times, first at line {} and last at line {}",
                text.matches(old).count().max(2),
                line(first),
                line(last)
            );
            refuse(places, "add some of the text around the one that you mean")
        }
        _ if text.replace("\r\n", "\n").contains(old) => refuse(
            "`old` was not found, since the file's lines end in CRLF".into(),
            "write \\r\\n in `old`, or edit within one line",
        ),
        _ => refuse(
            "`old` was not found".into(),
            "read the file again, and copy the text exactly, whitespace included",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_needs_exactly_one_match_and_overlapping_ones_count() {
        assert_eq!(edit("f", b"a\nb\n", "b", "c").unwrap(), ("a\nc\n".into(), 2));
        assert!(edit("f", b"aaa", "aa", "b").unwrap_err().message().contains("occurs 2 times"));
        assert!(edit("f", b"a", "b", "c").unwrap_err().message().contains("not found"));
        assert!(edit("f", b"", "", "c").is_err());
    }

    #[test]
    fn a_range_of_lines_is_inclusive_and_checked() {
        assert_eq!(lines("f", b"1\n2\n3", Some(2), Some(9)).unwrap(), "2\n3");
        assert_eq!(lines("f", b"", None, None).unwrap(), "");
        for (start, end) in [(0, 1), (4, 5), (2, 1)] {
            assert!(lines("f", b"1\n2\n3", Some(start), Some(end)).is_err());
        }
    }
}
