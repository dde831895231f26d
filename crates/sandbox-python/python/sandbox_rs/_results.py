"""What calls give back. A field has the name and the values that it has in the CLI's JSON."""

import dataclasses
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

from ._errors import CommandError, SandboxError, from_fields

_Result = TypeVar("_Result")
_MAX_QUOTED_CHARACTERS = 2000
_MAX_SHOWN_CHARACTERS = 60

Outcome = Literal["exited", "signaled", "timed_out", "out_of_memory", "cancelled"]
NoticeKind = Literal[
    "restarted",
    "recreated",
    "cwd_missing",
    "pid_limit",
    "memory_limit",
    "scratch_full",
    "not_enforced",
    "skipped",
    "adopted",
    "copied",
    "rolled_back",
    "network_denied",
    "image_moved",
    "setting_ignored",
    "image_ignored",
    "fallback",
    "not_mounted",
    "protected",
    "exposed",
    "not_in_snapshot",
    "rules_changed",
    "gate_degraded",
    "inherited_limit",
    "state_lost",
    "unmerged",
    "not_carried",
    "recovered",
    "runs_unasked",
    "other_branch",
    "discarded",
    "published",
]


def gap(dropped: int) -> str:
    """What stands in a text for the bytes that were dropped there, as in the CLI's JSON."""
    return f"[… {dropped} bytes dropped …]" if dropped else ""


def _text(kept: bytes, dropped: int) -> str:
    head = (len(kept) + 1) // 2
    marked = kept[:head] + gap(dropped).encode() + kept[head:] if dropped else kept
    return marked.decode(errors="replace")


def _short(text: str | bytes) -> str:
    """The start of a text, for a `repr`."""
    return repr(text[:_MAX_SHOWN_CHARACTERS]) + "…" * (len(text) > _MAX_SHOWN_CHARACTERS)


@dataclass(frozen=True)
class Notice:
    """Something that was lost, left out or run into."""

    kind: NoticeKind
    message: str
    level: Literal["warning", "info"] = "warning"
    """It is `info` where things work as they are meant to."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Output:
    """How a command ended, and the head and tail of what it printed."""

    exit_code: int
    outcome: Outcome
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_dropped: int
    """How many bytes between the head and the tail were left out, for `max_output`."""
    stderr_dropped: int
    duration: float
    """In seconds."""
    cwd: str | None
    """The directory in which the session's next command starts."""
    notices: list[Notice]

    @cached_property
    def stdout(self) -> str:
        """`stdout_bytes` as text, with U+FFFD for whatever is not UTF-8.

        Where `max_output` left bytes out, it has `[… N bytes dropped …]`.
        """
        return _text(self.stdout_bytes, self.stdout_dropped)

    @cached_property
    def stderr(self) -> str:
        """`stderr_bytes` as text, as for `stdout`."""
        return _text(self.stderr_bytes, self.stderr_dropped)

    @property
    def ok(self) -> bool:
        """Whether the exit code is 0."""
        return self.exit_code == 0

    @property
    def timed_out(self) -> bool:
        """Whether its time-out ended it."""
        return self.outcome == "timed_out"

    def __repr__(self) -> str:
        parts = [f"exit_code={self.exit_code}", f"outcome={self.outcome!r}"]
        streams = {"stdout": self.stdout, "stderr": self.stderr}
        parts += [f"{name}={_short(text)}" for name, text in streams.items() if text]
        if self.notices:
            parts.append(f"notices={[notice.kind for notice in self.notices]}")
        return f"Output({', '.join(parts)})"

    def check(self) -> "Output":
        """Returns itself if the exit code is 0, and otherwise raises `CommandError`."""
        if self.exit_code == 0:
            return self
        message = f"the command failed with exit code {self.exit_code} ({self.outcome})"
        if printed := (self.stderr or self.stdout).rstrip():
            message += f":\n{printed[-_MAX_QUOTED_CHARACTERS:]}"
        error = CommandError(message)
        error.output = self
        raise error


