//! A `NAME=value` file on the host.

use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_domain::env_file::parse;
use sandbox_domain::environment::Variables;
use sandbox_domain::host_paths::PathKind;

use super::paths::Follower;
use super::text_file;
use crate::host::walk;

#[derive(Clone)]
pub struct EnvFile {
    pub path: PathBuf,
    /// Hermes Agent's own file need not exist, and a bad line in it is passed over.
    pub lenient: bool,
}

impl EnvFile {
    pub fn read(&self, follower: &Follower<'_>) -> Result<Variables> {
        if self.lenient && walk(&self.path)?.kind() != Some(PathKind::File) {
            return Ok(Variables::new());
        }
        parse(&text_file::read(&self.path, follower)?, &self.path, self.lenient)
    }
}
