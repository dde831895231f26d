//! Bytes on their way between Python and a call that streams them.

use std::sync::{Arc, PoisonError};

use pyo3::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Mutex;

use super::call::Call;
use super::errors::{Failure, guarded};
use super::runtime::{ProcessLocal, Runtime};

const BUFFER: usize = 1 << 20;

/// A pipe in memory. Python has the near end, and one call has the far end.
#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Pipe {
    near: ProcessLocal<Arc<Mutex<DuplexStream>>>,
    far: std::sync::Mutex<Option<DuplexStream>>,
}

impl Pipe {
    pub fn far_end(&self) -> Result<DuplexStream, Failure> {
        let far = self.far.lock().unwrap_or_else(PoisonError::into_inner).take();
        far.ok_or_else(|| Failure::Bug("a pipe was used twice".into()))
    }

    /// A guard under which only [`finish`](Self::finish) ends what the far end reads. A source that
    /// failed half way must not look complete.
    pub fn keep_open(&self) -> Result<impl Send + use<>, Failure> {
        Ok(self.near.get()?.clone())
    }
}

#[pymethods]
impl Pipe {
    #[new]
    fn new() -> PyResult<Self> {
        let (near, far) = tokio::io::duplex(BUFFER);
        let near = Arc::new(Mutex::new(near));
        guarded(|| {
            Ok(Self { near: ProcessLocal::new(Runtime::get()?, near), far: Some(far).into() })
        })
    }

    /// Gives the next bytes, and none once the call is over.
    fn read(&self) -> PyResult<Call> {
        Call::on(&self.near, |near| async move {
            let mut bytes = Vec::with_capacity(BUFFER);
            // A read of a pipe in memory cannot fail.
            let _ = near.lock().await.read_buf(&mut bytes).await;
            Ok(bytes)
        })
    }

    /// Writes all of `bytes`. It gives false once the call is over.
    fn write(&self, bytes: &[u8]) -> PyResult<Call> {
        let bytes = bytes.to_vec();
        Call::on(
            &self.near,
            |near| async move { Ok(near.lock().await.write_all(&bytes).await.is_ok()) },
        )
    }

    fn finish(&self) -> PyResult<Call> {
        Call::on(&self.near, |near| async move { Ok(near.lock().await.shutdown().await.is_ok()) })
    }
}
