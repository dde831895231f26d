"""A forwarded port."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _native
from .._handle import Handle
from .calls import result_of

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncForward:
    """A port of the sandbox, served on the host's loopback until this is closed or dropped."""

    def __init__(self, handle: Handle, native: _native.Forward) -> None:
        self._handle = handle
        self._native = native

    @property
    def address(self) -> tuple[str, int]:
        """Where to connect, as `socket.create_connection` takes it."""
        return "127.0.0.1", self.local_port

    @property
    def local_port(self) -> int:
        """The host's port."""
        return self._native.port

    async def wait(self) -> None:
        """Returns once this is closed. It raises if the forward ends for any other reason."""
        await result_of(self._handle, self._native.wait())

    async def close(self) -> None:
        """Stops listening, and ends the connections."""
        await result_of(self._handle, self._native.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
