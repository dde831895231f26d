//! Getting a login from another sandbox: for a fresh command, which cannot trust its own profile, and for a session, to spare it one.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sandbox_domain::session::login::LoginSource;
use sandbox_domain::session::shared_login::{AlikeSandboxes, Profile};
use sandbox_domain::settings::Pull;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Exec, Reply, Request};

use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::errors::{guest_error, lost};
use crate::guest::request::ask_within;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::lifecycle::remove::stop_and_remove;
use crate::snapshot::store;
use crate::stack::boxed;

/// How long a guest may take. It gives a profile that hangs 13 s.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// What the image's profile changes, in the guest's own form: cached, or read in a helper. `None` if the guest does not need it.
pub async fn login_of_image(
    context: &Context,
    metadata: &CreationMetadata,
) -> Result<Option<String>> {
    let runtime = context.traits_of(metadata.runtime);
    let Some(source) = runtime.and_then(|runtime| LoginSource::for_sandbox(metadata, &runtime))
    else {
        return Ok(None);
    };
    let file = source.cache_file(context.host.state_dir());
    if let Some(login) = context.host.load_cached(&file).and_then(|bytes| source.decode(&bytes)) {
        return Ok(Some(login));
    }
    let mut helper = context.for_helper(source.settings.clone().into());
    helper.call.env = context.call.env.clone();
    helper.call.pull = if metadata.image_id.is_some() { Pull::Never } else { Pull::Missing };
    let login = boxed(|| read_in_helper(&helper)).await;
    let login = login
        .map_err(|error| error.within("cannot read the image's profile for a fresh command"))?;
    if let Err(error) = context.host.save_cached(&file, &source.encode(&login)) {
        tracing::debug!(%error, "the next fresh command reads the image's profile again");
    }
    Ok(Some(login))
}

async fn read_in_helper(helper: &Context) -> Result<String> {
    let (attachment, _) = Opening::new(helper, None, IfAbsent::Create).run().await?;
    let reply = ask_within(&attachment.link, &Request::Login, LOGIN_TIMEOUT).await;
    attachment.link.close();
    if let Some(engine) = &attachment.engine {
        stop_and_remove(&**engine, &attachment.id).await?;
    }
    match reply.map_err(lost)? {
        Reply::Login { login } => Ok(login),
        Reply::Failed(failure) => Err(guest_error(failure)),
        _ => Err(Error::new(ErrorKind::EngineUnavailable, "the guest gave no login", "try again")),
    }
}

/// The login that sandboxes like this one agree on, if `exec` is its first command. Until they do, this one adds what it finds.
pub async fn shared_login(
    context: &Context,
    attachment: &Attachment,
    exec: &Exec,
) -> Option<String> {
    let is_first = attachment.is_new && !attachment.has_had_a_command.swap(true, Ordering::Relaxed);
    let request = Request::SessionLogin { session: exec.session.clone() };
    let reads_profile = !exec.direct && exec.user.is_none();
    if !is_first || !reads_profile || attachment.guest_version < request.min_version() {
        return None;
    }
    let (host, metadata) = (&context.host, &attachment.record.metadata);
    let alike = AlikeSandboxes::of(metadata, &context.traits_of(metadata.runtime)?)?;
    let store = store::dir(&store::source_of(context));
    let file = alike.cache_file(host.state_dir(), &store);
    // A store that has been deleted must not come back for this.
    let can_be_stored =
        || !file.starts_with(&store) || host.identify(&store).is_ok_and(|found| found.is_some());
    let load = || alike.decode(&host.load_cached(&file)?, host.now());
    match load() {
        Some(Profile::Confirmed(login)) => return Some(login),
        Some(Profile::Offered(_)) | None if can_be_stored() => {}
        _ => return None,
    }
    // If the link has failed, the command says so.
    let offered = match ask_within(&attachment.link, &request, LOGIN_TIMEOUT).await.ok()? {
        Reply::Login { login } => Some(login),
        Reply::Done => None,
        _ => return None,
    };
    if can_be_stored() {
        let profile = Profile::after(load(), offered);
        if let Err(error) = host.save_cached(&file, &alike.encode(profile, host.now())) {
            tracing::debug!(%error, "the next sandbox runs its profile too");
        }
    }
    None
}
