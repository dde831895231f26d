//! Choosing an engine, and reaching it.

use std::sync::Arc;

use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::selection::{all_failed, is_worth_trying};
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::{Error, Result};

use super::timeout::{TimedEngine, timed};
use crate::context::Context;

/// Connects to a runtime's engine, and puts a timeout on every call to it.
pub async fn reach(
    context: &Context,
    runtime: Runtime,
    settings: &Given,
    endpoint: Option<&str>,
) -> Result<Arc<dyn Engine>> {
    let engine = timed("reach", context.engines.reach(runtime, settings, endpoint)).await?;
    tracing::debug!(%runtime, "reached an engine");
    Ok(Arc::new(TimedEngine(engine)))
}

/// Connects to the engine that `record` names.
pub async fn recorded_engine(context: &Context, record: &Record) -> Result<Arc<dyn Engine>> {
    reach(context, record.metadata.runtime, &record.metadata.choices.given, Some(&record.endpoint))
        .await
}

/// Connects to the first runtime that suits a new sandbox and answers.
pub async fn engine_for_new(
    context: &Context,
    settings: &Given,
    previous: Option<&CreationMetadata>,
) -> Result<Arc<dyn Engine>> {
    let mut failures: Vec<Error> = Vec::new();
    let (runtimes, present) = (context.engines.runtimes(), context.engines.present(settings));
    for runtime in context.candidates(settings, previous) {
        let traits = runtimes.iter().find(|traits| traits.runtime == runtime);
        if traits.is_some_and(|traits| !is_worth_trying(traits, &present, failures.last())) {
            break;
        }
        match reach(context, runtime, settings, None).await {
            Ok(engine) => return Ok(engine),
            Err(error) => {
                tracing::debug!(%runtime, %error, "passing over a runtime");
                failures.push(error);
            }
        }
    }
    Err(all_failed(failures))
}
