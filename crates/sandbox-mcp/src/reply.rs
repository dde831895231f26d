//! Results in words, for a model to read.

use rmcp::model::{CallToolResult, ContentBlock};
use sandbox::internal::{Action, HintTerm, clip, for_shell, notice_line, printable};
use sandbox::tools::{DEFAULT_MAX_BYTES, output_text};
use sandbox::{Notice, NoticeKind, Outcome, Output, Result};

/// What a tool gives back: blocks of text or an image, and whether it failed.
pub struct Reply {
    blocks: Vec<ContentBlock>,
    has_failed: bool,
}

impl Reply {
    pub fn of(block: ContentBlock) -> Self {
        Self { blocks: vec![block], has_failed: false }
    }

    /// Adds a block, unless `text` is missing or empty.
    pub fn and(mut self, text: Option<String>) -> Self {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            self.blocks.push(ContentBlock::text(text));
        }
        self
    }

    pub fn finish(self) -> CallToolResult {
        if self.has_failed {
            CallToolResult::error(self.blocks)
        } else {
            CallToolResult::success(self.blocks)
        }
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self::of(ContentBlock::text(text))
    }
}

impl From<Result<Self>> for Reply {
    fn from(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| {
            let kind = serde_json::json!(error.kind());
            let kind = kind.as_str().unwrap_or_default();
            let text = format!("{kind}: {error}\nRemedy: {}\n", error.worded(for_model).hint());
            Self { has_failed: true, ..text.into() }
        })
    }
}

/// Words a hint's term for a model, which has only its tools and must ask its operator for all else.
pub fn for_model(term: HintTerm<'_>) -> String {
    match term {
        HintTerm::Action(Action::ListJobs) => "list_jobs".into(),
        HintTerm::Action(Action::ListSnapshots) => "list_snapshots".into(),
        HintTerm::Action(Action::Put) => "write_file".into(),
        HintTerm::Action(Action::Open) => "exec".into(),
        _ => format!("the operator's {}", for_shell(term)),
    }
}

/// The lines, cut to their head and tail if there are many, or `empty` if there are none.
pub fn listing(lines: impl Iterator<Item = String>, empty: &str) -> String {
    let text = lines.map(|line| line + "\n").collect::<String>();
    if text.is_empty() { format!("{empty}\n") } else { clip(&text, DEFAULT_MAX_BYTES) }
}

/// How a command ended, what it printed, and its notices.
pub fn output(output: &Output, max_bytes: usize) -> String {
    let ending = match output.outcome() {
        Outcome::TimedOut => {
            " (timed out, and all its processes were ended; give a longer timeout, or set background)"
        }
        Outcome::OutOfMemory => " (killed for the memory limit)",
        Outcome::Signaled => " (killed by a signal)",
        _ => "",
    };
    let mut text = format!(
        "exit code: {}{ending}\ncwd: {}\n",
        output.exit_code(),
        printable(output.cwd(), false)
    );
    let shown = output_text(output, max_bytes);
    for (name, bytes, shown) in
        [("stdout", output.stdout(), shown.stdout), ("stderr", output.stderr(), shown.stderr)]
    {
        if !bytes.is_empty() {
            text += &format!("--- {name} ---\n{shown}");
            text += if text.ends_with('\n') { "" } else { "\n" };
        }
    }
    text + &notices(output.notices())
}

pub fn notices(notices: &[Notice]) -> String {
    let line = |notice| format!("[notice] {}\n", notice_line(notice));
    let mut text: String = notices.iter().map(line).collect();
    if notices.iter().any(|notice| notice.kind() == NoticeKind::NetworkDenied) {
        text += "[notice] The sandbox reaches only the hosts that your user allows, and no tool or command of yours changes that. \
            If you need that host, tell your user which and why, and pass on the line above.\n";
    }
    text
}
