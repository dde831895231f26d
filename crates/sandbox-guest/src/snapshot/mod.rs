//! Describing, reading and rewriting a sandbox's directories for a snapshot. It runs in the file helper.

pub mod checkpoints;
pub mod content;
pub mod copy_ups;
pub mod freeze;
pub mod mappings;
pub mod rewrite;
pub mod root_attributes;
pub mod scan;
pub mod sync;
pub mod trees;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::{self, Action, Answer, Ask, Question, Told};

use crate::files::attributes;
use content::Content;
use scan::TooDeep;
pub use trees::Trees;

pub fn act(
    action: Action,
    trees: Vec<PathBuf>,
    input: &mut impl BufRead,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let trees = Trees::new(trees)?;
    match action {
        Action::Scan => scan::scan(&trees, TooDeep::Refuse, out),
        Action::ScanToRewrite => scan::scan(&trees, TooDeep::Replace, out),
        Action::Read => read(&trees, input, out),
        Action::Rewrite => rewrite::rewrite(&trees, input, out),
        Action::SaveRootAttributes(scan) => root_attributes::save(&trees, scan, out),
        Action::RestoreRootAttributes => root_attributes::restore(&trees, input),
    }
}

fn read(trees: &Trees, input: &mut impl BufRead, out: &mut impl Write) -> Result<(), Failure> {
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
