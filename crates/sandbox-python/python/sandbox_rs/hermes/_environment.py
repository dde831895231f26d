"""What Hermes's terminal, file and code tools run their commands through."""

import functools
import shlex
import threading
import time
from pathlib import Path
from typing import Any

from tools.env_passthrough import get_all_passthrough
from tools.environments import base
from tools.interrupt import is_interrupted

from .. import LimitExceededError, Output, Process, Sandbox, SandboxError, _harness
from .._logging import log_notices
from ._task import Task

_POLL_SECONDS = 0.1
_FAILED = 125
_REFUSAL = '{ echo "[sandbox: it was not run; the next command starts in $PWD]"; exit 126; }'
# The notices that the model is shown. Most others are about the settings, which are the user's
# business, and `_REFUSAL` tells of a missing directory.
_FOR_THE_MODEL = {
    *("restarted", "recreated", "rolled_back", "copied", "image_moved"),
    *("pid_limit", "memory_limit", "scratch_full", "network_denied"),
}


class DockerEnvironment:
    """One task's terminal. The class's name tells Hermes that its home is /root/.hermes here."""

    _persistent = True

    def __init__(self, task: Task, cwd: str, timeout: int) -> None:
        self.cwd = _inside(cwd, task.mounted_directory)
        self.timeout = timeout
        self._task = task
        self._lock = threading.Lock()
        self._opened: Sandbox | None = None
        self._passthrough: frozenset[str] = frozenset()
        self._pending_notices: list[str] = []
        self._sandbox()

    def _sandbox(self) -> Sandbox:
        """The open handle. A skill that lets more variables through needs a new one."""
        passthrough = frozenset(get_all_passthrough())
        with self._lock:
            is_outdated = self._opened is not None and passthrough != self._passthrough
            if self._opened is None or (is_outdated and not self._opened.is_private):
                self._opened, self._passthrough = self._task.open(passthrough), passthrough
            return self._opened

    def get_temp_dir(self) -> str:
        return "/tmp"

    def execute(
        self,
        command: str,
        cwd: str = "",
        *,
        timeout: int | None = None,
        stdin_data: str | None = None,
        bounded_capture: bool = False,
        **others: Any,
    ) -> dict[str, Any]:
        """Runs a command. It never raises, since Hermes would then run the command again.

        `bounded_capture` is set when the model reads the output. Otherwise a tool does, and it must
        get every byte and nothing more.
        """
        timeout = timeout or self.timeout
        directory = _quoted(_inside(cwd or self.cwd, self._task.mounted_directory))
        # A file tool names whole paths, so a directory that has gone need not stop it.
        if_gone = _REFUSAL if bounded_capture else ":"
        quiet = "" if bounded_capture else "2>/dev/null"
        try:
            process = self._sandbox().spawn(
                f"exec 2>&1; command cd -- {directory} {quiet} || {if_gone}; eval {shlex.quote(command)}",
                timeout=timeout,
                stdin=stdin_data,
                max_output=None if bounded_capture else _harness.MAX_OUTPUT,
            )
            output = _wait(process)
            if output.stdout_dropped and not bounded_capture:
                raise LimitExceededError("the output is larger than 256 MiB")
        except SandboxError as error:
            return _result(f"[sandbox: {error}]", _FAILED)
        self.cwd = output.cwd or self.cwd
        log_notices(output.notices)
        text = _harness.all_text(output)
        with self._lock:
            self._pending_notices += [n.message for n in output.notices if n.kind in _FOR_THE_MODEL]
            while bounded_capture and self._pending_notices:
                text += f"\n[sandbox: {self._pending_notices.pop(0)}]"
        if output.outcome == "timed_out":
            text += f"\n[Command timed out after {timeout}s]"
        elif output.outcome == "cancelled":
            text += "\n[Command interrupted]"
        result = _result(text, output.exit_code)
        # Hermes keeps each session's directory, and moves it only where this very command ended.
        if output.outcome == "exited" and output.cwd:
            result |= {"cwd": output.cwd, "cwd_observed": True}
        return result

    def fetch_realpath(self, remote_path: str) -> str | None:
        """Where a path leads, for Hermes to judge before it sends that file as an attachment."""
        path = self._printed_by(["exec", "readlink", "-f", "--", remote_path])
        return path if path and path.startswith("/") else None

    def fetch_file(self, remote_path: str, local_dest: Path | str, *, max_bytes: int) -> None:
        """Copies a regular file of at most `max_bytes` to the host, or raises `FileFetchError`."""
        # Hermes 0.19 has no such class, and fetches no file.
        failure = getattr(base, "FileFetchError", OSError)
        try:
            content = self._sandbox().files.read(remote_path, length=max_bytes + 1)
        except SandboxError as error:
            raise failure(f"cannot read {remote_path!r} in the sandbox: {error.message}") from error
        if len(content) > max_bytes:
            raise failure(f"{remote_path!r} is over the limit of {max_bytes} bytes")
        Path(local_dest).write_bytes(content)

    @functools.cached_property
    def _remote_home(self) -> str | None:
        """The home directory. Without it, Hermes attaches no file that is under /root."""
        return self._printed_by('printf "%s\\n" "$HOME"')

    def _printed_by(self, command: str | list[str]) -> str | None:
        """The line that a fresh command prints, so that no function of the model's can answer."""
        try:
            output = self._sandbox().exec(command, fresh=True)
        except SandboxError:
            return None
        log_notices(output.notices)
        return output.stdout.removesuffix("\n") if output.exit_code == 0 else None

    def cleanup(self, force_remove: bool = False) -> None:
        """Only disconnects, since Hermes calls it after five idle minutes. `execute` reconnects."""
        with self._lock:
            self._opened = None
        if force_remove:
            self._task.remove()

    stop = cleanup


def _inside(path: str, mounted_directory: str | None) -> str:
    """The path in the sandbox. Hermes may name the mounted directory as the host does."""
    return "/workspace" if path == mounted_directory else path


def _quoted(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        return f'"$HOME"{shlex.quote(path[1:])}'
    return shlex.quote(path)


def _wait(process: Process) -> Output:
    started = time.monotonic()
    activity = {"start": started, "last_touch": started}
    while True:
        try:
            return process.wait(_POLL_SECONDS)
        except TimeoutError:
            base.touch_activity_if_due(activity, "terminal command running")
            if is_interrupted():
                process.cancel()


def _result(text: str, exit_code: int) -> dict[str, Any]:
    """A result for Hermes, whose guide names one key for the exit code and whose code another."""
    return {"output": text, "returncode": exit_code, "exit_code": exit_code}
