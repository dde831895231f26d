//! Getting the login that a fresh command starts from, for a sandbox whose own profiles cannot be trusted.

use std::time::Duration;

use sandbox_domain::session::login::LoginSource;
use sandbox_domain::settings::Pull;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Reply, Request};

use crate::context::Context;
use crate::guest::errors::{guest_error, lost};
use crate::guest::request::ask_within;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::lifecycle::remove::stop_and_remove;
use crate::stack::boxed;

/// How long the helper may take. Its guest gives a profile that hangs 13 s.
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
