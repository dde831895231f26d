"""A command while it runs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, TypeVar

from .. import _arguments, _native
from .._arguments import Data
from .._errors import InvalidInputError, SandboxError
from .._handle import Handle
from .._results import Chunk, Output, output_of
from .._waiting import wait_in_loop

if TYPE_CHECKING:
    from typing_extensions import Self

_Result = TypeVar("_Result")
_SIGNALS = 32


class AsyncProcess:
    """A running command. Iterate over it for its output, and then `wait()` for its result.

    It is ended with all its processes when its `with` block is left, when it is dropped, or when
    Ctrl-C or a cancellation cuts a `read` or a `wait` short. Their `timeout` leaves it running.
    """

    def __init__(self, handle: Handle, native: _native.Process) -> None:
        self._handle = handle
        self._native = native

    async def _watch(self, call: _native.Call[_Result]) -> _Result:
        try:
            return await wait_in_loop(call)
        except SandboxError:
            self._handle.log_notices()
            raise
        except BaseException:
            self.cancel()
            raise

    async def read(self, timeout: float | None = None) -> Chunk | None:
        """Gives the next piece of output, or `None` once the command is over.

        It raises `TimeoutError` if `timeout` seconds pass first. `None` or 0 is no limit.
        """
        chunk = await self._watch(self._native.read(_arguments.millis("timeout", timeout) or None))
        if chunk is None:
            raise TimeoutError(f"the command printed nothing in {timeout} s")
        stream, data = chunk
        return Chunk(stream, data) if stream else None

    async def wait(self, timeout: float | None = None) -> Output:
        """Waits for the command's end. The result has the output that was not read.

        It raises `TimeoutError` if `timeout` seconds pass first. `None` or 0 is no limit.
        """
        over = await self._watch(self._native.wait(_arguments.millis("timeout", timeout) or None))
        if over is None:
            raise TimeoutError(f"the command did not end in {timeout} s")
        return output_of(over)

    async def write(self, data: Data) -> None:
        """Types into a terminal, or adds to the input of a command that has `piped_stdin`."""
        await self._watch(self._native.write(_arguments.data("data", data)))

    async def close_stdin(self) -> None:
        """Ends the command's input."""
        await self._watch(self._native.close_stdin())

    async def resize(self, rows: int, columns: int) -> None:
        """Changes a terminal's size."""
        rows, columns = _arguments.short("rows", rows), _arguments.short("columns", columns)
        await self._watch(self._native.resize(rows, columns))

    @property
    def pid(self) -> int | None:
        """The id of its process in the sandbox. `None` for a terminal, and if it did not start."""
        return self._native.pid()

    async def send_signal(self, signal: int) -> None:
        """Signals a lone program itself, or a longer script's whole process group."""
        number = _arguments.short("signal", signal)
        if not 0 < number < _SIGNALS:
            raise InvalidInputError(f"signal: {number} is not the number of one")
        await self._watch(self._native.signal(number))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} pid={self.pid}>"

    def cancel(self) -> None:
        """Ends the command and all its processes. Its outcome is then `cancelled`."""
        self._native.cancel()

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while chunk := await self.read():
            yield chunk

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.cancel()
