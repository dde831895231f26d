//! Differences as a patch in git's format.

mod binary;
mod text;

use std::io::{self, BufRead, Write};

use sandbox_domain::Result;
use sandbox_domain::working_copy::{Difference, InnerPath, VersionKind};
use sha1::{Digest, Sha1};

use crate::baseline::Baseline;
use crate::compare::Comparison;
use crate::content::Content;
use text::Lines;

/// A path on one side of a section.
type Side<'a> = Option<(VersionKind, Content<'a>)>;

fn sides<'a>(
    comparison: &'a Comparison,
    baseline: &'a Baseline,
    difference: &'a Difference,
) -> [Side<'a>; 2] {
    [
        difference.old.as_ref().map(|old| (old.kind, baseline.content_at(&difference.path))),
        difference.new.as_ref().map(|new| (new.kind, comparison.after(baseline, difference))),
    ]
}

fn content(side: Side<'_>) -> Content<'_> {
    side.map_or(Content::NONE, |(_, content)| content)
}

/// How many lines were added and removed. `None` for a binary file.
pub fn count_lines(
    comparison: &Comparison,
    baseline: &Baseline,
    difference: &Difference,
) -> Result<Option<(u64, u64)>> {
    let [old, new] = sides(comparison, baseline, difference).map(content);
    let lines = Lines::of(old, new).map_err(|error| baseline.failed(error))?;
    Ok(lines.map(|lines| lines.count()))
}

pub fn write_patch(
    comparison: &Comparison,
    baseline: &Baseline,
    out: &mut impl Write,
) -> io::Result<()> {
    for difference in &comparison.differences {
        match sides(comparison, baseline, difference) {
            // Git has no way to say that a file became a link.
            [Some(old), Some(new)]
                if (old.0 == VersionKind::Link) != (new.0 == VersionKind::Link) =>
            {
                section(&difference.path, Some(old), None, out)?;
                section(&difference.path, None, Some(new), out)?;
            }
            [old, new] => section(&difference.path, old, new, out)?,
        }
    }
    out.flush()
}

fn section(path: &InnerPath, old: Side<'_>, new: Side<'_>, out: &mut impl Write) -> io::Result<()> {
    let (a, b) = (quoted("a", path), quoted("b", path));
    writeln!(out, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match (old.map(|(kind, _)| mode(kind)), new.map(|(kind, _)| mode(kind))) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old}"),
        (Some(old), Some(new)) => writeln!(out, "old mode {old}\nnew mode {new}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old}")?,
        (None, new) => writeln!(out, "new file mode {}", new.unwrap_or_default())?,
    }
    let (old_id, new_id) = (object_id(old)?, object_id(new)?);
    if old_id == new_id {
        return Ok(());
    }
    let Some(lines) = Lines::of(content(old), content(new))? else {
        writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
        return binary::write_literal(content(new), out);
    };
    writeln!(out, "index {}..{}{same_mode}", &old_id[..12], &new_id[..12])?;
    if content(old).size() + content(new).size() == 0 {
        return Ok(());
    }
    for (mark, side, name) in [("---", old, a), ("+++", new, b)] {
        // A tab tells where a name with a space ends.
        let end = if name.contains(' ') { "\t" } else { "" };
        match side {
            Some(_) => writeln!(out, "{mark} {name}{end}")?,
            None => writeln!(out, "{mark} /dev/null")?,
        }
    }
    lines.write_hunks(out)
}

fn mode(kind: VersionKind) -> &'static str {
    match kind {
        VersionKind::File => "100644",
        VersionKind::Executable => "100755",
        VersionKind::Link => "120000",
    }
}

/// Git's id for a content. Git takes a binary patch only with these.
fn object_id(side: Side<'_>) -> io::Result<String> {
    let Some((_, content)) = side else { return Ok("0".repeat(40)) };
    let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", content.size()));
    let mut content = io::BufReader::new(content);
    while let piece @ [_, ..] = content.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        content.consume(length);
    }
    Ok(sandbox_fs::hex(hasher.finalize()))
}

fn quoted(prefix: &str, path: &InnerPath) -> String {
    let mut name = format!("{prefix}/");
    for &byte in path.as_bytes() {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte.into()]),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}
