//! What the start of an agent needs of a sandbox, beside its public methods. It is not a stable API.

use sandbox_domain::agent::program::{self, ProgramFacts, ProgramStep};
use sandbox_domain::{Error, NoticeKind, Result};
use sandbox_protocol::{Input, Packet, Request, Text};

use super::command::Command;
use super::exchange::STALL_TIMEOUT;
use super::reconnect::Precondition;
use super::sandbox::Sandbox;
use crate::mounts::tools;
use crate::snapshot::remount::remount;
use crate::stack::boxed;
use crate::working_copy::reach;

const MAX_GIT_OUTPUT: usize = 1 << 20;

#[doc(hidden)]
impl Sandbox {
    /// Syncs its copy, if it has one.
    pub async fn sync_copy(&self) -> Result<()> {
        boxed(|| reach::sync_if_possible(self)).await
    }

    /// Brings the host's git state into its mounts. Unless it `is_new`, it looks through the whole of each for files to hide.
    pub async fn check_mounts(&self, is_new: bool) -> Result<()> {
        if !is_new {
            self.current().await.update_watch(self.context(), |watch| watch.is_surveyed = false);
        }
        boxed(|| self.attachment(Precondition::Mounts, 1)).await.map(drop)
    }

    /// Sees to it that `command` finds the program `name`: the sandbox's own, or else the caller's. `missing` is the error for neither.
    /// A sandbox that `is_new` has nothing to lose by a new mount.
    pub async fn provide_program(
        &self,
        name: &str,
        mut command: Command,
        missing: Error,
        is_new: bool,
    ) -> Result<Command> {
        let (context, attachment) = (self.context(), self.current().await);
        let metadata = &attachment.record.metadata;
        let tools = tools::find(context, [&name.to_owned()], false);
        let is_on_host = tools.programs.contains_key(name);
        let links = tools.links(metadata.choices.given.image.is_some());
        if is_on_host && metadata.has_mounts_for(&tools) {
            command.programs = links;
            return Ok(command);
        }
        let probe = command
            .with_script_of(Command::words(["command", "-v", "--", name]).timeout(STALL_TIMEOUT));
        let facts = ProgramFacts {
            is_on_host,
            is_inside: self
                .exec(probe.clone().before_preparation())
                .await
                .map(|it| self.succeeded(it))?,
            was_the_hosts: metadata.programs.contains_key(name),
            can_remount: !metadata.private
                && context.runtime_is(Some(metadata.runtime), |it| it.keeps_root),
            is_busy: self.is_busy().await?,
        };
        match program::next_step(facts) {
            ProgramStep::Run => return Ok(command),
            ProgramStep::Busy => return Err(program::needs_a_mount(name)),
            ProgramStep::Remount => {
                let mut context = context.clone();
                context.call.programs.push(name.into());
                let attachment = self.attachment(Precondition::Guest, 1).await?;
                let notices = boxed(|| remount(&context, &attachment)).await?;
                self.notice_queue().add(notices);
                attachment.link.close();
            }
            ProgramStep::TryAfterSetup => {}
        }
        let is_found = self.exec(probe).await.map(|it| self.succeeded(it))?;
        let mut notices = self.take_notices();
        notices.retain(|notice| !is_new || notice.kind() != NoticeKind::Restarted);
        self.notice_queue().add(notices);
        if is_found { Ok(command) } else { Err(missing) }
    }

    /// Whether a command of our own succeeded. Its notices are kept for the caller.
    fn succeeded(&self, output: super::output::Output) -> bool {
        self.notice_queue().add_once(output.notices().to_vec());
        output.success()
    }

    /// What the sandbox's git prints for these arguments. It is the sandbox's own text.
    pub async fn ask_git(&self, arguments: &[&str]) -> Result<String> {
        let arguments = arguments.iter().map(|word| Text(word.as_bytes().into())).collect();
        let mut exchange = self.exchange(Request::Git { arguments }, &[]).await?;
        // If the guest has closed the channel, its reply says why.
        let _ = exchange.sender.message(&Input::End).await;
        let mut output = Vec::new();
        while output.len() < MAX_GIT_OUTPUT {
            match exchange.next(Some(STALL_TIMEOUT)).await? {
                Packet::Data(bytes) => output.extend(bytes),
                last => {
                    return exchange
                        .decode(&last)
                        .await
                        .map(|_| String::from_utf8_lossy(&output).into());
                }
            }
        }
        Err(exchange.unexpected().await)
    }
}
