//! Tests that generate docs/reference.md and docs/sandbox.1 from the same declarations as `--help`.

mod man_page;
mod page;
mod reference;
