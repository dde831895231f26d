"""The exceptions: one for each kind of error that the library has."""

import errno
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ._results import Output


class SandboxError(Exception):
    """What failed, and what to do about it. A command's own failure is a result, not an error."""

    kind: ClassVar[str] = "internal"
    """The same word as in the CLI's JSON."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.hint), self.__dict__


class _FileError(SandboxError, OSError):
    _errno: ClassVar[int]

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.errno, self.strerror = self._errno, message


class InvalidInputError(SandboxError, ValueError):
    """A setting or an argument is wrong, or the handle is closed. The call changed nothing."""

    kind = "invalid_input"


class WrongTypeError(InvalidInputError, TypeError):
    """An argument has the wrong type."""


class EngineUnavailableError(SandboxError):
    """The engine or the cluster cannot be reached or understood."""

    kind = "engine_unavailable"


class ImageUnavailableError(SandboxError):
    """The image is not there, and could not be pulled or built."""

    kind = "image_unavailable"


class StartFailedError(SandboxError):
    """The sandbox could not be created or started."""

    kind = "start_failed"


class DriftError(SandboxError):
    """The task's sandbox exists with other settings than were asked for."""

    kind = "drift"


class UnsupportedError(SandboxError):
    """The runtime cannot do what was asked, or stored data has a newer format."""

    kind = "unsupported"


class NotFoundError(_FileError, FileNotFoundError):
    """There is no such sandbox, job, user or path."""

    kind = "not_found"
    _errno = errno.ENOENT


class PermissionDeniedError(_FileError, PermissionError):
    """The user may not do that."""

    kind = "permission_denied"
    _errno = errno.EACCES


class IsDirectoryError(_FileError, IsADirectoryError):
    """A directory is where a file was expected."""

    kind = "is_a_directory"
    _errno = errno.EISDIR


class LimitExceededError(SandboxError):
    """An input is too large, or processes, space, memory or descriptors have run out."""

    kind = "limit_exceeded"


class OutcomeUnknownError(SandboxError):
    """The command may have run, in part or in whole. It was not sent again."""

    kind = "outcome_unknown"


class IoError(_FileError):
    """A disk or a mount failed to read or write."""

    kind = "io"
    _errno = errno.EIO


class ConflictError(SandboxError):
    """You and the sandbox have both changed the same lines, so nothing was written."""

    kind = "conflict"
    paths: Sequence[str] = ()
    """The files that clash."""


class BusyError(EngineUnavailableError):
    """Another call holds the task, its copy or its snapshots. The same call may work later."""

    kind = "busy"


class CorruptError(SandboxError):
    """Stored data is damaged, such as a snapshot, an image or a task's rules."""

    kind = "corrupt"


class AlreadyExistsError(InvalidInputError):
    """A task or a snapshot has that name already. The call changed nothing."""

    kind = "already_exists"


class InternalError(SandboxError):
    """A bug in this package."""


class CommandError(SandboxError):
    """`Output.check()` found that the command had failed."""

    kind = "command_failed"
    output: "Output"


_BY_KIND = {
    error.kind: error
    for error in (
        AlreadyExistsError,
        BusyError,
        ConflictError,
        CorruptError,
        DriftError,
        EngineUnavailableError,
        ImageUnavailableError,
        InvalidInputError,
        IoError,
        IsDirectoryError,
        LimitExceededError,
        NotFoundError,
        OutcomeUnknownError,
        PermissionDeniedError,
        StartFailedError,
        UnsupportedError,
    )
}


def from_fields(fields: dict[str, Any]) -> SandboxError:
    error = _BY_KIND.get(fields["kind"], InternalError)(fields["message"], fields["hint"])
    if isinstance(error, ConflictError):
        error.paths = fields.get("paths", [])
    return error


def from_json(text: str) -> SandboxError:
    """Makes the exception for each error that the native module raises."""
    return from_fields(json.loads(text))
