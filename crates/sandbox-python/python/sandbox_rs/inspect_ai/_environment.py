"""A private sandbox for each sample.

Each service of a Compose file is one of the sample's sandboxes, and `${SAMPLE_METADATA_NAME}` is
filled in. `connection()` gives a command that enters a running sample, but no ports. A TOML file
with no image needs no engine.

The tests run Inspect's own sandbox checks, and its tools `bash`, `text_editor` and `bash_session`.
"""

import errno
import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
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
    AsyncManager,
    AsyncSandbox,
    EngineUnavailableError,
    InvalidInputError,
    NotFoundError,
    OutcomeUnknownError,
    SandboxError,
    StartFailedError,
    _harness,
)
from .._arguments import Program
from .._logging import log_notices

_DEFAULT_IMAGE = "python:3.12-bookworm"
_KEPT = "kept-by-inspect-"
"""How the name starts of each task that `--no-sandbox-cleanup` has left."""

# The main sandbox of each sample that has not been cleaned up.
_running: set[AsyncSandbox] = set()


def _settings(config: object, metadata: dict[str, str]) -> tuple[dict[str, object], bool]:
    """The settings for a task's configuration, and whether that gives the network by default."""
    variables = {
        f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value)
        for key, value in metadata.items()
    }
    if config is None:
        return {}, False
    if isinstance(config, ComposeConfig):
        keys = config.model_dump(mode="json", exclude_none=True, by_alias=True)
        text = json.dumps(keys, ensure_ascii=False)
        return {"compose": _harness.compose(Path.cwd(), [text], variables)}, True
    if not isinstance(config, str):
        raise InvalidInputError(f"sandbox-rs cannot be set up by a {type(config).__name__}")
    file = Path(config).absolute()
    if file.suffix == ".toml":
        return {"config": file}, False
    if is_compose_yaml(config) or file.suffix in (".yaml", ".yml"):
        return {"compose": _harness.compose(file.parent, [file], variables)}, True
    if is_dockerfile(config):
        build = {"dockerfile": file.name}
        only = _harness.document("default", build=build, command=_harness.KEEP_ALIVE)
        return {"compose": _harness.compose(file.parent, [only])}, False
    return _harness.settings_for_image(config), False


def _shell_command(*options: str) -> str:
    program = Path(sys.executable).with_name("sandbox")
    return shlex.join([str(program) if program.exists() else "sandbox", "shell", *options])


async def _keep(sandbox: AsyncSandbox) -> str:
    """Makes a task of a sample's sandbox, and says how to enter that."""
    task = _KEPT + sandbox.id.rsplit("-", 1)[-1]
    try:
        await sandbox.keep(task)
    except SandboxError as error:
        return f"{sandbox.id} could not be kept: {error.message}"
    return f"{sandbox.id} is kept: {_shell_command('--task', task)}"


class Environment(SandboxEnvironment):
    """A sample's sandbox, from an image's name, a TOML file of ours, a Dockerfile or Compose."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        """The sandbox itself, as for forwarding a port."""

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
        left = list(_running)
        _running.clear()
        for sandbox in left:
            async with sandbox:
                if not cleanup:
                    print(await _keep(sandbox), file=sys.stderr)
        if left and not cleanup:
            print("To delete them: inspect sandbox cleanup sandbox-rs", file=sys.stderr)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        for task in {info.task for info in await AsyncManager().list(stored=True)}:
            if task.startswith(_KEPT) and id in (None, task):
                await AsyncManager(task).purge()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: object, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings, network = _settings(config, metadata)
        image = _DEFAULT_IMAGE if config is None else None
        opening = _harness.open_for_sample(task_name, settings, network=network, image=image)
        sandbox = await AsyncSandbox._from(opening)
        _running.add(sandbox)
        main, *others = await sandbox.services() or ["default"]
        return {main: cls(sandbox)} | {name: cls(await sandbox.service(name)) for name in others}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: object,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(cls).sandbox
            _running.discard(sandbox)
            await sandbox.close()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        command = _shell_command("--id", self.sandbox.id, *(["--user", user] if user else []))
        return SandboxConnection(type="sandbox-rs", command=command)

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
                    Program(cmd),
                    workdir=cwd or None,
                    env=env,
                    user=user or None,
                    timeout=timeout or 0,
                    stdin=input,
                    max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                )
        except NotFoundError as error:
            # As `docker exec` answers for a directory or a user that is not there.
            return ExecResult(success=False, returncode=126, stdout="", stderr=error.message)
        log_notices(output.notices)
        if output.timed_out:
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
            return None
        try:
            await self.sandbox.files.stat("/", user=user)
        except (InvalidInputError, NotFoundError) as error:
            raise SandboxUserUnsupportedError(error.message) from error
        return user


def _is_refusal_to_run(program: str, stderr: str) -> bool:
    """Whether it was the sandbox that said so of `program`, and not `program` of something else."""
    return stderr.startswith(f"sandbox: cannot start {program} ")


@contextmanager
def _as_inspect_errors() -> Iterator[None]:
    try:
        yield
    except (EngineUnavailableError, OutcomeUnknownError, StartFailedError) as error:
        raise SandboxUnavailableError(str(error)) from error


sandboxenv(name="sandbox-rs")(Environment)
