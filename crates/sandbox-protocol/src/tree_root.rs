//! The name at the top of a tree that is copied, on which sender and receiver must agree.

use std::ffi::OsStr;
use std::path::Path;

/// The name that a copy of `source` gets. `dir/.` has none, so its content lands directly in the destination.
pub fn root_name(source: &Path) -> &OsStr {
    let nameless = source.as_os_str().as_encoded_bytes().ends_with(b"/.");
    source.file_name().filter(|_| !nameless).unwrap_or(".".as_ref())
}
