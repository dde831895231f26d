//! Opening a task for a caller, which is more than reaching its guest: its copy is synced, and it is set up.

use sandbox_domain::Result;
use sandbox_domain::network::requested_rules;
use sandbox_domain::runtime::selection;
use sandbox_domain::session::preparation;
use sandbox_domain::settings::Network;

use super::preparation::IfNotSetUp;
use super::sandbox::Sandbox;
use crate::build;
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::runtime::select;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::reach;

/// Opens a sandbox that is ready for commands.
pub async fn ready(context: Context) -> Result<Sandbox> {
    let sandbox = boxed(|| unprepared(context)).await?;
    let prepare = async {
        boxed(|| reach::sync_if_named(&sandbox)).await?;
        // A sidecar is also to be had while a service is down, to find out why.
        if !sandbox.leads_to_a_sidecar().await {
            sandbox.prepare(IfNotSetUp::RunIt).await?;
        }
        boxed(|| sandbox.chosen_service()).await
    };
    let prepared = prepare.await;
    if prepared.is_err() {
        // It is this failure that the caller must hear of.
        let _ = sandbox.close().await;
    }
    prepared
}

/// Opens a sandbox, and leaves its `setup` and `on_start` to its first command.
pub async fn for_later(context: Context) -> Result<Sandbox> {
    let sandbox = boxed(|| unprepared(context)).await?;
    boxed(|| sandbox.chosen_service()).await
}

async fn unprepared(mut context: Context) -> Result<Sandbox> {
    if context.call.sample_build_rules.is_some() {
        boxed(|| fit_sample_to_machine(&mut context)).await?;
    }
    if context.call.from.is_none() {
        boxed(|| build::for_sandbox(&context)).await?;
    }
    if context.choices.given.setup.is_some()
        && !context.call.private
        && let Some(failed_in) = records::load_state(&context)?.setup_failed_in
        && let Some(record) = records::load_local(&context).await?
    {
        context.call.recreate |=
            preparation::is_corrected(&context.choices.given, &record.metadata, &failed_in);
    }
    Sandbox::open(context, IfAbsent::Create).await
}

/// Moves a harness's sample to a runtime that answers, and gives it the network in the way that this one can.
async fn fit_sample_to_machine(context: &mut Context) -> Result<()> {
    let given = &context.choices.given;
    let runtime = match given.runtime {
        Some(runtime) => runtime,
        None => match select::engine_for_new(context, given, None).await {
            Ok(engine) => engine.traits().runtime,
            Err(error) => {
                let fallback = selection::when_no_engine_answers(
                    &context.choices,
                    &context.engines.runtimes(),
                    &error,
                );
                let (runtime, notice) = fallback.ok_or(error)?;
                context.choices.given.runtime = Some(runtime);
                context.call.creation_notices.push(notice);
                runtime
            }
        },
    };
    if context
        .traits_of(runtime)
        .is_some_and(|traits| selection::needs_the_gate_for_its_network(&context.choices, &traits))
    {
        context.choices.given.network = Some(Network::Off);
        context.call.rules.allow = requested_rules::public();
    }
    Ok(())
}

/// Starts the `on_start` of a sandbox that `open` may have woken, for a call that runs no command.
pub async fn with_jobs(open: impl Future<Output = Result<Sandbox>>) -> Result<Sandbox> {
    let sandbox = open.await?;
    if !sandbox.leads_to_a_sidecar().await {
        sandbox.start_jobs_if_set_up().await;
    }
    boxed(|| sandbox.chosen_service()).await
}

/// Starts the `on_start` of the sandbox that a fork or a rollback has just made. Gives what the caller must be told.
pub async fn after_restore(context: &Context) -> Option<sandbox_domain::Notice> {
    let record = records::load_local(context).await.ok()??;
    if !preparation::is_needed(&record.metadata) {
        return None;
    }
    let start = async {
        let sandbox =
            Sandbox::open(context.for_task_of(&record.metadata), IfAbsent::CreateIfRecorded)
                .await?;
        let started = sandbox.prepare(IfNotSetUp::LeaveIt).await;
        started.and(sandbox.close().await)
    };
    Box::pin(start).await.err().map(|error| preparation::not_started(&error))
}
