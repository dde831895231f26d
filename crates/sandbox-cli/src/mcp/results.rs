//! Results in words, for a model to read.

use sandbox::{Error, Notice, Outcome, Output};

/// About 12,000 tokens.
pub const BUDGET: usize = 50_000;

/// The head and tail of `bytes`, from whose middle `dropped` more are already missing.
pub fn clip(bytes: &[u8], dropped: u64, budget: usize) -> String {
    if bytes.len() <= budget && dropped == 0 {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let half = budget.min(bytes.len()) / 2;
    let (head, tail) = (
        String::from_utf8_lossy(&bytes[..half]),
        String::from_utf8_lossy(&bytes[bytes.len() - half..]),
    );
    format!(
        "{head}\n[… {} bytes dropped …]\n{tail}",
        dropped.saturating_add((bytes.len() - 2 * half) as u64)
    )
}

pub fn output(output: &Output) -> String {
    let ending = match output.outcome() {
        Outcome::TimedOut => {
            " (timed out, and all its processes were ended; give a longer timeout, or set background)"
        }
        Outcome::OutOfMemory => " (killed for the memory limit)",
        Outcome::Signaled => " (killed by a signal)",
        _ => "",
    };
    let mut text = format!("exit code: {}{ending}\ncwd: {}\n", output.exit_code(), output.cwd());
    // Each stream gets half, and what the other does not need.
    let share = |other: &[u8]| BUDGET - other.len().min(BUDGET / 2);
    let streams = [
        ("stdout", output.stdout(), output.stdout_dropped(), share(output.stderr())),
        ("stderr", output.stderr(), output.stderr_dropped(), share(output.stdout())),
    ];
    for (name, bytes, dropped, budget) in
        streams.into_iter().filter(|(_, bytes, ..)| !bytes.is_empty())
    {
        text += &format!("--- {name} ---\n{}", clip(bytes, dropped, budget));
        text.extend((!text.ends_with('\n')).then_some('\n'));
    }
    text + &notices(output.notices())
}

pub fn notices(notices: &[Notice]) -> String {
    notices
        .iter()
        .map(|notice| {
            format!(
                "[notice] {}: {notice}\n",
                serde_json::json!(notice.kind()).as_str().unwrap_or_default()
            )
        })
        .collect()
}

pub fn failure(error: &Error) -> String {
    format!(
        "{}: {error}\nRemedy: {}",
        serde_json::json!(error.kind()).as_str().unwrap_or_default(),
        error.worded(crate::wording::for_model).hint()
    )
}
