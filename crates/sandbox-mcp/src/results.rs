//! Results in words, for a model to read.

use rmcp::model::{CallToolResult, ContentBlock};
use sandbox::internal::{Action, HintTerm, for_shell, gap, printable};
use sandbox::{Notice, NoticeKind, Outcome, Output, Result};

use crate::screen::shown;

/// About 12,000 tokens.
pub const BUDGET: usize = 50_000;
/// A screen takes many times the memory of its bytes, so of a longer log only the ends are put on one.
const MAX_RENDERED: usize = 1 << 20;

/// What a call gives back.
pub struct Answer {
    blocks: Vec<ContentBlock>,
    has_failed: bool,
}

impl Answer {
    pub fn of(block: ContentBlock) -> Self {
        Self { blocks: vec![block], has_failed: false }
    }

    pub fn and(mut self, text: Option<String>) -> Self {
        self.blocks.extend(text.filter(|text| !text.is_empty()).map(ContentBlock::text));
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

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self::of(ContentBlock::text(text))
    }
}

impl From<Result<Self>> for Answer {
    fn from(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| {
            let kind = serde_json::json!(error.kind());
            let remedy = error.worded(for_model);
            let text = format!(
                "{}: {error}\nRemedy: {}\n",
                kind.as_str().unwrap_or_default(),
                remedy.hint()
            );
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

/// The head and tail of `bytes`, from whose middle `dropped` more are already missing.
pub fn clip(bytes: &[u8], dropped: u64, budget: usize) -> String {
    let (head, tail) = bytes.split_at(bytes.len() / 2);
    if bytes.len() <= budget && dropped == 0 {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    join(head, dropped, tail, budget)
}

fn join(head: &[u8], dropped: u64, tail: &[u8], budget: usize) -> String {
    let (kept_head, kept_tail) =
        (&head[..head.len().min(budget / 2)], &tail[tail.len().saturating_sub(budget / 2)..]);
    let left_out = head.len() - kept_head.len() + tail.len() - kept_tail.len();
    format!(
        "{}{}{}",
        String::from_utf8_lossy(kept_head),
        gap(dropped.saturating_add(left_out as u64)),
        String::from_utf8_lossy(kept_tail)
    )
}

/// As [`clip`], for what a terminal would show of them.
pub fn on_screen(bytes: &[u8], dropped: u64, budget: usize) -> String {
    if dropped == 0 && bytes.len() <= MAX_RENDERED {
        return clip(shown(bytes).as_bytes(), 0, budget);
    }
    let kept = bytes.len().min(MAX_RENDERED);
    let (head, tail) = (&bytes[..kept.div_ceil(2)], &bytes[bytes.len() - kept / 2..]);
    let dropped = dropped.saturating_add((bytes.len() - kept) as u64);
    join(shown(head).as_bytes(), dropped, shown(tail).as_bytes(), budget)
}

pub fn listing(lines: impl Iterator<Item = String>, empty: &str) -> String {
    let text = lines.map(|line| line + "\n").collect::<String>();
    if text.is_empty() { format!("{empty}\n") } else { clip(text.as_bytes(), 0, BUDGET) }
}

pub fn output(output: &Output, budget: usize) -> String {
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
    // Each stream gets half, and what the other does not need.
    let share = |other: &[u8]| budget - shown(other).len().min(budget / 2);
    let streams = [
        ("stdout", output.stdout(), output.stdout_dropped(), share(output.stderr())),
        ("stderr", output.stderr(), output.stderr_dropped(), share(output.stdout())),
    ];
    for (name, bytes, dropped, budget) in
        streams.into_iter().filter(|(_, bytes, ..)| !bytes.is_empty())
    {
        text += &format!("--- {name} ---\n{}", on_screen(bytes, dropped, budget));
        text.extend((!text.ends_with('\n')).then_some('\n'));
    }
    text + &notices(output.notices())
}

pub fn notices(notices: &[Notice]) -> String {
    let line = |notice: &Notice| {
        format!(
            "[notice] {}: {notice}\n",
            serde_json::json!(notice.kind()).as_str().unwrap_or_default()
        )
    };
    let mut text: String = notices.iter().map(line).collect();
    if notices.iter().any(|notice| notice.kind() == NoticeKind::NetworkDenied) {
        text += "[notice] The sandbox reaches only the hosts that your user allows, and no tool or command of yours changes that. \
            If you need that host, tell your user which and why, and pass on the line above.\n";
    }
    text
}