@dataclass(frozen=True)
class Chunk:
    """A piece of a running command's output. It may end in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes

    def __repr__(self) -> str:
        return f"Chunk({self.stream!r}, {_short(self.data)})"


@dataclass(frozen=True)
class Job:
    """A job, as it was when asked about."""

    id: str
    command: str
    state: Literal["running", "finished", "lost"]
    """It is `lost` if a stop cut it off."""
    exit_code: int | None
    outcome: Outcome | None
    started: int
    """In seconds since 1970."""


@dataclass(frozen=True)
class JobLog:
    """A job's stdout and stderr together."""

    data: bytes
    dropped: int
    """How many earlier bytes are gone, since a log keeps its last 16 MiB."""

    @property
    def text(self) -> str:
        """`data` as text, after `[… N bytes dropped …]` if any were. It is lossy."""
        return gap(self.dropped) + self.data.decode(errors="replace")

    def __repr__(self) -> str:
        return f"JobLog({_short(self.data)}, dropped={self.dropped})"


@dataclass(frozen=True)
class FileInfo:
    """A file, a directory or a link in a sandbox."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: float
    """In seconds since 1970."""
    link_target: str | None


@dataclass(frozen=True)
class Change:
    """A file or a link that a sandbox has changed."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    lines_added: int | None
    """`None` for a binary file."""
    lines_removed: int | None
    moved_from: str | None = None
    """For a new file, the deleted one that it was moved from."""
    runs_unasked: bool = False
    """Whether your tools may run what it says without asking, as with `.envrc` or a hook."""


@dataclass(frozen=True)
class Diff:
    """What a sandbox has changed."""

    changes: list[Change]
    patch_bytes: bytes
    """What `git apply` takes."""
    directory: str | None = None
    """Your directory, which the sandbox has a copy of. `None` for the changes since a snapshot."""

    @property
    def patch(self) -> str:
        """`patch_bytes` as text, with U+FFFD for whatever is not UTF-8."""
        return self.patch_bytes.decode(errors="replace")

    def __repr__(self) -> str:
        return f"Diff({len(self.changes)} changes, {len(self.patch_bytes)} bytes of patch)"


@dataclass(frozen=True)
class Snapshot:
    """A task's files and shell state, as they were at one moment."""

    name: str
    created: int
    """In seconds since 1970."""
    size: int
    """The bytes that it holds. What it shares with the task's other snapshots is stored once."""
    notices: list[Notice]


@dataclass(frozen=True)
class Fork:
    """How one fork went."""

    task: str
    error: SandboxError | None
    """Why it was not made. The others are made all the same."""
    notices: list[Notice]

    def check(self) -> "Fork":
        """Returns itself if the fork was made, and otherwise raises its error."""
        if self.error is not None:
            raise self.error
        return self


@dataclass(frozen=True)
class Allowlist:
    """A task's rules for the network. No secret's value is among them."""

    network: Literal["off", "on", "host"]
    """Unless it is `off`, every host can be reached and there are no rules."""
    allow: list[str]
    deny: list[str]
    allow_private: list[str]
    secrets: list[str]
    allow_requests: list[str]
    secret_commands: list[str]
    """Each as `NAME=COMMAND`."""


@dataclass(frozen=True)
class Decision:
    """What the rules say of one host and port, or of one request. It is true if they allow it."""

    host: str
    port: int
    allowed: bool
    rule: str | None
    reason: str | None
    method: str | None
    path: str | None
    requests: list[str]
    """The rules of `allow_requests` for the host. If there are any, no other request passes."""

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True)
class Connection:
    """A connection or a lookup in the network's log."""

    id: str
    time: int
    """In seconds since 1970."""
    host: str
    port: int | None
    """`None` for a lookup that was refused."""
    allowed: bool
    rule: str | None
    reason: str | None
    """Why it was refused, failed or was cut."""
    open: bool
    """Whether its end is not in the log, and so neither are its bytes."""
    bytes_sent: int
    bytes_received: int
    unlogged: int
    """How many lines are missing just before it."""
    method: str | None
    """Set if it is one request to a host that has rules in `allow_requests`."""
    path: str | None
    """That request's path, without its query."""


@dataclass(frozen=True)
class Progress:
    """A report on something slow, such as a pull."""

    activity: str
    bytes: int
    total: int | None
    finished: bool


@dataclass(frozen=True)
class Port:
    """A TCP port that something in the sandbox listens on."""

    port: int
    address: str
    pid: int | None
    program: str | None


@dataclass(frozen=True)
class PastCommand:
    """A command in a task's history."""

    id: str
    kind: str
    """`command`, `job`, or `shell` for an interactive one."""
    command: str
    time: int
    """In seconds since 1970."""
    user: str | None
    """`None` is the sandbox's default user."""
    session: str | None
    outcome: str | None
    """This and the next two are `None` while it runs, and if nobody saw its end."""
    exit_code: int | None
    duration_ms: int | None


