"""`cargo xtask test --only serve` runs these. Every client is pointed at a server on loopback."""

import os
import shutil
import subprocess

import pytest
from servers import IMAGE, SANDBOX, Server

for name in list(os.environ):
    if name.startswith("E2B_") or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ["E2B_DOMAIN"] = "e2b.invalid"


@pytest.fixture(scope="session")
def image_dir(tmp_path_factory):
    """The native runtime's copy of the lab's image, so that no server needs an engine."""
    directory = tmp_path_factory.mktemp("images")
    flags = ["--image-dir", directory / "store", "--state-dir", directory / "state"]
    subprocess.run([SANDBOX, "image", "pull", IMAGE, "-q", *flags], check=True)
    yield directory / "store"
    shutil.rmtree(directory)


@pytest.fixture
def serve(image_dir, monkeypatch):
    """Starts a server, and points this process's SDK at it."""
    servers = []

    def start(*flags, runtime="native", **options):
        server = Server(runtime, image_dir, flags, **options)
        servers.append(server)
        server.start()
        for name, value in server.client_variables().items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.clean_up()
