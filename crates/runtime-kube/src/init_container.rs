//! A pod's init container. It sees the image with nothing mounted over it, and copies from there.
//!
//! This adds about a second, and shows no progress. Without `persistent`, the files go into the directories in memory
//! if they take at most half of one. Otherwise a notice says so.

use k8s_openapi::api::core::v1::{Container, VolumeMount};
use sandbox_domain::mounts::directories::{GUEST_DIR, HOME, WORKSPACE};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::{Plan, RunAs};
use sandbox_domain::settings::LayoutKind;

/// Where the init container mounts the volumes that it fills.
const VOLUMES: &str = "/.sandbox-volumes";

/// The init container, if the plan needs one. `main` is the sandbox's own, which gets the files that this one makes for it.
pub fn container(plan: &Plan, main: &mut Container) -> Option<Container> {
    let mut mounts = Vec::new();
    let mut steps: Vec<String> = Vec::new();
    for mount in main.volume_mounts.iter().flatten() {
        let target = &mount.mount_path;
        let whole = format!("{VOLUMES}/{}", mount.name);
        let source = plan.mount_at(target).map(|mount| &mount.source);
        match (target.as_str(), source) {
            (HOME | WORKSPACE, Some(MountSource::DurableVolume { part, .. })) => {
                steps.push(format!("durable {target} {whole}/{part}"));
            }
            (HOME | WORKSPACE | "/home", Some(MountSource::Scratch { size, .. })) => {
                steps.push(format!("in_memory {target} {whole} {}", size.0 / 2048));
            }
            (GUEST_DIR, _) => {
                mounts.push(mount.clone());
                continue;
            }
            _ => continue,
        }
        if mounts.iter().all(|known| known.mount_path != whole) {
            mounts.push(VolumeMount {
                name: mount.name.clone(),
                mount_path: whole,
                ..Default::default()
            });
        }
    }
    if plan.settings.layout == LayoutKind::Workspace {
        steps.push("report_workdir".into());
    }
    if matches!(plan.run_as, RunAs::HostUser { uid: 1.., .. }) {
        steps.push("name_user".into());
        for table in ["passwd", "group"] {
            main.volume_mounts.get_or_insert_default().push(VolumeMount {
                name: "guest".into(),
                mount_path: format!("/etc/{table}"),
                sub_path: Some(table.into()),
                ..Default::default()
            });
        }
    }
    let script = format!("{}{}\n", include_str!("prepare.sh"), steps.join("\n"));
    (!steps.is_empty()).then(|| Container {
        name: "prepare".into(),
        // The kubelet expands `$(NAME)` in a command, unless the dollar is doubled.
        command: Some(vec!["sh".into(), "-c".into(), script.replace('$', "$$")]),
        working_dir: None,
        volume_mounts: Some(mounts),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..main.clone()
    })
}
