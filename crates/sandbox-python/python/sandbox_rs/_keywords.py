# Written by `cargo xtask docs` from the table of settings.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypedDict


class Settings(TypedDict, total=False):
    """Every setting, as a keyword. `None` is the same as leaving it out."""

    runtime: str | None
    """Where sandboxes run: auto, api, cli, native or kube. Default: auto."""

    image: str | None
    """The image that is the sandbox's root. With none, the runtime is native. Default: none."""

    platform: str | None
    """Which of the image's variants to use, such as linux/arm64. Default: the engine's."""

    layout: str | None
    """workspace gives the task its own /workspace and /root; image leaves the image's directories, home and WORKDIR as they are. Default: workspace."""

    entrypoint: str | None
    """Whether the image's entrypoint runs: keep, replace, or auto, which keeps only an s6 init. Default: auto."""

    cpus: float | None
    """How many CPUs the sandbox may use. Default: no limit."""

    gpus: int | str | None
    """NVIDIA GPUs to ask the engine or cluster for: all, a number, or device=0,1 (untested). Default: 0."""

    disk: int | str | None
    """How much the sandbox may write to its root, where the runtime can enforce that. Default: no limit."""

    memory: int | str | None
    """The memory limit, in binary units, with no swap beyond it; 0 is no limit. Default: 5g."""

    pids: int | None
    """The most processes and threads; 0 is no limit. Default: 4096."""

    network: bool | str | None
    """off, on, or host, which shares the host's network and its local services. Default: off."""

    persistent: bool | None
    """Keep the home and workspace in durable directories, not in memory. Default: true (run: false)."""

    tmp_size: int | str | None
    """Keep /tmp in memory, at this size; 0 keeps it on disk, where it outlasts a stop. Default: 0."""

    shm_size: int | str | None
    """The size of /dev/shm; 0 is the 64m that an engine gives. Default: 1g."""

    volumes: Sequence[str | Mapping[str, object]] | None
    """Host paths or named volumes to mount; the options are ro, rw, z, Z, cached and delegated. Default: []."""

    mount_cwd: bool | None
    """Mount the current directory at /workspace. Default: false."""

    copy_cwd: bool | None
    """Copy the current directory to /workspace, without what git ignores; `sync`, `diff` and `apply` carry changes. Default: false."""

    copy_include: Sequence[str] | None
    """Files to copy although git ignores them or they may hold credentials, written as in .gitignore. Default: []."""

    mount_git: bool | None
    """If the mounted current directory is a linked worktree, give the sandbox its repository too. Default: false."""

    protect_git: bool | None
    """Give the sandbox a git directory of its own in each mounted repository, and make all else that your git would run read-only. Default: true."""

    hide: Sequence[str] | None
    """Files in a mount that read as empty inside, written as in .gitignore. Default: []."""

    hide_credentials: bool | None
    """In a writable mount, hide the untracked files that may hold credentials, which a copy leaves behind. Default: false (agent: true)."""

    host_tools: bool | None
    """With no image, mount the toolchains on your PATH read-only: rustup, cargo's programs, pyenv, nvm, uv, conda and Go. Default: false (agent: true)."""

    credential_files: Sequence[str] | None
    """Files to mount read-only; a missing one is skipped with a notice. Default: []."""

    readonly_dirs: Sequence[str] | None
    """Directories to mount read-only; a missing one is skipped with a notice. Default: []."""

    host_user: bool | None
    """Run as the caller's uid and gid. Default: false."""

    oci_runtime: str | None
    """The engine's OCI runtime, such as runsc; on Kubernetes, the runtime class. Default: none."""

    extra_args: Sequence[str] | None
    """Raw flags for the cli runtime, placed last; they can undo any hardening. Default: []."""

    allow_unenforced: bool | None
    """Run although a given CPU, memory or pid limit cannot be enforced. Default: false."""

    setup: str | None
    """A script that runs once in each new sandbox, after the copy and before any command. Default: none."""

    on_start: Sequence[str] | None
    """Commands that run as jobs after every start, fork and rollback, such as a database. Default: []."""

    idle_timeout: float | str | None
    """Stop after this long with no command and no process; 0 is never. Default: 30m."""

    max_lifetime: float | str | None
    """Stop this long after each start, whatever runs; 0 is never. Default: 0."""

    history: bool | None
    """Keep each command's text, time and exit code on the host, for `sandbox history`. Default: false."""

    engine_binary: str | PathLike[str] | None
    """The program for the cli runtime. Default: docker or podman."""

    image_dir: str | PathLike[str] | None
    """Where the native runtime keeps images; it must lie outside every writable mount. Default: images-1 in state_dir."""

    guest_path: str | PathLike[str] | None
    """A guest to use in place of the embedded one, as for another CPU. Default: embedded."""

    kube_context: str | None
    """The kubeconfig context. Default: the current one."""

    kube_namespace: str | None
    """The namespace, which is also the sandboxes' owner. Default: the context's."""

    kube_storage_class: str | None
    """The storage class of the durable directories' claim. Default: the cluster's default."""

    kube_storage_size: int | str | None
    """The size of that claim when it is first made. Default: 10g."""

    kube_node_selector: Mapping[str, str] | None
    """Labels that a pod's node must have. Default: {}."""

    kube_tolerations: Sequence[str | Mapping[str, object]] | None
    """Taints that a pod tolerates. Default: []."""

    kube_pull_secrets: Sequence[str] | None
    """Secrets for pulling the image. Default: []."""

    kube_user: int | str | None
    """Who a pod runs as, for a namespace that forbids root. Default: the image's."""

    kube_fs_group: int | str | None
    """The group that is given a pod's writable volumes; none leaves that to the cluster, as OpenShift wants. Default: 1000."""

    kube_requests: Mapping[str, str] | None
    """What a pod reserves, in the cluster's own units. Default: cpu=10m, memory=64Mi."""

    kube_labels: Mapping[str, str] | None
    """More labels for a pod and its claim. Default: {}."""

    kube_annotations: Mapping[str, str] | None
    """More annotations for a pod. Default: {}."""

    kube_schedule_timeout: float | str | None
    """How long a pod may wait for a node, as for an autoscaler; at most 25m. Default: 5s."""

    kube_enforces_network_policy: bool | None
    """The operator's word that the cluster enforces NetworkPolicy, which network = off needs. Default: false."""

    pull: str | None
    """When to pull the image for a new sandbox: missing, never or always. Default: missing."""

    cwd: str | None
    """The directory in which a session starts; ~ is the sandbox's home. Default: /workspace (layout image: WORKDIR)."""

    timeout: float | str | None
    """How long a command may run; 0 is no limit, and a bare number is seconds. Default: 180s."""

    env: Mapping[str, str] | None
    """Fixed variables, for commands and the entrypoint; not for secrets. Default: {}."""

    forward_env: Sequence[str] | None
    """Variables to take from the caller at each command, never stored. Default: []."""

    passthrough_env: Sequence[str] | None
    """As forward_env, but a blocked name never passes. Default: []."""

    blocked_env: Sequence[str] | None
    """Names to block, beside the built-in credentials of providers, clouds, forges and chat bots. Default: []."""

    env_file: str | PathLike[str] | None
    """A second source for forwarded values, read at each command. Default: none."""

    allow: Sequence[str] | None
    """The hosts that may be reached, with the network otherwise off: NAME, *.NAME, NAME:PORT, NAME:PORT=ADDRESS:PORT or public. Default: none."""

    deny: Sequence[str] | None
    """Names and wildcards that beat every rule of allow. Default: []."""

    allow_private: Sequence[str] | None
    """Networks, such as 10.0.0.0/8, to which an allowed name may resolve. Default: []."""

    secrets: Sequence[str] | None
    """Variables whose values stay outside, and go only into HTTPS requests to those hosts. Default: []."""

    secret_commands: Mapping[str, str] | None
    """Commands of the host's that print secrets' values; each runs again after five minutes or a 401. Default: {}."""

    allow_requests: Sequence[str] | None
    """The only requests that pass to an allowed host, such as 'READ github.com/my-org/**'. Default: []."""

    reuse: bool | None
    """Share one sandbox among processes; false makes every open private. Default: true."""

    reaper: bool | None
    """Reap now and then on open, in the background. Default: true."""

    keep_stopped: float | str | None
    """How long the reaper leaves a stopped sandbox. Default: 7d."""

    relay: bool | None
    """Keep the connection warm between calls of the CLI, in a process that ends when idle. Default: true."""

    state_dir: str | PathLike[str] | None
    """Where durable directories and records are kept. Default: sandbox in the user's data directory."""

    label_namespace: str | None
    """The prefix of labels and names. Default: sandbox."""
