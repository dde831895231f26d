//! Starting the image's own program and, for a Compose file, the other services: their sandboxes, their names, and then each in its turn.

use std::sync::PoisonError;

use futures_util::future::{join_all, try_join_all};
use sandbox_domain::compose::service::{Condition, Restart};
use sandbox_domain::compose::topology::visible_names;
use sandbox_domain::compose::{self, Compose};
use sandbox_domain::ports::Member;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind, Notice, NoticeKind, Result};
use sandbox_protocol::services::{HealthCheck, MainProcess, Milestone};
use sandbox_protocol::{Reply, Request, Variables};

use super::exchange::expect_reply;
use super::reconnect::Precondition;
use super::sandbox::Sandbox;
use crate::call::Call;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::lifecycle::open::IfAbsent;
use crate::lifecycle::remove::remove_sidecar;
use crate::network::handle::Network;
use crate::services;
use crate::stack::{boxed, erased};

impl Sandbox {
    /// The names of its task's services, the main one first. There are none without a Compose file.
    pub async fn services(&self) -> Vec<String> {
        let compose = self.current().await.record.metadata.choices.given.compose.clone();
        compose
            .into_iter()
            .flat_map(|compose| compose.services)
            .map(|service| service.name)
            .collect()
    }

    /// A handle to one of its task's services, which are started if need be. A private one ends with this handle.
    pub async fn service(&self, name: &str) -> Result<Self> {
        let attachment = self.attachment(Precondition::Guest, 1).await?;
        let no_file = || {
            Error::new(
                ErrorKind::NotFound,
                format!("the task has no service {name:?}"),
                "give it a file with {set compose}",
            )
        };
        let compose =
            attachment.record.metadata.choices.given.compose.as_deref().ok_or_else(no_file)?;
        let index = compose.find(name)?;
        if index == compose.own {
            return Ok(self.view(&attachment));
        }
        if attachment.record.metadata.is_sidecar() || self.0.is_borrowed {
            return Err(Error::invalid(
                "only the task's own handle leads to its other services",
                "ask that one",
            ));
        }
        let mut members = boxed(|| self.open_members(&attachment, compose)).await?;
        let is_up = self.is_private() && *self.0.prepared_boot.borrow() == attachment.seen.boot;
        // One that is to be looked into may be just the one that fails.
        if !is_up && let Err(error) = erased(|| self.bring_up(&attachment, compose, &members)).await
        {
            members[index]
                .notice_queue()
                .add([Notice::new(NoticeKind::SettingIgnored, error.message())]);
        }
        let member = members.swap_remove(index);
        Ok(if self.is_private() { member.view(&*member.current().await) } else { member })
    }

    /// Another handle to this boot. Closing it ends neither the sandbox nor this handle.
    fn view(&self, attachment: &Attachment) -> Self {
        let mut context = self.context().clone();
        context.call.is_helper = true;
        Self::borrowing(context, attachment.clone(), true)
    }

    /// Whether the call's `service` is another than this one.
    pub(super) async fn leads_to_a_sidecar(&self) -> bool {
        let Some(name) = &self.context().call.service else { return false };
        let attachment = self.current().await;
        attachment.record.metadata.choices.given.service().is_none_or(|own| own.name != *name)
    }

    /// The handle that the call's `service` asks for.
    pub(super) async fn chosen_service(&self) -> Result<Self> {
        let (Some(name), true) = (&self.context().call.service, self.leads_to_a_sidecar().await)
        else {
            return Ok(self.clone());
        };
        let chosen = self.service(name).await?;
        let notices = self.notice_queue().take(self.context());
        chosen.notice_queue().add(notices);
        Ok(chosen)
    }

