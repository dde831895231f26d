# Written by `cargo xtask docs` from _asyncio/calls.py.
"""Waiting for a call whose result has no place for notices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from .. import _native
from .._handle import Handle
from .._waiting import wait_in_thread

_Result = TypeVar("_Result")


def result_of(handle: Handle, call: _native.Call[_Result]) -> _Result:
    try:
        return wait_in_thread(call)
    finally:
        handle.log_notices()


def chunks_of(pipe: _native.Pipe) -> Iterator[bytes]:
    while chunk := wait_in_thread(pipe.read()):
        yield chunk
