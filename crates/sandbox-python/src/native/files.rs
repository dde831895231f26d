//! A sandbox's files, with one user's rights.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;
use sandbox::{FileInfo, FileKind};
use serde_json::Value;

use super::call::Call;
use super::errors::json;
use super::pipe::Pipe;
use super::runtime::ProcessLocal;

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Files(pub ProcessLocal<sandbox::Files>);

fn to_json(file: &FileInfo) -> Value {
    let kind = match file.kind() {
        FileKind::File => "file",
        FileKind::Folder => "folder",
        FileKind::Link => "link",
        _ => "other",
    };
    let modified = file.modified().duration_since(UNIX_EPOCH);
    serde_json::json!({
        "name": file.name(),
        "kind": kind,
        "size": file.size(),
        "mode": file.mode(),
        "modified": modified.map_or_else(|before| -before.duration().as_secs_f64(), |after| after.as_secs_f64()),
        "link_target": file.link_target(),
    })
}

#[pymethods]
impl Files {
    fn read(&self, path: String, range: Option<(u64, u64)>) -> PyResult<Call> {
        Call::on(&self.0, |files| async move {
            Ok(match range {
                Some((offset, length)) => files.read_range(&path, offset, length).await?,
                None => files.read(&path).await?,
            })
        })
    }

    fn read_to(&self, path: String, pipe: &Pipe) -> PyResult<Call> {
        let out = pipe.far_end()?;
        Call::on(&self.0, |files| async move { Ok(files.read_to(&path, out).await?) })
    }

    fn write(&self, path: String, content: &[u8]) -> PyResult<Call> {
        let content = content.to_vec();
        Call::on(&self.0, |files| async move { Ok(files.write_from(&path, &content[..]).await?) })
    }

    fn write_from(&self, path: String, pipe: &Pipe) -> PyResult<Call> {
        let (content, open) = (pipe.far_end()?, pipe.keep_open()?);
        Call::on(&self.0, |files| async move {
            let _open = open;
            Ok(files.write_from(&path, content).await?)
        })
    }

    fn stat(&self, path: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move { json(&to_json(&files.stat(&path).await?)) })
    }

    fn list(&self, path: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move {
            json(&files.list(&path).await?.iter().map(to_json).collect::<Vec<_>>())
        })
    }

    fn exists(&self, path: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move { Ok(files.exists(&path).await?) })
    }

    fn mkdir(&self, path: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move { Ok(files.mkdir(&path).await.map(|()| true)?) })
    }

    fn rename(&self, source: String, target: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move {
            Ok(files.rename(&source, &target).await.map(|()| true)?)
        })
    }

    fn remove(&self, path: String, recursive: bool) -> PyResult<Call> {
        Call::on(&self.0, |files| async move {
            if recursive { files.remove_all(&path).await } else { files.remove(&path).await }?;
            Ok(true)
        })
    }

    fn put(&self, local: PathBuf, remote: String) -> PyResult<Call> {
        Call::on(&self.0, |files| async move { Ok(files.put(local, &remote).await?) })
    }

    fn get(&self, remote: String, local: PathBuf, safe_links: bool) -> PyResult<Call> {
        Call::on(&self.0, |files| async move {
            Ok(files.safe_links(safe_links).get(&remote, local).await?)
        })
    }
}
