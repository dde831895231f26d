//! Making untrusted text safe to print.

/// Escapes what a terminal would act on, and cuts text that no person would read.
pub fn printable(text: &str, keep_lines: bool) -> String {
    const MAX_CHARS: usize = 4000;
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.chars().take(MAX_CHARS) {
        if (c.is_control() || reorders(c)) && !(keep_lines && c == '\n') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    if text.chars().nth(MAX_CHARS).is_some() {
        shown.push('…');
    }
    shown
}

/// `text` as one word of a command that a user is to paste into a shell.
pub fn shell_word(text: &str) -> String {
    let needs_no_quotes = |c: char| c.is_ascii_alphanumeric() || "_.-/".contains(c);
    if !text.is_empty() && text.chars().all(needs_no_quotes) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
