"""A private sandbox for each sample."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)

from .. import (
    AsyncSandbox,
    EngineUnavailableError,
    InvalidInputError,
    NotFoundError,
    OutcomeUnknownError,
    SandboxError,
    StartFailedError,
    _dockerfile,
    _harness,
)
from .._logging import log, log_notices
from . import _compose
from ._service import Build, Service

_DEFAULT_IMAGE = "python:3.12-bookworm"

# The images that have been built for the tasks that are running.
_built: dict[Build, str] = {}


def _service(config: object, metadata: dict[str, str]) -> Service:
    if config is None:
        return Service({})
    if isinstance(config, ComposeConfig):
        return _compose.service_of(config.model_dump(exclude_none=True, by_alias=True), Path.cwd())
    if not isinstance(config, str):
        raise InvalidInputError(f"sandbox-rs cannot be set up by a {type(config).__name__}")
    file = Path(config)
    if file.suffix == ".toml":
        return Service({"config": file})
    if is_compose_yaml(config) or file.suffix in (".yaml", ".yml"):
        return _compose.read(file, metadata)
    if is_dockerfile(config):
        return Service({}, build=Build(file.absolute(), file.absolute().parent))
    return Service({"image": config})


class Environment(SandboxEnvironment):
    """A sample's sandbox, from an image's name, a TOML file of ours, a Dockerfile or Compose."""

    def __init__(self, sandbox: AsyncSandbox, service: Service) -> None:
        super().__init__()
        self.sandbox = sandbox
        """The sandbox itself, as for forwarding a port."""
        self._service = service

    @classmethod
    def config_files(cls) -> list[str]:
        compose = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
        return [*compose, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> Any:
        return ComposeConfig.model_validate(config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    def default_polling_interval(self) -> float:
        return 0.05

    @classmethod
    async def task_cleanup(cls, task_name: str, config: object, cleanup: bool) -> None:
        _built.clear()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: object, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service = _service(config, metadata)
        if build := service.build:
            if build not in _built:
                _built[build] = await _dockerfile.build(
                    build.dockerfile, build.context, service.settings, build.flags
                )
            service.settings["image"] = _built[build]
        image = _DEFAULT_IMAGE if config is None else None
        opening = _harness.open_for_sample(
            task_name,
            service.settings,
            needs_network=service.expects_network,
            network=False,
            image=image,
        )
        sandbox = await AsyncSandbox._from(opening)
        if directory := service.settings.get("cwd"):
            log_notices((await sandbox.exec(**_harness.mkdir_keywords(directory))).notices)
        if service.command:
            words = _harness.program(service.command)
            await sandbox.start_job(words, env=service.env, user=service.user, fresh=True)
        return {service.name: cls(sandbox, service)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: object,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            ours = environment.as_type(cls)
            try:
                if ours._service.command and not interrupted:
                    await ours._warn_if_the_command_failed()
            finally:
                await ours.sandbox.close()

    async def _warn_if_the_command_failed(self) -> None:
        with suppress(SandboxError):
            for job in await self.sandbox.jobs():
                if job.exit_code:
                    end = (await self.sandbox.job_log(job.id)).text[-500:]
                    log.warning("the service's command ended with %d: %r", job.exit_code, end)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Runs a command, and never twice, whatever `timeout_retry` says."""
        try:
            with _as_inspect_errors():
                output = await self.sandbox.exec(
                    _harness.program(cmd),
                    workdir=cwd or None,
                    env=self._service.env | (env or {}),
                    user=user or self._service.user,
                    timeout=timeout or 0,
                    stdin=input,
                    max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                    fresh=True,
                )
        except NotFoundError as error:
            # As `docker exec` answers for a directory or a user that is not there.
            return ExecResult(success=False, returncode=126, stdout="", stderr=error.message)
        log_notices(output.notices)
        if output.outcome == "timed_out":
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, _harness.all_text(output) or None, reason="command")
        if output.stdout_dropped or output.stderr_dropped:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, _harness.all_text(output))
        if output.exit_code == 126 and _is_refusal_to_run(cmd[0], output.stderr):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(output.exit_code == 0, output.exit_code, output.stdout, output.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_inspect_errors():
            await self.sandbox.files.write(file, contents, user=await self._file_user(user))

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        content = bytearray()
        with _as_inspect_errors():
            async for chunk in self.sandbox.files.read_chunks(
                file, user=await self._file_user(user)
            ):
                content += chunk
                if len(content) > limit:
                    raise OutputLimitExceededError(
                        SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None
                    )
        return content.decode() if text else bytes(content)

    async def _file_user(self, user: str | None) -> str | None:
        """The user for a file operation. Inspect must tell a missing user from a missing file."""
        if user is None:
            return self._service.user
        try:
            await self.sandbox.files.stat("/", user=user)
        except (InvalidInputError, NotFoundError) as error:
            raise SandboxUserUnsupportedError(error.message) from error
        return user


def _is_refusal_to_run(program: str, stderr: str) -> bool:
    """Whether it was the shell that said so of `program`, and not `program` of something else."""
    first_line = stderr.partition("\n")[0]
    return first_line.endswith(f"{Path(program).name}: Permission denied")


@contextmanager
def _as_inspect_errors() -> Iterator[None]:
    try:
        yield
    except (EngineUnavailableError, OutcomeUnknownError, StartFailedError) as error:
        raise SandboxUnavailableError(str(error)) from error


sandboxenv(name="sandbox-rs")(Environment)
