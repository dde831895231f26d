//! Sending the attributes, digests and contents that a host asks for after a scan.

use std::io::{self, BufRead, Write};
use std::path::Path;

use sandbox_fs::unless_absent;
use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::{self, ContentReply, ReadReply, ReadRequest, WantedContent};

use super::content::Content;
use super::trees::Trees;
use crate::files::attributes;

/// Reads all the questions, and then has `answer` write the answer to each.
pub fn read<W>(
    trees: &Trees,
    answer: fn(&Path, WantedContent, &mut W) -> io::Result<()>,
    input: &mut impl BufRead,
    out: &mut W,
) -> Result<(), Failure> {
    // The host reads nothing until it has sent all.
    let questions: io::Result<Vec<ReadRequest>> =
        std::iter::from_fn(|| snapshots::read(input).transpose()).collect();
    for ReadRequest { place, content } in
        questions.map_err(|error| Failure::io("the request", error))?
    {
        let path = trees.path(&place);
        answer(&path, content, out).map_err(|error| Failure::io(path.display(), error))?;
    }
    Ok(())
}

pub fn answer(path: &Path, ask: WantedContent, out: &mut impl Write) -> io::Result<()> {
    let open = || -> io::Result<_> {
        let attributes = attributes::read(path)?;
        Ok((attributes, (ask != WantedContent::Nothing).then(|| Content::open(path)).transpose()?))
    };
    let Some((attributes, content)) = unless_absent(open())? else {
        return write_bare(out, ContentReply::Gone);
    };
    let Some(content) = content else {
        return snapshots::write(out, &ReadReply { attributes, content: ContentReply::Nothing });
    };
    if ask != (WantedContent::Content { unless: None }) {
        let digest = sandbox_fs::copy_exactly(content.reader(), content.length(), &mut io::sink())?;
        if [WantedContent::Digest, WantedContent::Content { unless: Some(digest) }].contains(&ask) {
            return snapshots::write(
                out,
                &ReadReply { attributes, content: ContentReply::Digest(digest) },
            );
        }
    }
    snapshots::write(
        out,
        &ReadReply { attributes, content: ContentReply::Follows(content.length()) },
    )?;
    io::copy(&mut content.reader(), out).map(drop)
}

pub fn write_bare(out: &mut impl Write, content: ContentReply) -> io::Result<()> {
    snapshots::write(out, &ReadReply { attributes: Vec::new(), content })
}
