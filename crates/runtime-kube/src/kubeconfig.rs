//! Finding the cluster and the credentials for it, as kubectl does.
//!
//! A pod's service account is used only if there is no kubeconfig. A login plug-in is run again when its credentials
//! end.

use std::path::PathBuf;

use kube::Config;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use sandbox_domain::settings::caller::Caller;

/// Gives the configuration, and the context's name, which is empty inside a cluster.
pub async fn load(caller: &Caller, context: Option<&str>) -> Result<(Config, String), String> {
    let listed: Vec<PathBuf> = match caller.variable("KUBECONFIG") {
        Some(list) => std::env::split_paths(list).filter(|path| *path != PathBuf::new()).collect(),
        None => caller.home.iter().map(|home| home.join(".kube/config")).collect(),
    };
    // One that is there and cannot be read is an error: the pod's own cluster may be quite another.
    let present: Vec<_> = listed.iter().filter(|path| path.try_exists().unwrap_or(true)).collect();
    if present.is_empty() {
        let names: Vec<_> = listed.iter().map(|path| path.display().to_string()).collect();
        let own = Config::incluster().ok().filter(|_| context.is_none());
        return own
            .map(|config| (config, String::new()))
            .ok_or(format!("there is no {}", names.join(" or ")));
    }
    let mut merged = Kubeconfig::default();
    for path in present {
        // The reader's own words may quote a line, and a line may hold a token.
        let unreadable = |error: kube::config::KubeconfigError| {
            format!("{}: {}", path.display(), error.to_string().lines().next().unwrap_or_default())
        };
        merged =
            Kubeconfig::read_from(path).and_then(|file| merged.merge(file)).map_err(unreadable)?;
    }
    let context = context.map(String::from).or(merged.current_context.clone());
    let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(merged, &options)
        .await
        .map_err(|error| error.to_string())?;
    if let Some(plug_in) = &mut config.auth_info.exec {
        // Stdin is a command's, or an MCP client's.
        plug_in.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    Ok((config, context.unwrap_or_default()))
}
