//! Sending the attributes, digests and contents that a host asks for after a scan.

use std::io::{self, BufRead, Write};

use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::{self, Answer, Ask, Question, Told};

use super::content::Content;
use super::trees::Trees;
use crate::files::attributes;

pub fn read(trees: &Trees, input: &mut impl BufRead, out: &mut impl Write) -> Result<(), Failure> {
    // The host reads nothing until it has sent all.
    let questions: io::Result<Vec<Question>> =
        std::iter::from_fn(|| snapshots::read(input).transpose()).collect();
    for Question { place, content } in
        questions.map_err(|error| Failure::io("the request", error))?
    {
        let path = trees.path(&place);
        answer(&path, content, out).map_err(|error| Failure::io(path.display(), error))?;
    }
    Ok(())
}

fn answer(path: &std::path::Path, ask: Ask, out: &mut impl Write) -> io::Result<()> {
    let open = || {
        Ok::<_, io::Error>((
            attributes::read(path)?,
            (ask != Ask::Nothing).then(|| Content::open(path)).transpose()?,
        ))
    };
    let (attributes, content) = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return snapshots::write(out, &Answer { attributes: Vec::new(), content: Told::Gone });
        }
        opened => opened?,
    };
    let Some(content) = content else {
        return snapshots::write(out, &Answer { attributes, content: Told::Nothing });
    };
    if ask != (Ask::Content { unless: None }) {
        let digest = snapshots::copy_exactly(content.reader(), content.length(), &mut io::sink())?;
        if [Ask::Digest, Ask::Content { unless: Some(digest) }].contains(&ask) {
            return snapshots::write(out, &Answer { attributes, content: Told::Digest(digest) });
        }
    }
    snapshots::write(out, &Answer { attributes, content: Told::Follows(content.length()) })?;
    io::copy(&mut content.reader(), out).map(drop)
}
