"""mini-swe-agent's environment: `environment_class: sandbox_rs.minisweagent.Environment`.

`python -m sandbox_rs.minisweagent` is its SWE-bench runner, with this in place of Docker.
"""

import contextlib
import platform
from typing import Any

from minisweagent.exceptions import Submitted
from minisweagent.utils.serialize import recursive_merge
from pydantic import BaseModel, ConfigDict

from . import (
    InvalidInputError,
    PermissionDeniedError,
    Sandbox,
    SandboxError,
    UnsupportedError,
    _harness,
)
from ._arguments import Program
from ._logging import log_notices

__all__ = ["Environment", "EnvironmentConfig"]

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class EnvironmentConfig(BaseModel):
    """The keys of its Docker environment. Any other key is one of our settings, or `config`."""

    model_config = ConfigDict(extra="allow")

    image: str | None = None
    cwd: str = ""
    """Where each command starts. The default is the image's WORKDIR."""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    timeout: float = 30
    interpreter: list[str] = ["bash", "-lc"]
    executable: str = "docker"
    """Another one is our `engine_binary`."""
    run_args: list[str] = []
    """Only `--rm` is understood."""
    container_timeout: str | None = None
    """Not used: the sandbox ends with this process."""
    pull_timeout: float | None = None
    """Not used: a pull ends when it stalls."""


class Environment:
    """A private sandbox, in which each command starts afresh."""

    def __init__(self, *, config_class: type = EnvironmentConfig, **keywords: Any) -> None:
        self.config = config = config_class(**keywords)
        if flags := [flag for flag in config.run_args if flag != "--rm"]:
            raise InvalidInputError(
                f"run_args: {flags[0]} cannot be honoured",
                "use a setting, such as `network`, `memory` or `volumes`, or else `extra_args`",
            )
        # `docker run` waits for no health check.
        of_image = _harness.settings_for_image(config.image, healthcheck={"disable": True})
        settings = {
            **(of_image if config.image else {}),
            "forward_env": config.forward_env or None,
            "engine_binary": None if config.executable == "docker" else config.executable,
            **(config.model_extra or {}),
        }
        self.sandbox = Sandbox._from(_harness.open_for_sample(None, settings, network=True))
        """The sandbox itself, as for copying files in."""
        if config.cwd:
            # Where there is no root to be had, each command will say what is missing.
            with contextlib.suppress(PermissionDeniedError, UnsupportedError):
                log_notices(self.sandbox.exec(**_harness.mkdir_keywords(config.cwd)).notices)

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Runs an action's command. It raises `Submitted` if the agent has finished."""
        timeout = timeout or self.config.timeout
        words = [*self.config.interpreter, action.get("command", "")]
        try:
            output = self.sandbox.exec(
                Program(words, one_stream=True),
                workdir=cwd or self.config.cwd or None,
                env=self.config.env,
                timeout=timeout,
                max_output=_harness.MAX_OUTPUT,
            )
        except SandboxError as error:
            return _failure("", type(error).__name__, str(error))
        log_notices(output.notices)
        text = _harness.all_text(output)
        if output.timed_out:
            return _failure(text, "TimeoutExpired", f"it timed out after {timeout:g} seconds")
        first, _, submission = text.lstrip().partition("\n")
        if first.strip() == _SUBMIT and output.exit_code == 0:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": text, "returncode": output.exit_code, "exception_info": ""}

    def get_template_vars(self, **others: Any) -> Any:
        return recursive_merge(self.config.model_dump(), platform.uname()._asdict(), others)

    def serialize(self) -> dict[str, Any]:
        config = {
            "environment": self.config.model_dump(mode="json"),
            "environment_type": "sandbox_rs.minisweagent.Environment",
        }
        return {"info": {"config": config}}

    def cleanup(self) -> None:
        """Removes the sandbox. That also happens when this is dropped, or the process ends."""
        self.sandbox.close()


def _failure(text: str, kind: str, reason: str) -> dict[str, Any]:
    return {
        "output": text,
        "returncode": -1,
        "exception_info": f"The command did not finish: {reason}",
        "extra": {"exception_type": kind, "exception": reason},
    }


def _run_swebench() -> None:
    from minisweagent import environments
    from minisweagent.run.benchmarks import swebench

    # The runner tells an instance's image only to the environments that it knows by name.
    environments._ENVIRONMENT_MAPPING["docker"] = "sandbox_rs.minisweagent.Environment"
    swebench.app()


if __name__ == "__main__":
    _run_swebench()
