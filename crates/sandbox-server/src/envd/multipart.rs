//! A form with files, read only as fast as they are written.
//!
//! `multer` buffers all that its stream has ready, and any length of headers. So it is given a piece only when it cannot go on.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, Stream, TryStreamExt};
use multer::{Field, Multipart};
use tokio::sync::mpsc;

use crate::body::Chunks;
use crate::refusal::{Refusal, Result};

/// The most bytes before a file's content.
const MAX_HEADERS: u64 = 1 << 20;

pub struct Form {
    parser: Multipart<'static>,
    feeder: Feeder,
}

struct Feeder {
    body: Chunks,
    /// It is dropped at the body's end.
    to_parser: Option<mpsc::UnboundedSender<Bytes>>,
}

impl Feeder {
    async fn drive<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let malformed = |error: &dyn std::fmt::Display| {
            Refusal::invalid(format_args!("the form is malformed: {error}"))
        };
        let (mut step, mut fed) = (std::pin::pin!(tokio::task::unconstrained(step)), 0);
        loop {
            if let Some(done) = step.as_mut().now_or_never() {
                return done.map_err(|error| malformed(&error));
            }
            if fed > MAX_HEADERS {
                return Err(Refusal::too_large("what comes before a file's content", MAX_HEADERS));
            }
            let to_parser = self.to_parser.take().ok_or_else(|| malformed(&"it ends too soon"))?;
            if let Some(chunk) = self.body.try_next().await? {
                fed += chunk.len() as u64;
                self.to_parser = to_parser.send(chunk).is_ok().then_some(to_parser);
            }
        }
    }
}

impl Form {
    pub fn new(body: Chunks, content_type: &str) -> Result<Self> {
        let boundary = multer::parse_boundary(content_type).map_err(Refusal::invalid)?;
        let (to_parser, mut fed) = mpsc::unbounded_channel();
        let fed = stream::poll_fn(move |context| {
            fed.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
        });
        Ok(Self {
            parser: Multipart::new(fed, boundary),
            feeder: Feeder { body, to_parser: Some(to_parser) },
        })
    }

    /// The next file's name and content. Other fields are skipped.
    pub async fn next_file(
        &mut self,
    ) -> Result<Option<(String, impl Stream<Item = Result<Bytes>> + Unpin)>> {
        while let Some(field) = self.feeder.drive(self.parser.next_field()).await? {
            if field.name() != Some("file") {
                continue;
            }
            let name = field.file_name().unwrap_or_default().replace(r"\\", r"\");
            let content = stream::try_unfold(
                (field, &mut self.feeder),
                |(mut field, feeder): (Field<'static>, &mut Feeder)| async {
                    Ok(feeder.drive(field.chunk()).await?.map(|chunk| (chunk, (field, feeder))))
                },
            );
            return Ok(Some((name, Box::pin(content))));
        }
        Ok(None)
    }
}
