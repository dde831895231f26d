"""A `sandbox serve` of one test's own."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

LAB = Path(os.environ["SANDBOX_TEST_LAB"])
SANDBOX = LAB / "bin/sandbox"
IMAGE = "sandbox-lab/debian"


def program(venv, name):
    return LAB / "python" / venv / "bin" / name


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Server:
    def __init__(self, runtime, image_dir, flags, image=IMAGE, wrapper=()):
        self.root = Path(tempfile.mkdtemp(prefix="sandbox-serve-"))
        self.flags, self.wrapper, self.port, self.process = list(flags), wrapper, 0, None
        self.flags += ["--image", image] if image else []
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "SANDBOX_STATE_DIR": str(self.root / "state"),
            "SANDBOX_LABEL_NAMESPACE": f"s{secrets.token_hex(4)}",
            "SANDBOX_PULL": "never",
        }
        if runtime == "native":
            self.variables |= {
                "DOCKER_HOST": "unix:///nonexistent",
                "SANDBOX_IMAGE_DIR": str(image_dir),
                "SANDBOX_RUNTIME": "native",
            }

    def start(self):
        """Starts it, on the port that it had before."""
        words = [SANDBOX, "serve", "--json", "--listen", f"127.0.0.1:{self.port}", *self.flags]
        with (self.root / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *words], env=self.variables, stdout=subprocess.PIPE, stderr=log
            )
        said = json.loads(self.process.stdout.readline())
        assert "url" in said, said
        self.url, self.key = said["url"], said["api_key"]
        self.port = int(self.url.rsplit(":", 1)[1])

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def client_variables(self):
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": self.key}

    def log(self):
        return (self.root / "log").read_text()

    def peak_memory(self):
        """In MiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) >> 10

    def cli(self, *words):
        words = [SANDBOX, *words, "--profile", "serve"]
        return subprocess.run(words, env=self.variables, stdout=subprocess.PIPE, check=True).stdout

    def sandboxes(self):
        return json.loads(self.cli("ls", "--json"))

    def clean_up(self):
        self.kill()
        print(self.log())
        self.cli("rm", "--all", "--purge", "--yes")
        shutil.rmtree(self.root)
