//! A command's output as text of a bounded length.

use sandbox_core::gap;

use super::screen::render;
use crate::Output;

/// A limit that suits one result in a model's context: about 12,000 tokens.
pub const DEFAULT_MAX_BYTES: usize = 50_000;
/// How much of a log is rendered, from its two ends. A screen takes many times the memory of its bytes.
const MAX_RENDERED: usize = 1 << 20;

/// A command's two streams as a terminal would show them: with no colours, and only a progress bar's last state.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputText {
    /// Its head and tail, with `[… N bytes dropped …]` between them if it was cut.
    pub stdout: String,
    /// Likewise.
    pub stderr: String,
}

/// Renders `output` in about `max_bytes`. Each stream gets half of those, and what the other does not need.
pub fn output_text(output: &Output, max_bytes: usize) -> OutputText {
    let left_by = |other: &[u8]| max_bytes - render(other).len().min(max_bytes / 2);
    OutputText {
        stdout: render_clipped(output.stdout(), output.stdout_dropped(), left_by(output.stderr())),
        stderr: render_clipped(output.stderr(), output.stderr_dropped(), left_by(output.stdout())),
    }
}

/// `text`, or its head and tail if it is longer than `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let (head, tail) = text.as_bytes().split_at(text.len() / 2);
    join(head, 0, tail, max_bytes)
}

/// Clips what a terminal would show of `bytes`, from whose middle `dropped` more are already missing.
pub fn render_clipped(bytes: &[u8], dropped: u64, max_bytes: usize) -> String {
    if dropped == 0 && bytes.len() <= MAX_RENDERED {
        return clip(&render(bytes), max_bytes);
    }
    let kept = bytes.len().min(MAX_RENDERED);
    let head = render(&bytes[..kept.div_ceil(2)]);
    let tail = render(&bytes[bytes.len() - kept / 2..]);
    let dropped = dropped.saturating_add((bytes.len() - kept) as u64);
    join(head.as_bytes(), dropped, tail.as_bytes(), max_bytes)
}

/// The start of `head` and the end of `tail`, around a count of all that is missing between them.
fn join(head: &[u8], dropped: u64, tail: &[u8], max_bytes: usize) -> String {
    let kept_head = &head[..head.len().min(max_bytes / 2)];
    let kept_tail = &tail[tail.len().saturating_sub(max_bytes / 2)..];
    let left_out = head.len() - kept_head.len() + tail.len() - kept_tail.len();
    let gap = gap(dropped.saturating_add(left_out as u64));
    format!("{}{gap}{}", String::from_utf8_lossy(kept_head), String::from_utf8_lossy(kept_tail))
}
