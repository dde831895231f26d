"""The blocking and the asyncio SDK behind one blocking face, which notes each method that is used."""

import asyncio
import inspect
import threading
import time

import e2b
import pytest

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()

IS_NEW = hasattr(e2b.Sandbox, "fork")
newer = pytest.mark.skipif(not IS_NEW, reason="this SDK is too old to have it")


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def not_served(what):
    return pytest.raises(Exception, match=f"(?si)(501|unimplemented).*{what}.* is not served")


class Flavour:
    def __init__(self, name):
        self.is_async, self.used = name == "asyncio", set()
        self.Sandbox = Face(e2b.AsyncSandbox if self.is_async else e2b.Sandbox, self)
        self.Template = Face(e2b.AsyncTemplate if self.is_async else e2b.Template, self)

    def wrap(self, value):
        if inspect.iscoroutine(value):
            value = asyncio.run_coroutine_threadsafe(value, LOOP).result()
        if isinstance(value, list):
            return [self.wrap(item) for item in value]
        places = (
            "e2b.sandbox_sync",
            "e2b.sandbox_async",
            "e2b.template_sync",
            "e2b.template_async",
        )
        return Face(value, self) if type(value).__module__.startswith(places) else value


class Face:
    def __init__(self, inner, flavour):
        self.inner, self.flavour = inner, flavour

    def __call__(self, *arguments, **keywords):
        return self.flavour.wrap(self.inner(*arguments, **keywords))

    def __getattr__(self, name):
        kind = self.inner if isinstance(self.inner, type) else type(self.inner)
        self.flavour.used.add((kind, name))
        value = getattr(self.inner, name)
        return Face(value, self.flavour) if callable(value) else self.flavour.wrap(value)
