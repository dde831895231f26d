"""What the ways to open a sandbox have in common: their help, and under asyncio their result."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar

from ._keywords import Settings

_Arguments = ParamSpec("_Arguments")
_Sandbox = TypeVar("_Sandbox")
_Function = TypeVar("_Function", bound=Callable[..., object])


class Opening(Coroutine[Any, Any, _Sandbox]):
    """A sandbox that is to be opened. Await it, or enter it with `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, _Sandbox]) -> None:
        self._opening = opening
        self._entered: AbstractAsyncContextManager[Any] | None = None

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._opening.throw(*exception)

    def close(self) -> None:
        self._opening.close()

    def __await__(self) -> Generator[Any, None, _Sandbox]:
        return self._opening.__await__()

    async def __aenter__(self) -> _Sandbox:
        sandbox = await self._opening
        if isinstance(sandbox, AbstractAsyncContextManager):
            self._entered = sandbox
        return sandbox

    async def __aexit__(self, *exception: object) -> None:
        if self._entered is not None:
            await self._entered.__aexit__(None, None, None)


def opens_in_thread(function: _Function) -> _Function:
    """Adds each setting to the help of a function that takes them."""
    if "settings" in inspect.signature(function).parameters:
        function.__doc__ = f"{inspect.getdoc(function)}\n\n{inspect.getdoc(Settings)}"
    return function


def opens_in_loop(
    function: Callable[_Arguments, Coroutine[Any, Any, _Sandbox]],
) -> Callable[_Arguments, Opening[_Sandbox]]:
    """As `opens_in_thread`, and lets the result be entered with no `await`."""

    @functools.wraps(opens_in_thread(function))
    def opening(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Opening[_Sandbox]:
        return Opening(function(*arguments, **keywords))

    return opening
