"""Harbor's environment: `harbor run --env sandbox_rs.harbor:Environment`."""

import codecs
import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)

from . import (
    AsyncProcess,
    AsyncSandbox,
    InvalidInputError,
    NotFoundError,
    UnsupportedError,
    _dockerfile,
    _harness,
)
from ._logging import log_notices
from ._results import gap

__all__ = ["Environment"]

_HARBOR_KEYWORDS = inspect.signature(BaseEnvironment.__init__).parameters


class Environment(BaseEnvironment):
    """A private sandbox for each trial. `--ek KEY=VALUE` gives one of our settings, or `config`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        ours = [key for key in keywords if key not in _HARBOR_KEYWORDS]
        self._settings = {key: keywords.pop(key) for key in ours}
        self._opened: AsyncSandbox | None = None
        super().__init__(*arguments, **keywords)

    @staticmethod
    def type() -> str:
        return "sandbox-rs"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def _sandbox(self) -> AsyncSandbox:
        if self._opened is None:
            raise InvalidInputError("the environment is not running", "call `start` first")
        return self._opened

    def _validate_definition(self) -> None:
        if (compose := self.environment_dir / "docker-compose.yaml").exists():
            raise UnsupportedError(
                f"{compose}: a task with a Compose file cannot run in one sandbox",
                "run this task with `--env docker`",
            )
        require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )
        if self._host_mounts:
            raise UnsupportedError("Harbor's mounts are not supported", "use `--ek volumes=…`")

    async def start(self, force_build: bool) -> None:
        directory, image = self.environment_dir, self.task_env_config.docker_image
        if not should_use_prebuilt_docker_image(
            directory, docker_image=image, force_build=force_build
        ):
            image = await _dockerfile.build(directory / "Dockerfile", directory, self._settings)
        megabytes = self._effective_memory_mb
        settings = {
            "image": image,
            "cpus": self._effective_cpus,
            "memory": megabytes and f"{megabytes}m",
            **self._settings,
        }
        if self._network_disabled:
            settings["network"] = False
        opening = _harness.open_for_sample(self.session_id, settings, needs_network=True)
        self._opened = await AsyncSandbox._from(opening)
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        """Removes the sandbox whatever `delete` says, as Harbor's Docker backend does."""
        if self._opened is not None:
            await self._opened.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        try:
            process = await self._sandbox.spawn(
                _harness.program_with_one_stream(["bash", "-c", command]),
                workdir=cwd or self.task_env_config.workdir,
                env=self._merge_env(env),
                user=self._resolve_user(user),
                timeout=timeout_sec or 0,
                max_output=_harness.MAX_OUTPUT,
                fresh=True,
            )
            async with process:
                callback = self._output_callback()
                streamed = await _stream(process, callback) if callback else ""
                output = await process.wait()
        except NotFoundError as error:
            # As `docker exec` answers for a directory or a user that is not there.
            return ExecResult(stdout=error.message, return_code=126)
        log_notices(output.notices)
        if output.outcome == "timed_out":
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        text = streamed + _harness.all_text(output)
        return ExecResult(stdout=text or None, return_code=output.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._sandbox.files.put(source_path, target_path, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._sandbox.files.put(f"{source_dir}/.", target_dir, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        # Harbor reads what it downloads, so a link must not lead to one of the host's files.
        await self._sandbox.files.get(source_path, target_path, safe_links=True, user="root")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        if self._opened is None:
            # Harbor asks for the logs even of a trial that never started.
            return
        await self._sandbox.files.get(f"{source_dir}/.", target_dir, safe_links=True, user="root")


async def _stream(process: AsyncProcess, callback: Callable[[str, str], Awaitable[None]]) -> str:
    """Passes the output on in whole lines, and returns as much of it as a result may hold."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    max_line = 1 << 20
    kept: list[str] = []
    size, dropped, unfinished = 0, 0, ""
    async for chunk in process:
        text = decoder.decode(chunk.data)
        size += len(chunk.data)
        if size <= _harness.MAX_OUTPUT:
            kept.append(text)
        else:
            dropped += len(chunk.data)
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            await callback(line + "\n", "stdout")
        if len(unfinished) > max_line:
            await callback(unfinished, "stdout")
            unfinished = ""
    if unfinished:
        await callback(unfinished, "stdout")
    return "".join(kept) + gap(dropped)
