//! What `sandbox` itself prints: results on stdout, and notices, errors and progress on stderr.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use comfy_table::Table;
use indicatif::{HumanBytes, ProgressBar};
use sandbox::internal::{notice_line, printable, progress_text};
use sandbox::{Error, Notice, Progress};
use serde::Serialize;

use crate::wording::for_this_call;

/// Prints as `--json`, `--quiet` and `--verbose` ask. A failed write to stderr is ignored: nowhere is left to report it.
#[derive(Default, Clone, Copy)]
pub struct Console {
    pub json: bool,
    pub quiet: bool,
    pub verbose: bool,
}

/// Formats a time that is given in seconds since 1970.
pub fn time(seconds: u64) -> String {
    or_dash(seconds.try_into().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()))
}

/// A table's cell, with a dash for no value.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats a number of bytes.
pub fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

/// A count with its noun, as in `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
pub fn first_few(items: &[impl AsRef<str>]) -> String {
    const MAX_NAMED: usize = 5;
    let named = Vec::from_iter(items.iter().take(MAX_NAMED).map(AsRef::as_ref)).join(", ");
    match items.len().saturating_sub(MAX_NAMED) {
        0 => printable(&named, false),
        more => format!("{} and {more} more", printable(&named, false)),
    }
}

impl Console {
    pub fn text(&self, text: impl Display) {
        crate::stdio::print(rustix::stdio::stdout(), format!("{text}\n").as_bytes());
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.text(serde_json::to_string(value).unwrap_or_default());
    }

    /// Prints `items` as a JSON array, or else as a table with a row for each.
    pub fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) {
        if self.json {
            return self.print_json(&items);
        }
        self.table(&header, items.iter().map(|item| row(item).into()));
    }

    pub fn table(&self, header: &[&str], rows: impl Iterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(header);
        table.add_rows(
            rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell, false)))),
        );
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.text(table.trim_fmt());
    }

    /// Prints a line on stderr, unless it is to be quiet.
    pub fn remark(&self, text: impl Display) {
        if !self.quiet {
            let _ = writeln!(std::io::stderr(), "sandbox: {text}");
        }
    }

    /// Tells a person at a terminal what a command has changed. A script has the exit status.
    pub fn confirm(&self, text: impl Display) {
        if !self.json && std::io::stderr().is_terminal() {
            self.remark(printable(&text.to_string(), false));
        }
    }

    /// Asks on stderr, and gives the line that is typed, in lower case. `None` at the end of stdin.
    pub async fn ask(&self, question: &str) -> Option<String> {
        let _ = write!(std::io::stderr(), "{} ", printable(question, false));
        let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
        let answer = line.ok().flatten().and_then(Result::ok);
        if answer.is_none() || !std::io::stdin().is_terminal() {
            let _ = writeln!(std::io::stderr());
        }
        Some(answer?.trim().to_lowercase())
    }

    pub fn notices(&self, notices: &[Notice]) {
        notices.iter().for_each(|notice| self.remark(notice_line(notice)));
    }

    /// Prints a JSON object with its notices, or else the notices and `text`.
    pub fn result(&self, mut json: serde_json::Value, notices: &[Notice], text: Option<&str>) {
        if self.json {
            json["notices"] = serde_json::json!(notices);
            return self.print_json(&json);
        }
        self.notices(notices);
        if let Some(text) = text {
            self.text(printable(text, false));
        }
    }

    /// Prints `error`, and gives the exit code for it.
    pub fn fail(&self, error: &Error) -> u8 {
        self.fail_after(&[], error)
    }

    /// As [`fail`](Self::fail), with the notices that came before the error.
    pub fn fail_after(&self, notices: &[Notice], error: &Error) -> u8 {
        let error = error.worded(for_this_call);
        let json = serde_json::json!({ "error": error });
        match (self.json, notices) {
            (true, []) => self.print_json(&json),
            (true, _) => self.result(json, notices, None),
            (false, _) => {
                self.notices(notices);
                let _ = writeln!(std::io::stderr(), "sandbox: {error}\nhint: {}", error.hint());
            }
        }
        crate::exit_code::FAILED
    }

    /// A callback that shows progress as a spinner, if stderr is a terminal with no log on it.
    pub fn progress(&self) -> impl Fn(Progress) + Send + Sync + 'static {
        let is_hidden = self.quiet || self.verbose;
        let bar = Mutex::new(None);
        move |progress| {
            let mut bar = bar.lock().unwrap_or_else(PoisonError::into_inner);
            if progress.finished || is_hidden || !std::io::stderr().is_terminal() {
                return bar.take().iter().for_each(ProgressBar::finish_and_clear);
            }
            let bar = bar.get_or_insert_with(ProgressBar::new_spinner);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar.set_message(progress_text(&progress));
        }
    }
}
