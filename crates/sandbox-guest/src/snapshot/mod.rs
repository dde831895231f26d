//! The guest's part in snapshots. All but `freeze` and `checkpoints` runs in a helper process.

pub mod checkpoints;
pub mod content;
pub mod copy_ups;
pub mod freeze;
pub mod mappings;
pub mod read;
pub mod rewrite;
pub mod root_attributes;
pub mod scan;
pub mod sync;
pub mod trees;

use std::io;
use std::path::PathBuf;

use sandbox_protocol::Failure;
use sandbox_protocol::snapshots::Action;

use crate::files::helper::{self, Input, Output};
use crate::working_copy::files;
use scan::TooDeep;
use trees::Trees;

/// `guest trees ACTION DIR…`
pub fn run() -> io::Result<()> {
    helper::run(act)
}

fn act(
    action: Action,
    trees: Vec<PathBuf>,
    input: &mut Input,
    out: &mut Output,
) -> Result<(), Failure> {
    let trees = if action.is_for_diff() { Trees::for_diff(trees)? } else { Trees::new(trees)? };
    match action {
        Action::Scan => scan::scan(&trees, TooDeep::Refuse, out),
        Action::ScanToRewrite => scan::scan(&trees, TooDeep::Replace, out),
        Action::ScanForDiff => files::scan(trees.top(0), input, out),
        Action::Read => read::read(&trees, read::answer, input, out),
        Action::ReadForDiff => read::read(&trees, files::answer, input, out),
        Action::Update => files::update(trees.top(0), input),
        Action::Rewrite => rewrite::rewrite(&trees, input, out),
        Action::SaveRootAttributes(scan) => root_attributes::save(&trees, scan, out),
        Action::RestoreRootAttributes => root_attributes::restore(&trees, input),
    }
}
