//! Starting a task's services, running its `setup` and starting its `on_start`, before anything else runs in a boot.

use futures_util::future::BoxFuture;
use sandbox_domain::session::preparation::{self, SETUP_TIMEOUT};
use sandbox_domain::state::identity::sha256_hex;
use sandbox_domain::{Progress, Result};
use sandbox_protocol::{Exec, Input, Mode, Reply, Request};

use super::command::Command;
use super::output::Outcome;
use super::reconnect::Precondition;
use super::sandbox::Sandbox;
use crate::guest::attachment::Attachment;
use crate::stack::boxed;
use crate::state::records;

/// How much of what a failed `setup` printed is in the error.
const MAX_OUTPUT: usize = 16 << 10;

/// What to do about a `setup` that has not succeeded yet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfNotSetUp {
    RunIt,
    /// The call runs no command, and must work also where the script fails.
    LeaveIt,
}

impl Sandbox {
    /// The request for `command`, once the sandbox is ready for it.
    pub(super) async fn request_for(&self, command: &Command, mode: Mode) -> Result<Exec> {
        let exec = command.request(&self.context().call, mode).await?;
        if !command.skips_preparation {
            self.prepare(IfNotSetUp::RunIt).await?;
        }
        Ok(exec)
    }

    /// Does what this boot still lacks of `setup` and `on_start`.
    pub(crate) async fn prepare(&self, if_not_set_up: IfNotSetUp) -> Result<()> {
        if self.context().call.is_helper
            || !preparation::is_needed(&self.current().await.record.metadata)
        {
            return Ok(());
        }
        self.prepare_boot_boxed(if_not_set_up).await
    }

    /// It runs commands, which lead back here, so its future needs a type that can be named.
    fn prepare_boot_boxed(&self, if_not_set_up: IfNotSetUp) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.prepare_boot(if_not_set_up))
    }

    /// As [`prepare`](Self::prepare) for a call that runs no command. A failure is a notice.
    pub(crate) async fn start_jobs_if_set_up(&self) {
        if let Err(error) = self.prepare(IfNotSetUp::LeaveIt).await {
            self.notice_queue().add_once(vec![preparation::not_started(&error)]);
        }
    }

    async fn prepare_boot(&self, if_not_set_up: IfNotSetUp) -> Result<()> {
        let needs = match if_not_set_up {
            IfNotSetUp::RunIt => Precondition::Mounts,
            IfNotSetUp::LeaveIt => Precondition::GuestUnlessRemoved,
        };
        let attachment = self.attachment(needs, 1).await?;
        if *self.0.prepared_boot.borrow() == attachment.seen.boot {
            return Ok(());
        }
        let metadata = &attachment.record.metadata;
        let (setup, on_start) = preparation::scripts(metadata);
        let traits = self.context().traits_of(metadata.runtime);
        let is_lost_at_stop = preparation::is_lost_at_stop(metadata, traits);
        let waits = if_not_set_up == IfNotSetUp::RunIt || setup.is_empty();
        let request = Request::Prepare { setup: sha256_hex(setup), is_lost_at_stop, waits };
        let mut turn = self.exchange(request, &[]).await?;
        let due = tokio::time::timeout(2 * SETUP_TIMEOUT, turn.reply(None)).await;
        let Reply::Due { setup: needs_setup, on_start: needs_start } =
            due.unwrap_or(Ok(Reply::Unknown))?
        else {
            return Err(turn.unexpected().await);
        };
        // A replacement may have been meant for a sidecar alone.
        if needs_start || self.context().call.recreate {
            boxed(|| self.start_services(&attachment)).await?;
        }
        // Should a message be lost with the link, the next command finds that out.
        if needs_setup && !setup.is_empty() {
            if if_not_set_up == IfNotSetUp::LeaveIt {
                return Ok(());
            }
            self.run_setup(&attachment, setup).await?;
            let _ = turn.sender.message(&Input::SetUp).await;
        }
        if needs_start {
            for script in on_start {
                self.start_job(self.script(&attachment, script)).await?;
            }
            let _ = turn.sender.message(&Input::Started).await;
        }
        // Its answer says that the guest has taken note, so that this process may end.
        let _ = turn.sender.message(&Input::End).await;
        turn.reply(None).await?;
        self.0.prepared_boot.send_replace(attachment.seen.boot.clone());
        Ok(())
    }

    /// A script that starts where a new session does, and whose `cd` does not carry over.
    fn script(&self, attachment: &Attachment, script: &str) -> Command {
        let command = Command::shell(script).before_preparation();
        match attachment.record.metadata.start_dir() {
            "" => command.workdir("."),
            dir => command.workdir(dir),
        }
    }

    async fn run_setup(&self, attachment: &Attachment, script: &str) -> Result<()> {
        let context = self.context();
        let command = self.script(attachment, &format!("exec 2>&1; {script}"));
        let report =
            |finished| (context.call.progress)(Progress::new("running `setup`", 0, None, finished));
        report(false);
        let output = self.exec(command.timeout(SETUP_TIMEOUT).max_output(MAX_OUTPUT)).await;
        report(true);
        let output = output?;
        if !self.is_private() {
            let failed_in =
                (!output.success()).then(|| attachment.record.metadata.incarnation.clone());
            records::update_state(context, |state| state.setup_failed_in.clone_from(&failed_in));
        }
        if output.success() {
            self.notice_queue().add(output.notices().to_vec());
            return Ok(());
        }
        let mut text = output.stdout_text() + &output.stderr_text();
        for value in (context.call.forwarded)().await?.values().filter(|it| it.expose().len() >= 6)
        {
            text = text.replace(value.expose(), "<hidden>");
        }
        let how = match output.outcome() {
            Outcome::TimedOut => "did not end in an hour".into(),
            _ => format!("failed with exit status {}", output.exit_code()),
        };
        Err(preparation::failed(&how, &text, output.notices()))
    }
}