    /// Starts what this boot lacks, and waits until all is ready. What runs already is left alone.
    pub(super) async fn start_services(&self, attachment: &Attachment) -> Result<()> {
        let Some(compose) = &attachment.record.metadata.choices.given.compose else {
            // As under Docker, nothing but a Compose file waits on it. It is a job, whose log a command can read.
            let failure = self.reach(Milestone::Started).await?;
            let notice = |reason| {
                Notice::new(NoticeKind::SettingIgnored, format!("the image's entrypoint {reason}"))
            };
            self.notice_queue().add(failure.map(notice));
            return Ok(());
        };
        let members = boxed(|| self.open_members(attachment, compose)).await?;
        erased(|| self.bring_up(attachment, compose, &members)).await
    }

    /// A handle for each service, in the file's order, so with this one first.
    async fn open_members(&self, attachment: &Attachment, compose: &Compose) -> Result<Vec<Self>> {
        let (context, main) = (self.context(), &attachment.record.metadata);
        let held = self.0.sidecars.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if held.first().is_some_and(|sidecar| sidecar.context().call.group == main.group) {
            return Ok([self.clone()].into_iter().chain(held).collect());
        }
        // Those of a private sandbox that was lost.
        self.close_sidecars().await?;
        let wanted = (1..compose.services.len())
            .map(|index| self.sidecar_context(attachment, compose, index));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        if attachment.is_new {
            for old in services::sidecars(context, main)? {
                if wanted.iter().all(|it| it.identity != old.identity) {
                    remove_sidecar(&old).await?;
                }
            }
        }
        let open = |(context, name): (Context, String)| async move {
            let opened = erased(|| Self::open(context, IfAbsent::Create)).await;
            opened.map_err(|error| error.within(format_args!("the service {name}")))
        };
        let names = compose.services[1..].iter().map(|service| service.name.clone());
        let openings: Vec<_> = wanted.into_iter().zip(names).map(open).collect();
        let opened = join_all(openings).await;
        let sidecars: Vec<Self> = opened.iter().flatten().cloned().collect();
        if self.is_private() {
            self.0.sidecars.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&sidecars);
        }
        if let Some(error) = opened.into_iter().find_map(Result::err) {
            return self.close_sidecars().await.and(Err(error));
        }
        for (sidecar, service) in sidecars.iter().zip(&compose.services[1..]) {
            let notices = sidecar.notice_queue().take(sidecar.context());
            let named = |notice: Notice| {
                let worded = notice.worded(context.call.wording);
                let message = format!("the service {}: {}", service.name, worded.message());
                Notice::new(worded.kind(), message)
            };
            self.notice_queue().add_once(notices.into_iter().map(named).collect());
        }
        if !self.is_private() {
            let network = Network::new(context.clone());
            boxed(|| network.share_with_sidecars(main)).await?;
        }
        Ok([self.clone()].into_iter().chain(sidecars).collect())
    }

    fn sidecar_context(
        &self,
        main: &Attachment,
        compose: &Compose,
        index: usize,
    ) -> Result<Context> {
        let (context, metadata) = (self.context(), &main.record.metadata);
        let mut choices = compose.sidecar_choices(index, &metadata.choices);
        choices.given.runtime = Some(metadata.runtime);
        let call = Call {
            recreate: context.call.recreate || main.is_first,
            group: metadata.group.clone(),
            inherited_rules: self.0.own_rules.clone(),
            rules: Default::default(),
            service: None,
            from: None,
            cwd: None,
            to_remember: None,
            programs: Vec::new(),
            notices: Vec::new(),
            creation_notices: Vec::new(),
            ..context.call.clone()
        };
        Ok(Context {
            choices,
            call,
            ..context.on_task(&compose.sidecar_task(index, &metadata.task)?)
        })
    }

    async fn bring_up(
        &self,
        attachment: &Attachment,
        compose: &Compose,
        members: &[Self],
    ) -> Result<()> {
        boxed(|| self.introduce(attachment, compose, members)).await?;
        let reach = async |index: usize, condition| {
            let until = match condition {
                Condition::Started => Milestone::Started,
                Condition::Healthy => Milestone::Healthy,
                Condition::Completed => Milestone::Completed,
            };
            let name = &compose.services[index].name;
            let failure = boxed(|| members[index].reach(until)).await.map_err(|error| {
                // As for a `user` that its image does not have.
                if error.kind() == ErrorKind::NotFound {
                    compose::not_up(name, &format!("cannot start: {}", error.message()))
                } else {
                    error
                }
            })?;
            failure.map_or(Ok(()), |reason| Err(compose::not_up(name, &reason)))
        };
        let start = async |index: usize| {
            for (name, condition) in &compose.services[index].depends_on {
                let other = compose.find(name)?;
                let process = members[other].current().await.record.metadata.main_process.clone();
                if *condition == Condition::Healthy && process.is_none_or(|it| it.health.is_none())
                {
                    return Err(compose::not_up(
                        name,
                        "has no health check, which `service_healthy` needs",
                    ));
                }
                reach(other, *condition).await?;
            }
            reach(index, Condition::Started).await
        };
        for wave in compose.waves()? {
            try_join_all(wave.into_iter().map(&start)).await?;
        }
        let conditions = compose.services.iter().map(|service| compose.final_condition(service));
        try_join_all(conditions.enumerate().map(|(index, condition)| reach(index, condition)))
            .await?;
        for (member, service) in
            members.iter().zip(&compose.services).filter(|(_, it)| !it.ports.is_empty())
        {
            boxed(|| self.publish(member, service)).await?;
        }
        Ok(())
    }

    /// Joins the services' networks, and tells each the names that it can reach.
    async fn introduce(
        &self,
        attachment: &Attachment,
        compose: &Compose,
        members: &[Self],
    ) -> Result<()> {
        let mut places = Vec::new();
        for member in members {
            let own = member.current().await;
            places.push(Member { id: own.id.clone(), networks: own.record.metadata.memberships() });
        }
        let mut addresses = Vec::new();
        if compose.has_several()
            && let Some(networks) = attachment.reach_engine(self.context()).await?.networks()
        {
            addresses = networks.join(&places).await?;
        }
        let all: Vec<_> = places.iter().map(|place| &place.networks[..]).zip(&addresses).collect();
        for ((member, place), service) in members.iter().zip(&places).zip(&compose.services) {
            let names =
                [service.extra_hosts.clone(), visible_names(&place.networks, &all)].concat();
            if !names.is_empty() || !place.networks.is_empty() {
                let mut exchange = member.exchange(Request::Hosts { names }, &[]).await?;
                expect_reply!(exchange, Reply::Done => ())?;
            }
        }
        Ok(())
    }

    /// Starts this sandbox's main process, if it has one, and waits for `until`. Gives the reason if that will not come.
    async fn reach(&self, until: Milestone) -> Result<Option<String>> {
        let Some(process) =
            main_process(&self.current().await.record.metadata, &self.context().call)
        else {
            return Ok(None);
        };
        let mut exchange = self.exchange(Request::Main { process, until }, &[]).await?;
        match exchange.reply(None).await? {
            Reply::Done => Ok(None),
            Reply::MainFailed { reason } => Ok(Some(format!("{reason:.5000}"))),
            _ => Err(exchange.unexpected().await),
        }
    }
}

fn main_process(metadata: &CreationMetadata, call: &Call) -> Option<MainProcess> {
    let (process, service) = (metadata.main_process.as_ref()?, metadata.choices.given.service());
    let mut env =
        Vec::from_iter(service.into_iter().flat_map(|service| service.environment.clone()));
    if !metadata.is_sidecar() {
        env.extend(
            call.env.iter().map(|(name, value)| (name.as_str().into(), value.expose().into())),
        );
    }
    let restart = service.map(|service| service.restart).unwrap_or_default();
    Some(MainProcess {
        words: process.words.clone(),
        env: Variables(env),
        restarts: match restart {
            Restart::Never => 0,
            Restart::Always => u32::MAX,
            Restart::OnFailure(times) => times,
        },
        restarts_after_success: restart == Restart::Always,
        health: process.health.as_ref().map(|check| HealthCheck {
            words: check.words(),
            timeout_ms: check.timeout_ms(),
            first_try_ms: check.first_try_ms(),
            deadline_ms: check.deadline_ms(),
        }),
    })
}
