//! One file's part of a patch.

use std::io::{self, BufRead, Write};

use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sha1::Digest;

use super::binary;
use super::text::Lines;
use crate::contents::{Content, Pool};

pub struct Section<'a> {
    paths: [&'a InnerPath; 2],
    sides: [Option<(VersionKind, Content)>; 2],
    is_same_content: bool,
    /// `None` for a binary file.
    lines: Option<Lines>,
    uses_sha256: bool,
}

impl<'a> Section<'a> {
    /// Compares the old side with the new.
    pub fn new(
        [old, new]: [(&'a InnerPath, Option<FileVersion>); 2],
        pool: &Pool,
        uses_sha256: bool,
    ) -> io::Result<Self> {
        let side = |version: Option<FileVersion>| {
            version.map(|it| pool.content(&it).map(|content| (it.kind, content))).transpose()
        };
        let sides = [side(old.1)?, side(new.1)?];
        let is_same_content = old.1.map(|old| old.digest) == new.1.map(|new| new.digest);
        let contents = sides
            .each_ref()
            .map(|side| side.as_ref().map(|side| &side.1).filter(|_| !is_same_content));
        Ok(Self {
            paths: [old.0, new.0],
            lines: Lines::of(contents)?,
            sides,
            is_same_content,
            uses_sha256,
        })
    }

    /// The lines added, and those removed.
    pub fn count(&self) -> Option<(u64, u64)> {
        self.lines.as_ref().map(Lines::count)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let ([old, new], [from, to]) = (&self.sides, self.paths);
        let (a, b) = (quoted("a/", from), quoted("b/", to));
        writeln!(out, "diff --git {a} {b}")?;
        let mut same_mode = String::new();
        match [old, new].map(|side| side.as_ref().map(|(kind, _)| mode(*kind))) {
            [Some(old), Some(new)] if old == new => same_mode = format!(" {old}"),
            [Some(old), Some(new)] => writeln!(out, "old mode {old}\nnew mode {new}")?,
            [Some(old), None] => writeln!(out, "deleted file mode {old}")?,
            [None, new] => writeln!(out, "new file mode {}", new.unwrap_or_default())?,
        }
        if from != to {
            if self.is_same_content {
                writeln!(out, "similarity index 100%")?;
            }
            writeln!(out, "rename from {}\nrename to {}", quoted("", from), quoted("", to))?;
        }
        if self.is_same_content {
            return Ok(());
        }
        let id = |side: &Option<(VersionKind, Content)>| match side {
            Some((_, content)) => object_id(content.clone(), self.uses_sha256),
            None => Ok("0".repeat(if self.uses_sha256 { 64 } else { 40 })),
        };
        let (old_id, new_id) = (id(old)?, id(new)?);
        let Some(lines) = &self.lines else {
            writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
            return binary::write_literal(new.as_ref().map(|new| new.1.clone()), out);
        };
        writeln!(out, "index {}..{}{same_mode}", &old_id[..12], &new_id[..12])?;
        if lines.count() == (0, 0) {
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
}

pub fn write_submodule(
    path: &InnerPath,
    from: &str,
    to: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    writeln!(out, "diff --git {a} {b}\nindex {from}..{to} 160000\n--- {a}\t\n+++ {b}\t")?;
    writeln!(out, "@@ -1 +1 @@\n-Subproject commit {from}\n+Subproject commit {to}")
}

fn mode(kind: VersionKind) -> &'static str {
    match kind {
        VersionKind::File => "100644",
        VersionKind::Executable => "100755",
        VersionKind::Link => "120000",
    }
}

/// Git's id for a content. Git takes a binary patch only with these.
pub fn object_id(content: Content, uses_sha256: bool) -> io::Result<String> {
    fn hash<D: Digest>(content: Content) -> io::Result<String> {
        let mut hasher = D::new_with_prefix(format!("blob {}\0", content.size()));
        let mut content = io::BufReader::new(content);
        while let piece @ [_, ..] = content.fill_buf()? {
            hasher.update(piece);
            let length = piece.len();
            content.consume(length);
        }
        Ok(sandbox_fs::hex(hasher.finalize()))
    }
    if uses_sha256 { hash::<sha2::Sha256>(content) } else { hash::<sha1::Sha1>(content) }
}

fn quoted(prefix: &str, path: &InnerPath) -> String {
    let mut name = prefix.to_owned();
    for &byte in path.as_bytes() {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte.into()]),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}
