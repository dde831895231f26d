//! A forwarded port, which one thread may close while another waits for its end.

use std::sync::Arc;

use pyo3::prelude::*;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::runtime::{ProcessLocal, Runtime};

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Forward {
    #[pyo3(get)]
    port: u16,
    shared: ProcessLocal<Arc<Shared>>,
}

struct Shared {
    forward: RwLock<Option<sandbox::Forward>>,
    closed: CancellationToken,
}

impl Forward {
    pub fn new(runtime: &'static Runtime, forward: sandbox::Forward) -> Self {
        let port = forward.address().port();
        let shared = Shared { forward: Some(forward).into(), closed: CancellationToken::new() };
        Self { port, shared: ProcessLocal::new(runtime, Arc::new(shared)) }
    }
}

#[pymethods]
impl Forward {
    /// Waits for the forward's end, which is an error unless it was closed.
    fn wait(&self) -> PyResult<Call> {
        Call::on(&self.shared, |shared| async move {
            let Some(forward) = &*shared.forward.read().await else { return Ok(true) };
            match shared.closed.run_until_cancelled(forward.ended()).await {
                Some(error) => Err(error.into()),
                None => Ok(true),
            }
        })
    }

    fn close(&self) -> PyResult<Call> {
        Call::on(&self.shared, |shared| async move {
            shared.closed.cancel();
            if let Some(forward) = shared.forward.write().await.take() {
                forward.close().await;
            }
            Ok(true)
        })
    }
}
