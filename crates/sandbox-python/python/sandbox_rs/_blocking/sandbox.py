# Written by `cargo xtask docs` from _asyncio/sandbox.py.
"""An open sandbox."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from .. import _arguments, _native
from .._arguments import Command, Data, Path
from .._errors import InvalidInputError
from .._fake import Fake
from .._handle import Handle
from .._keywords import Settings
from .._logging import log
from .._opening import opens_in_thread
from .._results import (
    Change,
    Diff,
    Job,
    JobLog,
    Output,
    Port,
    Snapshot,
    build,
    changes_of,
    output_of,
    snapshot_of,
)
from .._settings import OnProgress, native_settings, warn_if_named_like_an_image
from .._waiting import wait_in_thread
from .calls import chunks_of, result_of
from .files import Files
from .forward import Forward
from .process import Process

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _id_of(job: str | Job) -> str:
    return job.id if isinstance(job, Job) else _arguments.text("id", job)


class Sandbox:
    """A connection to one sandbox, from `open` or `private`. Threads and tasks may share it.

    Notices that no result carries go to the logger `sandbox_rs`, each at its level.
    """

    _handle: Handle

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise InvalidInputError(
            "a sandbox is not made by calling the class",
            "use `Sandbox.open()` or `Sandbox.private()`",
        )

    @classmethod
    def _from(cls, opening: _native.Call[_native.Sandbox]) -> Self:
        sandbox = cls.__new__(cls)
        sandbox._handle = Handle(wait_in_thread(opening))
        return sandbox

    @classmethod
    @opens_in_thread
    def open(
        cls,
        task: str | None = None,
        *,
        profile: str | None = None,
        config: Path | None = None,
        recreate: bool = False,
        progress: OnProgress | None = None,
        fake: Fake | None = None,
        **settings: Unpack[Settings],
    ) -> Self:
        """Creates, wakes or attaches to the task's long-lived sandbox. Closing only disconnects.

        With no `task`, it is the one that `SANDBOX_TASK` names, or else `default`.
        Keywords beat `SANDBOX_` variables, which beat `config`: a TOML file of ours, or Hermes
        Agent's `config.yaml`. With `recreate`, a sandbox that has other settings is replaced.
        `progress` is called on another thread, during a pull or a long copy.
        A call that gives `copy_cwd` syncs a copy that exists.
        """
        if config is None:
            warn_if_named_like_an_image(task, settings)
        given = native_settings(
            settings,
            task=task,
            profile=profile,
            config=config,
            recreate=recreate,
            progress=progress,
            fake=fake,
        )
        return cls._from(given.open())

    @classmethod
    @opens_in_thread
    def open_existing(
        cls,
        task: str | None = None,
        *,
        profile: str | None = None,
        config: Path | None = None,
        progress: OnProgress | None = None,
        fake: Fake | None = None,
        **settings: Unpack[Settings],
    ) -> Self:
        """As `open`, but it raises `NotFoundError` for a task that has no sandbox."""
        given = native_settings(
            settings, task=task, profile=profile, config=config, progress=progress, fake=fake
        )
        return cls._from(given.open_existing())

    @classmethod
    @opens_in_thread
    def open_for_changes(
        cls,
        task: str | None = None,
        *,
        profile: str | None = None,
        config: Path | None = None,
        progress: OnProgress | None = None,
        fake: Fake | None = None,
        **settings: Unpack[Settings],
    ) -> Self:
        """As `open_existing`. If the sandbox was removed, a private one reaches its copy."""
        given = native_settings(
            settings, task=task, profile=profile, config=config, progress=progress, fake=fake
        )
        return cls._from(given.open_for_changes())

    @classmethod
    @opens_in_thread
    def private(
        cls,
        task: str | None = None,
        *,
        from_snapshot: str | None = None,
        profile: str | None = None,
        config: Path | None = None,
        progress: OnProgress | None = None,
        fake: Fake | None = None,
        **settings: Unpack[Settings],
    ) -> Self:
        """Creates a sandbox for this handle alone. It goes when this is closed, or the process dies.

        With `from_snapshot` it starts from that snapshot of `task`, and has that task's settings.
        """
        given = native_settings(
            settings, task=task, profile=profile, config=config, progress=progress, fake=fake
        )
        if from_snapshot is None:
            if config is None:
                warn_if_named_like_an_image(task, settings)
            return cls._from(given.open_private())
        name = _arguments.text("from_snapshot", from_snapshot)
        return cls._from(given.open_private_from(name))

    @property
    def files(self) -> Files:
        """Reads, writes and copies its files."""
        return Files(self._handle)

    @property
    def id(self) -> str:
        """The name that `sandbox ls` shows, and that `sandbox shell --id` takes."""
        return self._handle.native.id()

    @property
    def is_private(self) -> bool:
        """Whether closing this removes the sandbox."""
        return self._handle.native.is_private()

    def exec(
        self,
        command: Command,
        *,
        workdir: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        session: str | None = None,
        timeout: float | None = None,
        stdin: Data | None = None,
        max_output: int | None = None,
        fresh: bool = False,
    ) -> Output:
        """Runs a command to its end. A failure or a time-out is a result: see `Output.check`.

        A string is a script. A list is a program and its arguments, never split or expanded.
        The directory, variables and functions carry over to the `session`'s next command, but
        `workdir` and `env` are for this one alone. `timeout` is in seconds, and 0 is no limit.
        `max_output` is the bytes to keep of each stream, 1 MiB by default. With `fresh` the
        command starts from the image's own environment, and saves nothing.
        """
        arguments = _arguments.command(
            command,
            workdir=workdir,
            env=env,
            user_name=user,
            session=session,
            timeout=timeout,
            stdin=stdin,
            max_output=max_output,
            fresh=fresh,
        )
        try:
            return output_of(wait_in_thread(self._handle.native.exec(arguments)))
        except BaseException:
            self._handle.log_notices()
            raise

    def spawn(
        self,
        command: Command,
        *,
        workdir: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        session: str | None = None,
        timeout: float | None = None,
        stdin: Data | None = None,
        piped_stdin: bool = False,
        max_output: int | None = None,
        fresh: bool = False,
    ) -> Process:
        """As `exec`, but the output can be read as it comes. `piped_stdin` keeps its input open."""
        arguments = _arguments.command(
            command,
            workdir=workdir,
            env=env,
            user_name=user,
            session=session,
            timeout=timeout,
            stdin=stdin,
            piped_stdin=piped_stdin,
            max_output=max_output,
            fresh=fresh,
        )
        return Process(self._handle, wait_in_thread(self._handle.native.spawn(arguments)))

    def terminal(
        self,
        *,
        rows: int = 24,
        columns: int = 80,
        workdir: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        session: str | None = None,
        fresh: bool = False,
    ) -> Process:
        """Opens an interactive shell on a terminal. It starts from the session, and saves nothing."""
        arguments = _arguments.command(
            "", workdir=workdir, env=env, user_name=user, session=session, fresh=fresh
        )
        rows, columns = _arguments.short("rows", rows), _arguments.short("columns", columns)
        call = self._handle.native.terminal(arguments, rows, columns)
        return Process(self._handle, wait_in_thread(call))

    def start_job(
        self,
        command: Command,
        *,
        workdir: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        session: str | None = None,
        timeout: float | None = None,
        fresh: bool = False,
    ) -> Job:
        """Starts a command that outlives its caller. It has no time-out unless it is given one."""
        arguments = _arguments.command(
            command,
            workdir=workdir,
            env=env,
            user_name=user,
            session=session,
            timeout=timeout,
            fresh=fresh,
        )
        call = self._handle.native.start_job(arguments)
        return build(Job, json.loads(result_of(self._handle, call)))

    def jobs(self) -> list[Job]:
        """Describes the running jobs, and the last 64 to finish."""
        call = self._handle.native.jobs()
        return [build(Job, job) for job in json.loads(result_of(self._handle, call))]

    def job_log(self, id: str | Job) -> JobLog:
        """Gives what a job has printed so far."""
        pipe = _native.Pipe()
        call = self._handle.native.job_log(_id_of(id), False, pipe)
        try:
            data = b"".join([chunk for chunk in chunks_of(pipe)])
            return JobLog(data, dropped=result_of(self._handle, call))
        finally:
            call.cancel()

    def follow_job(self, id: str | Job) -> Iterator[bytes]:
        """Gives a job's log as it grows, until the job ends.

        Where bytes were dropped before they could be read, it gives `[… N bytes dropped …]`.
        """
        pipe = _native.Pipe()
        call = self._handle.native.job_log(_id_of(id), True, pipe)
        try:
            for chunk in chunks_of(pipe):
                yield chunk
            if dropped := result_of(self._handle, call):
                log.warning("%d bytes of the log of job %s had been dropped", dropped, id)
        finally:
            call.cancel()

    def wait_job(self, id: str | Job, timeout: float | None = None) -> Output:
        """Waits for a job to end. Its output is in the log, not in the result.

        It raises `TimeoutError` if `timeout` seconds pass first, and the job runs on.
        """
        millis = _arguments.millis("timeout", timeout) or None
        over = result_of(self._handle, self._handle.native.wait_job(_id_of(id), millis))
        if over is None:
            raise TimeoutError(f"the job did not end in {timeout} s")
        return output_of(over)

    def kill_job(self, id: str | Job) -> Job:
        """Ends a job and all its processes."""
        call = self._handle.native.kill_job(_id_of(id))
        return build(Job, json.loads(result_of(self._handle, call)))

    def kill_processes(self) -> None:
        """Kills all that earlier commands and jobs have left running, as before a grader.

        Only the image's own entrypoint, and what that has started, goes on.
        """
        result_of(self._handle, self._handle.native.kill_processes())

    def save_snapshot(self, name: str, *, force: bool = False) -> Snapshot:
        """Saves it as a snapshot of its task, for `private(task, from_snapshot=name)`."""
        name, force = _arguments.text("name", name), _arguments.switch("force", force)
        call = self._handle.native.save_snapshot(name, force)
        return snapshot_of(json.loads(result_of(self._handle, call)))

    @opens_in_thread
    def fork(self) -> Self:
        """Gives a private sandbox with its files, shell state and rules, but no process."""
        return self._from(self._handle.native.fork())

    def keep(self, task: str) -> None:
        """Makes a new task of it as it is now, to be entered when this handle is gone."""
        result_of(self._handle, self._handle.native.keep(_arguments.text("task", task)))

    def services(self) -> list[str]:
        """The names of the services of its Compose file, the main one first."""
        return list(json.loads(result_of(self._handle, self._handle.native.services())))

    @opens_in_thread
    def service(self, name: str) -> Self:
        """Gives a handle to one of those. Closing that leaves the service running."""
        return self._from(self._handle.native.service(_arguments.text("name", name)))

    def diff(
        self,
        *paths: Path,
        exclude: Sequence[str] = (),
        to: Path | None = None,
        from_snapshot: str | None = None,
    ) -> Diff:
        """Gives what `apply` would change in your directory or in `to`, or only in `paths`.

        `exclude` has patterns, as in `.gitignore`. With `from_snapshot` it needs no copy, and
        compares one directory of the sandbox's with that.
        """
        call = self._handle.native.diff(
            [_arguments.path("paths", path) for path in paths],
            _arguments.texts("exclude", exclude),
            None if to is None else _arguments.host_path("to", to),
            _arguments.optional_text("from_snapshot", from_snapshot),
        )
        listed, patch = result_of(self._handle, call)
        changes, directory = json.loads(listed)
        return Diff([build(Change, change) for change in changes], patch, directory)

    def apply(
        self,
        *paths: Path,
        exclude: Sequence[str] = (),
        to: Path | None = None,
        markers: bool = False,
        dry_run: bool = False,
    ) -> list[Change]:
        """Merges the changes of the copy that `copy_cwd` made into your directory, or into `to`.

        It gives those that it wrote. If you have changed the same lines, it raises `ConflictError`
        and writes nothing, or with `markers` writes conflict markers.
        """
        call = self._handle.native.apply(
            [_arguments.path("paths", path) for path in paths],
            _arguments.texts("exclude", exclude),
            None if to is None else _arguments.host_path("to", to),
            _arguments.switch("markers", markers),
            _arguments.switch("dry_run", dry_run),
        )
        return changes_of(result_of(self._handle, call))

    def undo_apply(self, *, to: Path | None = None, dry_run: bool = False) -> list[Change]:
        """Takes back the last `apply`, and at the next call the one before.

        If you have edited one of its files since, it raises `ConflictError` and writes nothing.
        """
        call = self._handle.native.undo_apply(
            None if to is None else _arguments.host_path("to", to),
            _arguments.switch("dry_run", dry_run),
        )
        return changes_of(result_of(self._handle, call))

    def apply_to_branch(self, name: str, *, to: Path | None = None) -> list[Change]:
        """Gives your repository a new branch with the sandbox's work, and touches no file.

        It has the sandbox's commits, and one more for what that has not committed.
        """
        call = self._handle.native.apply_to_branch(
            _arguments.text("name", name), None if to is None else _arguments.host_path("to", to)
        )
        return changes_of(result_of(self._handle, call))

    def sync(self, *, markers: bool = False) -> list[Change]:
        """Merges your later changes into the copy, and fetches your branches as `host/*`.

        It gives the files that it wrote. If the sandbox has changed the same lines, it raises
        `ConflictError` and writes nothing, or with `markers` writes conflict markers.
        """
        call = self._handle.native.sync(_arguments.switch("markers", markers))
        return changes_of(result_of(self._handle, call))

    def ports(self) -> list[Port]:
        """The TCP ports that something in the sandbox listens on, the lowest first."""
        call = self._handle.native.ports()
        return [build(Port, port) for port in json.loads(result_of(self._handle, call))]

    def forward(self, port: int, *, local_port: int = 0) -> Forward:
        """Serves the sandbox's `port` on the host's loopback: at `local_port`, or at any free one."""
        local_port = _arguments.short("local_port", local_port)
        call = self._handle.native.forward(local_port, _arguments.short("port", port))
        return Forward(self._handle, result_of(self._handle, call))

    def close(self) -> None:
        """Disconnects, which ends this handle's commands. A private sandbox is removed."""
        result_of(self._handle, self._handle.native.close(False))

    def close_and_remove(self) -> None:
        """Closes, and removes even a long-lived sandbox. Its durable directories stay."""
        result_of(self._handle, self._handle.native.close(True))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
