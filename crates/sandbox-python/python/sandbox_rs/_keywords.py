# Written by `cargo xtask docs` from the table of settings.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypedDict


class Settings(TypedDict, total=False):
    """Every setting, as a keyword. `None` is the same as leaving it out.

    runtime: Where sandboxes run: auto, api, cli, native or kube. Default: auto.
    image: The image that is the sandbox's root. With none, the runtime is native. Default: none.
    dockerfile: Build the image from this Dockerfile, with its directory as the context. Default: none.
    compose: Run the services of this Compose file; commands go to default, main or the first. Default: none.
    platform: Which of the image's variants to use, such as linux/arm64. Default: the engine's.
    layout: workspace gives the task its own /workspace and /root; image leaves the image's directories, home and WORKDIR as they are. Default: workspace.
    entrypoint: Whether the image's entrypoint and CMD run, as a job: keep, replace, or auto, which keeps only an s6 init. Default: auto.
    privileges: minimal, or docker for Docker's default capabilities and working set-id programs, as sudo and sshd need. Default: minimal (serve: docker).
    cpus: How many CPUs the sandbox may use. Default: no limit.
    gpus: NVIDIA GPUs to ask the engine or cluster for: all, a number, or device=0,1 (untested). Default: 0.
    disk: How much the sandbox may write to its root, where the runtime can enforce that. Default: no limit.
    memory: The memory limit, in binary units, with no swap beyond it; 0 is no limit. Default: 5g.
    pids: The most processes and threads; 0 is no limit. Default: 4096.
    network: off, on, or host, which shares the host's network and its local services. Default: off.
    persistent: Keep the home and workspace in durable directories, not in memory. Default: true (run: false).
    tmp_size: Keep /tmp in memory, at this size; 0 keeps it on disk, where it outlasts a stop. Default: 0.
    shm_size: The size of /dev/shm; 0 is the 64m that an engine gives. Default: 1g.
    volumes: Host paths or named volumes to mount; the options are ro, rw, z, Z, cached and delegated. Default: [].
    mount_cwd: Mount the current directory at /workspace. Default: false.
    copy_cwd: Copy the current directory to /workspace, without what git ignores; `sync`, `diff` and `apply` carry changes. Default: false.
    copy_include: Files to copy although git ignores them or they may hold credentials, written as in .gitignore. Default: [].
    mount_git: If the mounted current directory is a linked worktree, give the sandbox its repository too. Default: false.
    protect_git: Give the sandbox a git directory of its own in each mounted repository, and make all else that your git would run read-only. Default: true.
    hide: Files in a mount that read as empty inside, written as in .gitignore. Default: [].
    hide_credentials: In a writable mount, hide the untracked files that may hold credentials, which a copy leaves behind. Default: false (agent: true).
    host_tools: With no image, mount the toolchains on your PATH read-only: rustup, cargo's programs, pyenv, nvm, uv, conda and Go. Default: false (agent: true).
    credential_files: Files to mount read-only; a missing one is skipped with a notice. Default: [].
    readonly_dirs: Directories to mount read-only; a missing one is skipped with a notice. Default: [].
    host_user: Run as the caller's uid and gid. Default: false.
    oci_runtime: The engine's OCI runtime, such as runsc; on Kubernetes, the runtime class. Default: none.
    extra_args: Raw flags for the cli runtime, placed last; they can undo any hardening. Default: [].
    allow_unenforced: Run although a given CPU, memory or pid limit cannot be enforced. Default: false.
    setup: A script that runs once in each new sandbox, after the copy and before any command. Default: none.
    on_start: Commands that run as jobs after every start, fork and rollback, such as a database. Default: [].
    idle_timeout: Stop after this long with no command and no process; 0 is never. Default: 30m.
    max_lifetime: Stop this long after each start, whatever runs; 0 is never. Default: 0.
    history: Keep each command's text, time and exit code on the host, for `sandbox history`. Default: false.
    engine_binary: The program for the cli runtime. Default: docker or podman.
    image_dir: Where the native runtime keeps images; it must lie outside every writable mount. Default: images-1 in state_dir.
    guest_path: A guest to use in place of the embedded one, as for another CPU. Default: embedded.
    kube_context: The kubeconfig context. Default: the current one.
    kube_namespace: The namespace, which is also the sandboxes' owner. Default: the context's.
    kube_storage_class: The storage class of the durable directories' claim. Default: the cluster's default.
    kube_storage_size: The size of that claim when it is first made. Default: 10g.
    kube_node_selector: Labels that a pod's node must have. Default: {}.
    kube_tolerations: Taints that a pod tolerates. Default: [].
    kube_pull_secrets: Secrets for pulling the image. Default: [].
    kube_user: Who a pod runs as, for a namespace that forbids root. Default: the image's.
    kube_fs_group: The group that is given a pod's writable volumes; none leaves that to the cluster, as OpenShift wants. Default: 1000.
    kube_requests: What a pod reserves, in the cluster's own units. Default: cpu=10m, memory=64Mi.
    kube_labels: More labels for a pod and its claim. Default: {}.
    kube_annotations: More annotations for a pod. Default: {}.
    kube_schedule_timeout: How long a pod may wait for a node, as for an autoscaler; at most 25m. Default: 5s.
    kube_enforces_network_policy: The operator's word that the cluster enforces NetworkPolicy, which network = off needs. Default: false.
    pull: When to pull the image for a new sandbox: missing, never or always. Default: missing.
    service: The service of the task's Compose file that commands go to. Default: the main one.
    cwd: The directory in which a session starts; ~ is the sandbox's home. Default: /workspace (layout image: WORKDIR).
    timeout: How long a command may run; 0 is no limit, and a bare number is seconds. Default: 180s.
    env: Fixed variables, for commands and the entrypoint; not for secrets. Default: {}.
    forward_env: Variables to take from the caller at each command, never stored. Default: [].
    passthrough_env: As forward_env, but a blocked name never passes. Default: [].
    blocked_env: Names to block, beside the built-in credentials of providers, clouds, forges and chat bots. Default: [].
    env_file: A second source for forwarded values, read at each command. Default: none.
    allow: The hosts that may be reached, with the network otherwise off: NAME, *.NAME, NAME:PORT, NAME:PORT=ADDRESS:PORT or public. Default: none.
    deny: Names and wildcards that beat every rule of allow. Default: [].
    allow_private: Networks, such as 10.0.0.0/8, to which an allowed name may resolve. Default: [].
    secrets: Variables whose values stay outside, and go only into HTTPS requests to those hosts. Default: [].
    secret_commands: Commands of the host's that print secrets' values; each runs again after five minutes or a 401. Default: {}.
    allow_requests: The only requests that pass to an allowed host, such as 'READ github.com/my-org/**'. Default: [].
    reuse: Share one sandbox among processes; false makes every open private. Default: true.
    reaper: Reap now and then on open, in the background. Default: true.
    keep_stopped: How long the reaper leaves a stopped sandbox. Default: 7d.
    relay: Keep the connection warm between calls of the CLI, in a process that ends when idle. Default: true.
    state_dir: Where durable directories and records are kept. Default: sandbox in the user's data directory.
    label_namespace: The prefix of labels and names. Default: sandbox.
    """

    runtime: str | None
    image: str | None
    dockerfile: str | PathLike[str] | None
    compose: str | PathLike[str] | None
    platform: str | None
    layout: str | None
    entrypoint: str | None
    privileges: str | None
    cpus: float | None
    gpus: int | str | None
    disk: int | str | None
    memory: int | str | None
    pids: int | None
    network: bool | str | None
    persistent: bool | None
    tmp_size: int | str | None
    shm_size: int | str | None
    volumes: Sequence[str | Mapping[str, object]] | None
    mount_cwd: bool | None
    copy_cwd: bool | None
    copy_include: Sequence[str] | None
    mount_git: bool | None
    protect_git: bool | None
    hide: Sequence[str] | None
    hide_credentials: bool | None
    host_tools: bool | None
    credential_files: Sequence[str] | None
    readonly_dirs: Sequence[str] | None
    host_user: bool | None
    oci_runtime: str | None
    extra_args: Sequence[str] | None
    allow_unenforced: bool | None
    setup: str | None
    on_start: Sequence[str] | None
    idle_timeout: float | str | None
    max_lifetime: float | str | None
    history: bool | None
    engine_binary: str | PathLike[str] | None
    image_dir: str | PathLike[str] | None
    guest_path: str | PathLike[str] | None
    kube_context: str | None
    kube_namespace: str | None
    kube_storage_class: str | None
    kube_storage_size: int | str | None
    kube_node_selector: Mapping[str, str] | None
    kube_tolerations: Sequence[str | Mapping[str, object]] | None
    kube_pull_secrets: Sequence[str] | None
    kube_user: int | str | None
    kube_fs_group: int | str | None
    kube_requests: Mapping[str, str] | None
    kube_labels: Mapping[str, str] | None
    kube_annotations: Mapping[str, str] | None
    kube_schedule_timeout: float | str | None
    kube_enforces_network_policy: bool | None
    pull: str | None
    service: str | None
    cwd: str | None
    timeout: float | str | None
    env: Mapping[str, str] | None
    forward_env: Sequence[str] | None
    passthrough_env: Sequence[str] | None
    blocked_env: Sequence[str] | None
    env_file: str | PathLike[str] | None
    allow: Sequence[str] | None
    deny: Sequence[str] | None
    allow_private: Sequence[str] | None
    secrets: Sequence[str] | None
    secret_commands: Mapping[str, str] | None
    allow_requests: Sequence[str] | None
    reuse: bool | None
    reaper: bool | None
    keep_stopped: float | str | None
    relay: bool | None
    state_dir: str | PathLike[str] | None
    label_namespace: str | None
