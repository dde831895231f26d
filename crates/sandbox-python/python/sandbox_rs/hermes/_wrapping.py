"""Hermes 0.19 has no way to add a backend, so the plug-in takes the place of its Docker one."""

from importlib.metadata import version
from typing import Any

from tools import terminal_tool

from .._logging import log
from ._environment import DockerEnvironment
from ._task import Task, reaches_the_host

_TOOLS_THAT_ACT = {
    "execute_code",
    "patch",
    "process",
    "read_file",
    "search_files",
    "terminal",
    "write_file",
}


def replace_docker_backend(ctx: Any) -> None:
    # First, so that whatever fails below, no tool runs on the host unnoticed.
    ctx.register_hook("pre_tool_call", _block_if_unsandboxed)
    if refusal := _refusal():
        log.error("%s", refusal)
    if _is_known_version():
        terminal_tool._create_environment = _create_environment
        terminal_tool._docker_has_host_access = lambda config: reaches_the_host()


def _is_known_version() -> bool:
    return version("hermes-agent").startswith("0.19.")


def _refusal() -> str | None:
    if not _is_known_version():
        return "The sandbox_rs plug-in needs Hermes Agent 0.19 or later. Upgrade, or turn it off."
    # Under any other backend, `execute_code` and the file tools may act on the host.
    backend = terminal_tool._get_env_config()["env_type"]
    if backend != "docker":
        return (
            f"The sandbox_rs plug-in needs `terminal.backend: docker` in config.yaml, not {backend}."
            " Set that, or turn the plug-in off."
        )
    return None


def _block_if_unsandboxed(tool_name: str = "", **others: Any) -> dict[str, str] | None:
    if tool_name in _TOOLS_THAT_ACT and (refusal := _refusal()):
        return {"action": "block", "message": refusal}
    return None


def _create_environment(
    env_type: str,
    image: str,
    cwd: str,
    timeout: int,
    task_id: str = "default",
    **others: Any,
) -> DockerEnvironment:
    if refusal := _refusal():
        raise ValueError(refusal)
    return DockerEnvironment(Task(task_id, image), cwd, timeout)
