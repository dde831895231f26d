"""Waiting for a call whose result has no place for notices."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TypeVar

from .. import _native
from .._handle import Handle
from .._waiting import wait_in_loop

_Result = TypeVar("_Result")


async def result_of(handle: Handle, call: _native.Call[_Result]) -> _Result:
    try:
        return await wait_in_loop(call)
    finally:
        handle.log_notices()


async def chunks_of(pipe: _native.Pipe) -> AsyncIterator[bytes]:
    while chunk := await wait_in_loop(pipe.read()):
        yield chunk
