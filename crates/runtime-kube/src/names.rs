//! Our names as the cluster allows them.

use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;

/// `name` in at most 63 lower-case letters, digits and dashes. The end, which has the hash, is kept.
pub fn object_name(name: &str) -> String {
    let plain: String = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    if plain.len() <= 63 {
        plain
    } else {
        format!("{}{}", &plain[..29], &plain[plain.len() - 34..])
    }
}

/// The name of the claim that holds the task's durable directories, if it has any.
pub fn claim_name(plan: &Plan) -> Option<String> {
    let durable = plan.mounts.iter().find_map(|mount| {
        if let MountSource::DurableVolume { task, .. } = &mount.source { Some(task) } else { None }
    });
    durable
        .or((plan.settings.persistent && !plan.metadata.private).then_some(&plan.metadata.name))
        .map(|task| object_name(task))
}
