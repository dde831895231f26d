//! What `sandbox` itself says. Stdout is for results alone.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use comfy_table::Table;
use indicatif::ProgressBar;
use sandbox::internal::{for_shell, printable, progress_text};
use sandbox::{Error, Notice, Progress};
use serde::Serialize;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(Clone, Default)]
pub struct Console {
    pub json: bool,
    pub quiet: bool,
    pub verbose: bool,
}

/// `seconds` are since 1970.
pub fn time(seconds: u64) -> String {
    or_dash(seconds.try_into().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()))
}

/// For a cell of a table.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Console {
    pub fn start_logging(&self) {
        let logger =
            tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
        match std::env::var("SANDBOX_LOG")
            .ok()
            .or(self.verbose.then(|| "sandbox=debug,runtime=debug".into()))
        {
            // bollard's own log has whole requests, and with them the values of `env`.
            Some(filter) => {
                logger.with_env_filter(EnvFilter::new(filter + ",bollard=warn,rmcp=warn")).init()
            }
            None if self.quiet => {}
            None => {
                logger.without_time().with_target(false).with_max_level(LevelFilter::WARN).init()
            }
        }
    }

    pub fn text(&self, text: impl std::fmt::Display) {
        crate::stdio::print(rustix::stdio::stdout(), format!("{text}\n").as_bytes());
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.text(serde_json::to_string(value).unwrap_or_default());
    }

    pub fn table<const N: usize>(
        &self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell, false))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.text(table.trim_fmt());
    }

    pub fn remark(&self, text: impl std::fmt::Display) {
        if !self.quiet {
            let _ = writeln!(std::io::stderr(), "sandbox: {text}");
        }
    }

    pub fn notices(&self, notices: &[Notice]) {
        for notice in notices {
            let kind = serde_json::to_value(notice.kind()).unwrap_or_default();
            self.remark(format_args!("{}: {notice}", kind.as_str().unwrap_or_default()));
        }
    }

    /// Prints a JSON object with its notices, or else the notices and `text`.
    pub fn result(&self, mut json: serde_json::Value, notices: &[Notice], text: Option<&str>) {
        if self.json {
            json["notices"] = serde_json::json!(notices);
            return self.print_json(&json);
        }
        self.notices(notices);
        text.into_iter().for_each(|text| self.text(printable(text, false)));
    }

    pub fn fail(&self, error: &Error) -> u8 {
        self.fail_after(&[], error)
    }

    /// What had been lost before the failure is still news.
    pub fn fail_after(&self, notices: &[Notice], error: &Error) -> u8 {
        let error = error.worded(for_shell);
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

    pub fn progress(&self) -> impl Fn(Progress) + Send + Sync + 'static {
        let (quiet, bar) = (self.quiet, Mutex::new(None));
        move |progress| {
            let mut bar = bar.lock().unwrap_or_else(PoisonError::into_inner);
            if progress.finished || quiet || !std::io::stderr().is_terminal() {
                return bar.take().iter().for_each(ProgressBar::finish_and_clear);
            }
            let bar = bar.get_or_insert_with(ProgressBar::new_spinner);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar.set_message(progress_text(&progress));
        }
    }
}
