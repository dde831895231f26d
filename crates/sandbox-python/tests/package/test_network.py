"""The allowlist and secrets, against a server of the test's own."""

import http.server
import subprocess
import sys
import threading

import pytest

from sandbox_rs import DriftError, Fake, InvalidInputError, Manager, Sandbox


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture
def rule(anywhere, monkeypatch):
    monkeypatch.delenv("SANDBOX_NETWORK", raising=False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"web.test:80=127.0.0.1:{server.server_port}"
        server.shutdown()


def test_rules_are_given_changed_checked_and_logged(rule, monkeypatch):
    task = Manager("a")
    with Sandbox.open("a", allow=[]) as box:
        refused = box.exec("curl -s web.test")
        assert "network_denied" in [notice.kind for notice in refused.notices]
        assert not task.check_host("web.test:80")

        monkeypatch.setenv("TOKEN", "ghp_" + "v" * 36)
        assert task.add_rules(rule, secrets=["TOKEN@api.test"]) == []
        assert box.exec("curl -s web.test").stdout == "hello"
        placeholder = box.exec("printf %s $TOKEN").stdout
        assert (placeholder[:4], len(placeholder), "vvvv" in placeholder) == ("ghp_", 40, False)
        assert task.check_host("WEB.test:80").rule == rule
        assert [entry.allowed for entry in task.network_log()] == [False, True]
        assert task.reached() == [rule]

        with pytest.raises(InvalidInputError, match="com"):
            task.set_rules("*.com")
        with pytest.raises(DriftError, match="set_rules"):
            Sandbox.open("a", allow=["other.test"])
        assert task.rules().secrets == ["TOKEN@api.test"]
        task.set_rules()
        assert box.exec("curl -s web.test").exit_code != 0
    task.purge()


def test_requests_are_narrowed_and_a_secret_comes_from_a_command(rule):
    task, command = Manager("a"), "echo ghp_$((1234567890))"
    secret = {"secrets": ["TOKEN@api.test"], "secret_commands": {"TOKEN": command}}
    with Sandbox.open("a", allow=[rule], **secret) as box:
        assert box.exec("printf %s ${#TOKEN}").stdout == "14"
        task.add_rules(allow_requests=["GET web.test/open/**"])
        assert task.rules().secret_commands == [f"TOKEN={command}"]
        assert box.exec("curl -s web.test/open/a?b").stdout == "hello"
        assert box.exec("curl -sf web.test/closed").exit_code == 22
        requests = [(it.method, it.path, it.allowed) for it in task.network_log() if it.method]
        assert requests == [("GET", "/open/a", True), ("GET", "/closed", False)]
        refused = task.check_host("POST web.test:80/open/a")
        assert (refused.allowed, refused.requests) == (False, ["GET web.test/open/**"])

        task.remove_rules("GET web.test/open/**", "TOKEN")
        assert box.exec("curl -s web.test/closed").stdout == "hello"
        task.set_rules(**secret)
        assert (task.rules().allow, task.rules().secrets) == ([], ["TOKEN@api.test"])
    task.purge()


def test_a_job_keeps_its_network_after_python_has_gone(rule, anywhere):
    job = "until [ -e out/go ]; do sleep 0.05; done; curl -s web.test >out/x; mv out/x out/got"
    program = (
        "import sys; from sandbox_rs import Sandbox; "
        "Sandbox.open('a', allow=[sys.argv[1]], volumes=['./out:/workspace/out'])"
        ".start_job(sys.argv[2])"
    )
    out = anywhere.root / "work/out"
    out.mkdir()
    subprocess.run([sys.executable, "-c", program, rule, job], check=True)
    (out / "go").touch()
    anywhere.until((out / "got").exists)
    assert (out / "got").read_text() == "hello"
    Manager("a").purge()


def test_a_fake_keeps_rules():
    fake = Fake()
    with Sandbox.open("a", image="any", allow=["example.com"], fake=fake) as box:
        box.exec("true").check()
    assert Manager("a", fake=fake).rules().allow == ["example.com"]
