"""Which sandbox one of Hermes's tasks has. Its settings come from Hermes's own `config.yaml`."""

import functools
import os
import shlex
from pathlib import Path
from typing import Any

from hermes_cli.profiles import get_active_profile_name
from hermes_constants import get_hermes_home

from .. import DriftError, Manager, Plan, Sandbox, SandboxError

# Hermes asks this task about the system, to describe the sandbox that the model will get.
_PROBE = "prompt-backend-probe"
_HOST_ACCESS_SETTINGS = ("`volumes`", "`mount_cwd`", "`extra_args`")


def _config() -> Path:
    return Path(get_hermes_home()) / "config.yaml"


def _profile() -> str:
    name = get_active_profile_name()
    return "hermes" if name == "default" else f"hermes-{name}"


def _plan() -> Plan:
    """The plan of Hermes's settings. It is cached, since Hermes asks before each command."""
    config = _config()
    changed = config.stat().st_mtime_ns if config.exists() else None
    return _plan_of(config, changed, os.getcwd(), os.environ.get("TERMINAL_CWD"))


@functools.lru_cache(maxsize=8)
def _plan_of(config: Path, *other_sources: object) -> Plan:
    # It is of a task that never exists, so that it cannot meet drift.
    return Manager(_PROBE, profile=_profile(), config=config).plan()


def reaches_the_host() -> bool:
    """Whether Hermes must go on asking before a dangerous command. In doubt, it must."""
    try:
        return any(way in item.reason for item in _plan().items for way in _HOST_ACCESS_SETTINGS)
    except (OSError, SandboxError):
        return True


def _mounted_directory() -> str | None:
    for item in _plan().items:
        if "`mount_cwd`" in item.reason:
            return item.value.removeprefix("/workspace: ")
    return None


class Task:
    """The name and the settings of one task's sandbox."""

    def __init__(self, task_id: str, image: str | None) -> None:
        name = "default" if task_id == _PROBE else task_id
        self.mounted_directory = _mounted_directory()
        # A sandbox's mounts are fixed, so each directory that Hermes is started in gets its own.
        self._name = f"{name}:{self.mounted_directory}" if self.mounted_directory else name
        self._keywords: dict[str, Any] = {
            "profile": _profile(),
            "config": _config(),
            # Only a task of its own, such as a benchmark's, has another image than the file's.
            "image": None if name == "default" else image or None,
        }

    def open(self, passthrough: frozenset[str]) -> Sandbox:
        try:
            return Sandbox.open(
                self._name, passthrough_env=sorted(passthrough) or None, **self._keywords
            )
        except DriftError as error:
            removal = ["sandbox", "rm", "--profile", _profile(), "--task", self._name]
            hint = f"to start afresh with the same home and workspace, run: {shlex.join(removal)}"
            raise DriftError(error.message, hint) from None

    def remove(self) -> None:
        Manager(self._name, **self._keywords).remove()
