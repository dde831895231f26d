"""Hardened, long-lived sandboxes for an AI agent's shell commands.

    with Sandbox.open("demo", image="python:3.12") as box:
        print(box.exec("python -V").stdout)

`AsyncSandbox` and `AsyncManager` are the same for asyncio.
"""

from ._asyncio.files import AsyncFiles
from ._asyncio.forward import AsyncForward
from ._asyncio.manager import AsyncManager
from ._asyncio.process import AsyncProcess
from ._asyncio.sandbox import AsyncSandbox
from ._blocking.files import Files
from ._blocking.forward import Forward
from ._blocking.manager import Manager
from ._blocking.process import Process
from ._blocking.sandbox import Sandbox
from ._errors import (
    AlreadyExistsError,
    BusyError,
    CommandError,
    ConflictError,
    CorruptError,
    DriftError,
    EngineUnavailableError,
    ImageUnavailableError,
    InternalError,
    InvalidInputError,
    IoError,
    IsDirectoryError,
    LimitExceededError,
    NotFoundError,
    OutcomeUnknownError,
    PermissionDeniedError,
    SandboxError,
    StartFailedError,
    UnsupportedError,
)
from ._fake import Fake
from ._keywords import Settings
from ._native import VERSION as _VERSION
from ._results import (
    Allowlist,
    Change,
    Checkup,
    Chunk,
    Connection,
    Decision,
    Diff,
    FileInfo,
    Fork,
    Handled,
    Info,
    Job,
    JobLog,
    Notice,
    Output,
    PastCommand,
    Plan,
    PlanItem,
    Port,
    Progress,
    Reaped,
    Snapshot,
    Usage,
)

__version__: str = _VERSION

__all__ = [
    "Allowlist",
    "AlreadyExistsError",
    "AsyncFiles",
    "AsyncForward",
    "AsyncManager",
    "AsyncProcess",
    "AsyncSandbox",
    "BusyError",
    "Change",
    "Checkup",
    "Chunk",
    "CommandError",
    "ConflictError",
    "Connection",
    "CorruptError",
    "Decision",
    "Diff",
    "DriftError",
    "EngineUnavailableError",
    "Fake",
    "FileInfo",
    "Files",
    "Fork",
    "Forward",
    "Handled",
    "ImageUnavailableError",
    "Info",
    "InternalError",
    "InvalidInputError",
    "IoError",
    "IsDirectoryError",
    "Job",
    "JobLog",
    "LimitExceededError",
    "Manager",
    "NotFoundError",
    "Notice",
    "OutcomeUnknownError",
    "Output",
    "PastCommand",
    "PermissionDeniedError",
    "Plan",
    "PlanItem",
    "Port",
    "Process",
    "Progress",
    "Reaped",
    "Sandbox",
    "SandboxError",
    "Settings",
    "Snapshot",
    "StartFailedError",
    "UnsupportedError",
    "Usage",
]
