//! What a person wants to know of a sandbox: its status, and what goes on in it.

use sandbox_domain::Result;
use sandbox_domain::runtime::instance::State;
use sandbox_protocol::{Reply, Request};

use super::info::Info;
use super::status::describe;
use crate::context::Context;
use crate::guest::request::{GREETING_TIMEOUT, query};
use crate::lifecycle::find::Located;
use crate::lifecycle::open::IfAbsent;
use crate::network::handle::Network;
use crate::network::rules::Allowlist;
use crate::session::jobs::Job;
use crate::session::sandbox::Sandbox;
use crate::stack::boxed;

/// A status, with the sandbox's changes, jobs and hosts.
pub struct Overview {
    pub info: Info,
    /// `None` unless the workspace is a copy.
    pub changes: Option<PendingChanges>,
    /// The jobs that run. `None` if a running sandbox did not say.
    pub jobs: Option<Vec<Job>>,
    /// `None` for a private sandbox, whose rules only its owner has.
    pub rules: Option<Allowlist>,
    /// A rule for each host that was refused, and still would be.
    pub refused: Vec<String>,
}

/// What `apply` would write.
pub enum PendingChanges {
    Files(usize),
    /// Only the guest reads a sandbox's files, and a status wakes no sandbox.
    Unknown,
}

pub async fn overview(context: &Context, located: &Located) -> Result<Overview> {
    let metadata = &located.sandbox.metadata;
    let info = describe(context, located).await?;
    let is_running = info.state() == State::Running;
    let jobs = if is_running { running_jobs(located).await } else { Some(Vec::new()) };
    let mut overview = Overview { info, changes: None, jobs, rules: None, refused: Vec::new() };
    if metadata.private {
        return Ok(overview);
    }
    let context = context.for_task_of(metadata).with_choices(&metadata.choices);
    let network = Network::new(context.clone());
    overview.rules = Some(network.list().await?);
    overview.refused = network.refused().await?;
    if metadata.copied_dir().is_some() {
        overview.changes = Some(PendingChanges::Unknown);
        if is_running && overview.jobs.is_some() {
            match boxed(|| count_changes(context)).await {
                Ok(count) => overview.changes = Some(PendingChanges::Files(count)),
                Err(error) => tracing::debug!(%error, "the changes could not be counted"),
            }
        }
    }
    Ok(overview)
}

async fn running_jobs(Located { engine, sandbox }: &Located) -> Option<Vec<Job>> {
    match query(&**engine, &sandbox.instance.id, &Request::JobList, GREETING_TIMEOUT).await? {
        Reply::Jobs { jobs } => {
            Some(jobs.into_iter().map(Job::new).filter(Job::is_running).collect())
        }
        _ => None,
    }
}

async fn count_changes(context: Context) -> Result<usize> {
    let sandbox = Sandbox::open(context, IfAbsent::CreateIfRecorded).await?;
    // A count is no review: `apply` must still hold back what changed after the last `diff`.
    let changes = sandbox.changes().unseen_by_user().list().await;
    sandbox.close().await.and(changes).map(|changes| changes.len())
}