@dataclass(frozen=True)
class Handled:
    """How stopping or removing one of several tasks went."""

    task: str
    done: bool
    error: SandboxError | None
    """Why it failed. The others are dealt with all the same."""


@dataclass(frozen=True)
class Usage:
    """What a sandbox uses. What is not known is `None`."""

    memory_bytes: int | None
    cpu_seconds: float | None
    pids: int | None
    disk_bytes: int | None


@dataclass(frozen=True)
class Info:
    """One sandbox, seen from outside."""

    task: str
    profile: str
    runtime: str
    image: str | None
    state: str
    id: str
    name: str
    private: bool
    created: int | None
    """In seconds since 1970, as is `last_used`."""
    last_used: int | None
    """When a caller on this machine last started a command or a file operation in it."""
    directory: str | None
    """The directory of yours that its workspace is a copy or a mount of."""
    settings: dict[str, str]
    enforced: dict[str, bool]
    usage: Usage
    notices: list[Notice]


@dataclass(frozen=True)
class Reaped:
    """What a sweep removed or, in a dry run, would have."""

    removed: list[Info]
    volumes: list[str]
    images: list[str]
    failures: list[SandboxError]


@dataclass(frozen=True)
class PlanItem:
    """One thing that a sandbox would be given, and why."""

    kind: str
    value: str
    reason: str


@dataclass(frozen=True)
class Plan:
    """What would be created. `str()` gives it as `sandbox plan` prints it."""

    items: list[PlanItem]
    docker_run: list[str] | None
    notices: list[Notice]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Checkup:
    """Whether one runtime works here."""

    runtime: str
    works: bool
    tried: bool
    """Whether a sandbox was tried. An engine needs an image for that."""
    engine: str
    enforces: list[str]
    does_not_enforce: list[str]
    error: SandboxError | None
    limits_remedy: str | None = None
    """What would let it enforce `memory`, `cpus` and `pids`, where it does not."""


def build(kind: type[_Result], fields: dict[str, Any], **others: object) -> _Result:
    """Makes a result from an object of the library's JSON. `others` beat its fields."""
    names = [known.name for known in dataclasses.fields(kind)]  # type: ignore[arg-type]
    fields = fields | others
    return kind(**{name: fields[name] for name in names})


def notices_of(objects: list[dict[str, str]]) -> list[Notice]:
    return [build(Notice, notice) for notice in objects]


def output_of(finished: tuple[str, bytes, bytes]) -> Output:
    text, stdout, stderr = finished
    fields = json.loads(text)
    fields["notices"] = notices_of(fields["notices"])
    return Output(stdout_bytes=stdout, stderr_bytes=stderr, **fields)


def info_of(fields: dict[str, Any]) -> Info:
    usage, notices = build(Usage, fields["usage"]), notices_of(fields["notices"])
    return build(Info, fields, usage=usage, notices=notices)


def handled_of(text: str) -> list[Handled]:
    return [
        build(Handled, task, error=task["error"] and from_fields(task["error"]))
        for task in json.loads(text)
    ]


def reaped_of(text: str) -> Reaped:
    fields = json.loads(text)
    removed = [info_of(info) for info in fields["removed"]]
    failures = [from_fields(error) for error in fields["failures"]]
    return build(Reaped, fields, removed=removed, failures=failures)


def plan_of(text: str, printed: str) -> Plan:
    fields = json.loads(text)
    items = [build(PlanItem, item) for item in fields["items"]]
    return Plan(items, fields["docker_run"], notices_of(fields["notices"]), printed)


def checkup_of(fields: dict[str, Any]) -> Checkup:
    return build(Checkup, fields, error=fields["error"] and from_fields(fields["error"]))


def changes_of(text: str) -> list[Change]:
    return [build(Change, change) for change in json.loads(text)]


def snapshot_of(fields: dict[str, Any]) -> Snapshot:
    return build(Snapshot, fields, notices=notices_of(fields["notices"]))


def fork_of(fields: dict[str, Any]) -> Fork:
    error = fields["error"] and from_fields(fields["error"])
    return build(Fork, fields, error=error, notices=notices_of(fields["notices"]))
