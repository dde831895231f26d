//! One value as a line of JSON.

use std::io::{self, Write};

use serde::Serialize;

pub fn write_line(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, message)?;
    out.write_all(b"\n")
}
