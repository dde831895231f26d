"""The backend `sandbox_rs`, for the versions of Hermes that let a plug-in add one."""

from typing import Any

from agent.terminal_env_provider import TerminalEnvironmentProvider

from ._environment import DockerEnvironment
from ._task import Task, reaches_the_host


class Provider(TerminalEnvironmentProvider):
    name = "sandbox_rs"
    display_name = "sandbox-rs"
    cache_path_base = "/root/.hermes"

    @property
    def skip_container_guards(self) -> bool:
        return not reaches_the_host()

    def is_available(self) -> bool:
        """Always true: an engine that is down is reported by the first command, with a remedy."""
        return True

    def create_environment(
        self,
        *,
        cwd: str,
        timeout: int,
        task_id: str = "default",
        image: str | None = None,
        **others: Any,
    ) -> DockerEnvironment:
        return DockerEnvironment(Task(task_id, image), cwd, timeout)
