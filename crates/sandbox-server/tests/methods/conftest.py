"""A client's tests, which know the server only by the `E2B_` variables. `../sdk` runs them."""

import os

import pytest
from flavours import Flavour

assert os.environ["E2B_DOMAIN"].endswith((".test", ".invalid"))


@pytest.fixture(scope="session", params=["blocking", "asyncio"])
def sdk(request):
    return Flavour(request.param)


@pytest.fixture(scope="session")
def shared(sdk):
    box = sdk.Sandbox.create(envs={"OF_SANDBOX": "1"}, timeout=1800)
    yield box
    box.kill()


@pytest.fixture
def box(shared):
    """One sandbox for many tests. Each finds its home empty."""
    shared.commands.run("find ~ -mindepth 1 -delete")
    return shared


@pytest.fixture
def create(sdk):
    """Makes sandboxes that end with the test."""
    made = []

    def create(*arguments, **keywords):
        made.append(sdk.Sandbox.create(*arguments, **keywords))
        return made[-1]

    yield create
    for box in made:
        box.kill()
