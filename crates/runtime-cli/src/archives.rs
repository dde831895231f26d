//! Making containers, and moving archives into and out of them.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::plan::Plan;
use sandbox_domain::runtime::instance::Created;
use sandbox_engine::archives::{Archives, GuestDirectory, OnTypeConflict, Tar};
use sandbox_engine::guest_update::{GuestUpdateCalls, VolumeHelper};
use sandbox_engine::refusals::Answer;
use sandbox_engine::{Dialect, refusals};

use crate::arguments;
use crate::client::Cli;

impl Cli {
    async fn create_container(&self, call: arguments::CreateCall) -> Result<Created> {
        let input = call.env_file.as_bytes();
        let (stdout, failure) =
            self.program.run_with_input(&call.arguments, input, &call.env).await?;
        if let Some(reason) = failure {
            return refusals::of_create(&reason);
        }
        let id = stdout.lines().last().unwrap_or_default().trim().to_owned();
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(refusals::unreadable("create"));
        }
        Ok(Created::New(id))
    }
}

#[async_trait]
impl GuestUpdateCalls for Cli {
    async fn dialect(&self) -> Result<Dialect> {
        Ok(self.server)
    }

    async fn create_helper(&self, helper: &VolumeHelper) -> Result<Created> {
        self.create_container(arguments::create_helper(helper, self.syntax())).await
    }
}

#[async_trait]
impl Archives for Cli {
    async fn make(&self, plan: &Plan, guest_dir: GuestDirectory<'_>) -> Result<Created> {
        self.create_container(arguments::create(plan, guest_dir, self.syntax())?).await
    }

    async fn export(&self, id: &str, path: &str) -> Result<Option<Tar>> {
        match self.program.stream_output(["cp", &format!("{id}:{path}"), "-"]).await? {
            Ok(tar) => Ok(Some(tar)),
            Err(reason) if refusals::is_missing_path(&reason) => Ok(None),
            Err(reason) => Err(self.failed("cp", &reason)),
        }
    }

    /// Ignores the choice for a clash, since both programs fail at one.
    async fn import(&self, id: &str, path: &str, tar: Tar, _: OnTypeConflict) -> Result<Answer> {
        let destination = format!("{id}:{path}");
        let mut arguments = vec!["cp", "-", &destination];
        if self.client == Dialect::Podman {
            // It would give all to the container's user.
            arguments.insert(1, "--archive=false");
        }
        Ok(self.program.run_with_input(arguments, tar, &[]).await?.1.map_or(Ok(()), Err))
    }
}
