"""Harbor's environment: `harbor run --env sandbox_rs.harbor:Environment`.

A task's Dockerfile, image or Compose file is honoured, as are its CPUs, memory, variables and
`no-network`. A link in the logs that leads out of them is not downloaded.

The tasks that are compared with Harbor's Docker provider run with Docker and with no daemon. They
use sshd, `sudo`, cron, set-id files, PostgreSQL, an entrypoint and a timeout.
"""

import asyncio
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
from harbor.environments.docker.compose_env import ComposeInfraEnvVars

from . import (
    AsyncProcess,
    AsyncSandbox,
    InvalidInputError,
    NotFoundError,
    UnsupportedError,
    _harness,
)
from ._arguments import Program
from ._logging import log_notices
from ._results import gap

__all__ = ["Environment"]

_OnOutput = Callable[[str, str], Awaitable[None]]
_HARBOR_KEYWORDS = inspect.signature(BaseEnvironment.__init__).parameters


class Environment(BaseEnvironment):
    """A private sandbox for each trial. `--ek KEY=VALUE` gives one of our settings, or `config`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        ours = [key for key in keywords if key not in _HARBOR_KEYWORDS]
        self._settings = {key: keywords.pop(key) for key in ours}
        self._opened: AsyncSandbox | None = None
        self._commands: set[asyncio.Task[ExecResult]] = set()
        super().__init__(*arguments, **keywords)

    @staticmethod
    def type() -> str:
        return "sandbox-rs"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            docker_compose=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
        )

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

    @property
    def _compose_files(self) -> list[Path]:
        own = self.environment_dir / "docker-compose.yaml"
        return [own] * own.exists() + list(self.extra_docker_compose_paths)

    @property
    def _uses_compose(self) -> bool:
        return bool(self._compose_files)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )
        if self._host_mounts:
            raise UnsupportedError("Harbor's mounts are not supported", "use `--ek volumes=…`")

    def _task_settings(self, force_build: bool) -> dict[str, object]:
        """The task's services, from the documents that Harbor's Docker provider would use."""
        directory, image = self.environment_dir.absolute(), self.task_env_config.docker_image
        megabytes = self._effective_memory_mb
        memory = f"{megabytes}M" if megabytes else None
        settings: dict[str, object] = {}
        root: dict[str, object] = {"build": "."}
        if should_use_prebuilt_docker_image(directory, docker_image=image, force_build=force_build):
            root = {"image": image}
            if not self._uses_compose:
                # Only as a setting may it be the path of an archive.
                root, settings = {"image": "given"}, {"image": image}
        command = ["sh", "-c", "sleep infinity"]
        first = _harness.document(
            "main", **root, command=command, cpus=self._effective_cpus, mem_limit=memory
        )
        last = _harness.document("main", environment=self._startup_env(), **{"x-default": True})
        variables = ComposeInfraEnvVars(
            main_image_name=f"hb__{self.session_id}".lower(),
            context_dir=str(directory),
            prebuilt_image_name=image,
            cpus=self._effective_cpus,
            memory=memory,
        ).to_env_dict()
        settings["compose"] = _harness.compose(
            directory, [first, *self._compose_files, last], self._startup_env() | variables
        )
        return settings

    async def start(self, force_build: bool) -> None:
        settings = self._task_settings(force_build)
        hosts = self.network_policy.allowed_hosts
        if hosts:
            settings["allow"] = hosts
        settings |= self._settings
        if self._network_disabled or (self._network_is_allowlist and not hosts):
            settings["network"] = False
        opening = _harness.open_for_sample(self.session_id, settings, network=True)
        self._opened = await AsyncSandbox._from(opening)
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        """Removes the sandbox whatever `delete` says, as Harbor's Docker backend does."""
        for command in self._commands:
            command.cancel()
        await asyncio.gather(*self._commands, return_exceptions=True)
        if self._opened is not None:
            await self._opened.close()

    async def _service(self, name: str | None) -> AsyncSandbox:
        if name is None or self.is_main_service(name):
            return self._sandbox
        return await self._sandbox.service(name)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self._run(
            self._sandbox,
            ["bash", "-c", command],
            timeout_sec,
            workdir=cwd or self.task_env_config.workdir,
            env=self._merge_env(env),
            user=self._resolve_user(user),
        )

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        sandbox, words = await self._service(service), ["sh", "-c", command]
        return await self._run(sandbox, words, timeout_sec, workdir=cwd, env=env, user=user)

    async def _run(
        self, sandbox: AsyncSandbox, words: list[str], timeout: int | None, **keywords: Any
    ) -> ExecResult:
        """As under Docker, a time-out or a cancellation ends only the wait. The command runs on."""
        callback, is_awaited = self._output_callback(), True

        async def pass_on(text: str, stream: Any) -> None:
            if callback and is_awaited:
                await callback(text, stream)

        command = asyncio.create_task(_result_of(sandbox, words, pass_on, **keywords))
        self._commands.add(command)
        try:
            done, _ = await asyncio.wait([command], timeout=timeout or None)
        finally:
            is_awaited = False
        if not done:
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        self._commands.discard(command)
        return command.result()

    async def stop_service(self, service: str) -> None:
        """Ends all its processes. Its files can still be read."""
        sandbox = await self._service(service)
        await sandbox.kill_processes()
        for job in await sandbox.jobs():
            await sandbox.kill_job(job)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._sandbox.files.put(source_path, target_path, user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._sandbox.files.put(f"{source_dir}/.", target_dir, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        # Harbor asks for the logs even of a trial that never started.
        if self._opened is not None:
            await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        files = (await self._service(service)).files
        # Harbor reads what it downloads, so a link must not lead to one of the host's files.
        await files.get(source_path, target_path, safe_links=True, user="root")

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self.service_download_file(f"{source_dir}/.", target_dir, service=service)


async def _result_of(
    sandbox: AsyncSandbox, words: list[str], callback: _OnOutput, **keywords: Any
) -> ExecResult:
    try:
        program = Program(words, one_stream=True)
        async with await sandbox.spawn(program, timeout=0, **keywords) as process:
            text = await _stream(process, callback)
            output = await process.wait()
    except NotFoundError as error:
        # As `docker exec` answers for a directory or a user that is not there.
        return ExecResult(stdout=error.message, return_code=126)
    log_notices(output.notices)
    return ExecResult(stdout=text or None, return_code=output.exit_code)


async def _stream(process: AsyncProcess, callback: _OnOutput) -> str:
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
    return "".join(kept) + decoder.decode(b"", final=True) + gap(dropped)
