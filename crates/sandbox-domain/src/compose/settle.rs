//! How `image`, `dockerfile` and `compose` combine with each other, and with the other settings.

use super::Compose;
use crate::settings::{Choices, CwdMount, Entrypoint, Given, LayoutKind, Network};
use crate::{Error, Result};

/// Keeps the one of the three that comes from the strongest source. `rank` is that of a key's source, if it has one.
pub fn choose_root(given: &mut Given, rank: impl Fn(&str) -> Option<u8>) -> Result<()> {
    const KEYS: [&str; 3] = ["image", "dockerfile", "compose"];
    let strongest = KEYS.into_iter().filter_map(&rank).max();
    let winners: Vec<_> =
        KEYS.into_iter().filter(|key| strongest.is_some() && rank(key) == strongest).collect();
    // An image beside a Compose file is that of its main service.
    if let [first, second, ..] = winners[..]
        && winners.contains(&"dockerfile")
    {
        return Err(Error::invalid(
            format!("`{first}` and `{second}` each say what the image is"),
            "leave one of them out",
        ));
    }
    *given = given.only(|setting| !KEYS.contains(&setting.key) || winners.contains(&setting.key));
    if let Some(build) = &mut given.dockerfile {
        build.platform.clone_from(&given.platform);
        given.image = Some(build.image_name());
    }
    Ok(())
}

/// Makes `given` the settings of the main service. Its keys beat all settings but those that `is_the_callers`, and its mounts are added.
pub fn as_main_service(
    given: &mut Given,
    choices: &mut Choices,
    compose: Compose,
    is_the_callers: impl Fn(&str) -> bool,
) {
    let own = compose.services[0]
        .settings
        .only(|setting| setting.key == "volumes" || !is_the_callers(setting.key));
    let users_volumes = given.volumes.take();
    choices.implied.retain(|key| !own.has(key));
    choices.from_file.retain(|key| !own.has(key));
    if compose.services.iter().any(|service| service.on_host_network) {
        // The reader has checked that the user's own settings say so, which a sample does not otherwise get.
        given.network = Some(Network::Host);
        choices.implied.remove("network");
    }
    *given = own.or(Given { compose: Some(compose.into()), ..std::mem::take(given) });
    if let Some(volumes) = users_volumes {
        let all = given.volumes.get_or_insert_default();
        all.retain(|own| volumes.iter().all(|users| users.target != own.target));
        all.extend(volumes);
    }
}

/// Uses what was built or composed as Docker would, unless the settings say otherwise or put the user's directory at /workspace.
pub fn imply_defaults(given: &mut Given, choices: &mut Choices) {
    let has_users_dir =
        [&given.mount_cwd, &given.copy_cwd].into_iter().flatten().any(|it| *it != CwdMount::Off);
    if (given.compose.is_some() || given.dockerfile.is_some())
        && given.layout.is_none()
        && !has_users_dir
    {
        given.layout = Some(LayoutKind::Image);
        choices.implied.insert("layout".into());
    }
    if given.compose.is_some() && given.entrypoint.is_none() {
        given.entrypoint = Some(Entrypoint::Keep);
        choices.implied.insert("entrypoint".into());
    }
}
