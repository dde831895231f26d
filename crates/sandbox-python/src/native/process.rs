//! A command whose output is read as it comes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::prelude::*;
use sandbox::{Control, Error, Event, Output, Result};
use tokio::sync::Mutex;

use super::call::Call;
use super::command::finished;
use super::errors::guarded;
use super::runtime::{ProcessLocal, Runtime};

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Process {
    control: ProcessLocal<Control>,
    reading: ProcessLocal<Arc<Mutex<Reading>>>,
}

/// How far the output has been read. At most one of the first two is set. A wait that times out loses nothing.
#[derive(Default)]
struct Reading {
    streaming: Option<sandbox::Process>,
    collecting: Option<BoxFuture<'static, Result<Output>>>,
    result: Option<Result<Output>>,
}

/// A stream's name and its bytes. The name is empty at the end.
type Chunk = (&'static str, Vec<u8>);

impl Reading {
    async fn next(&mut self) -> Result<Chunk> {
        while self.result.is_none() {
            let process = self.streaming.as_mut().ok_or_else(|| {
                Error::invalid("wait() is collecting this command's output", "call it again")
            })?;
            match process.next().await {
                Ok(Event::Stdout(bytes)) => return Ok(("stdout", bytes)),
                Ok(Event::Stderr(bytes)) => return Ok(("stderr", bytes)),
                Ok(Event::Finished(output)) => self.end(Ok(output)),
                Ok(_) => {}
                Err(error) => self.end(Err(error)),
            }
        }
        self.collect().await.map(|_| ("", Vec::new()))
    }

    async fn collect(&mut self) -> Result<Output> {
        if let Some(process) = self.streaming.take() {
            self.collecting = Some(process.collect().boxed());
        }
        if let Some(collecting) = &mut self.collecting {
            let result = collecting.await;
            self.end(result);
        }
        self.result.clone().unwrap_or_else(|| Err(Error::invalid("it has no result", "")))
    }

    fn end(&mut self, result: Result<Output>) {
        *self = Self { result: Some(result), ..Self::default() };
    }
}

/// Awaits `work`, or gives `None` if `millis` pass first.
pub async fn within<T>(millis: Option<u64>, work: impl Future<Output = T>) -> Option<T> {
    match millis {
        Some(millis) => tokio::time::timeout(Duration::from_millis(millis), work).await.ok(),
        None => Some(work.await),
    }
}

impl Process {
    pub fn new(runtime: &'static Runtime, process: sandbox::Process) -> Self {
        let control = ProcessLocal::new(runtime, process.control());
        let reading = Reading { streaming: Some(process), ..Reading::default() };
        Self { control, reading: ProcessLocal::new(runtime, Arc::new(reading.into())) }
    }
}

#[pymethods]
impl Process {
    fn read(&self, millis: Option<u64>) -> PyResult<Call> {
        Call::on(&self.reading, |reading| async move {
            Ok(within(millis, async { reading.lock().await.next().await }).await.transpose()?)
        })
    }

    fn wait(&self, millis: Option<u64>) -> PyResult<Call> {
        Call::on(&self.reading, |reading| async move {
            let result = within(millis, async { reading.lock().await.collect().await }).await;
            result.transpose()?.as_ref().map(finished).transpose()
        })
    }

    fn write(&self, bytes: &[u8]) -> PyResult<Call> {
        let bytes = bytes.to_vec();
        Call::on(&self.control, |control| async move {
            control.write(&bytes).await?;
            Ok(true)
        })
    }

    fn close_stdin(&self) -> PyResult<Call> {
        Call::on(&self.control, |control| async move {
            control.close_stdin().await;
            Ok(true)
        })
    }

    fn resize(&self, rows: u16, columns: u16) -> PyResult<Call> {
        Call::on(&self.control, |control| async move {
            control.resize(rows, columns).await;
            Ok(true)
        })
    }

    fn pid(&self) -> PyResult<Option<u32>> {
        guarded(|| Ok(self.control.get()?.pid()))
    }

    fn signal(&self, number: u8) -> PyResult<Call> {
        Call::on(&self.control, move |control| async move {
            Ok(control.send_signal(number).await.map(|()| true)?)
        })
    }

    fn cancel(&self) -> PyResult<()> {
        guarded(|| Ok(self.control.get().map(Control::cancel)?))
    }
}
