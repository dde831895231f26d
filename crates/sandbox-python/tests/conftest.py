"""`cargo xtask test --only python,harnesses` runs these against the installed wheel."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

TARGETS = os.environ.get("SANDBOX_TEST_TARGETS", "native").split(",")
IMAGE = "sandbox-lab/debian"


class World:
    """A home, a state directory and a label namespace of one test's own."""

    image = IMAGE

    def __init__(self, root):
        self.root = root
        self.namespace = f"py{secrets.token_hex(4)}"

    def docker(self, *words):
        return subprocess.run(["docker", *words], capture_output=True, text=True, check=True).stdout

    def containers(self, *flags):
        return self.docker("ps", "-q", *flags, f"--filter=name={self.namespace}").split()

    def nap(self):
        """A command that no other process on this machine has."""
        return f"sleep 600.{secrets.randbelow(10**9)}"

    def is_running(self, nap):
        return subprocess.call(["pgrep", "-xf", nap], stdout=subprocess.DEVNULL) == 0

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)


@pytest.fixture
def world(monkeypatch):
    import sandbox_rs

    world = World(Path(tempfile.mkdtemp(prefix="sandbox-py-")).resolve())
    for name in list(os.environ):
        if name.startswith(("SANDBOX_", "XDG_", "TERMINAL_", "HERMES_")):
            monkeypatch.delenv(name)
    for directory in ("home", "work"):
        (world.root / directory).mkdir()
    monkeypatch.setenv("HOME", str(world.root / "home"))
    monkeypatch.setenv("SANDBOX_STATE_DIR", str(world.root / "state"))
    monkeypatch.setenv("SANDBOX_LABEL_NAMESPACE", world.namespace)
    monkeypatch.chdir(world.root / "work")
    yield world
    os.environ.pop("SANDBOX_IMAGE", None)
    for profile in ("default", "hermes"):
        for info in sandbox_rs.Manager(profile=profile, runtime="native").list():
            sandbox_rs.Manager(info.task, profile=profile, runtime="native").purge()
    if "docker" in TARGETS and (left := world.containers("--all")):
        subprocess.run(["docker", "rm", "-fv", *left], capture_output=True, check=False)
    shutil.rmtree(world.root, ignore_errors=True)


@pytest.fixture
def docker(world):
    if "docker" not in TARGETS:
        pytest.skip("it needs Docker and the lab's images")
    return world


@pytest.fixture(params=["native", "docker"])
def anywhere(request, world, monkeypatch):
    """The test runs on each runtime, which the environment chooses."""
    if request.param == "docker":
        request.getfixturevalue("docker")
        monkeypatch.setenv("SANDBOX_IMAGE", IMAGE)
        monkeypatch.setenv("SANDBOX_NETWORK", "off")
    return world


@pytest.fixture
def box(anywhere):
    from sandbox_rs import Sandbox

    with Sandbox.private() as box:
        yield box
