//! Opening a task for a caller, which is more than reaching its guest: its copy is synced, and it is set up.

use sandbox_domain::Result;
use sandbox_domain::session::preparation;

use super::preparation::IfNotSetUp;
use super::sandbox::Sandbox;
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::reach;

/// Opens a sandbox that is ready for commands.
pub async fn ready(context: Context) -> Result<Sandbox> {
    let sandbox = boxed(|| unprepared(context)).await?;
    let prepare = async {
        boxed(|| reach::sync_if_named(&sandbox)).await?;
        sandbox.prepare(IfNotSetUp::RunIt).await
    };
    if let Err(error) = prepare.await {
        // It is this failure that the caller must hear of.
        let _ = sandbox.close().await;
        return Err(error);
    }
    Ok(sandbox)
}

/// Opens a sandbox, and leaves its `setup` and `on_start` to its first command.
pub async fn unprepared(mut context: Context) -> Result<Sandbox> {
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

/// Starts the `on_start` of a sandbox that `open` may have woken, for a call that runs no command.
pub async fn with_jobs(open: impl Future<Output = Result<Sandbox>>) -> Result<Sandbox> {
    let sandbox = open.await?;
    sandbox.start_jobs_if_set_up().await;
    Ok(sandbox)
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
