import os
import secrets
import urllib.request
from datetime import datetime, timezone

import pytest
from e2b import NotFoundException, SandboxException, SandboxQuery, SandboxState
from flavours import IS_NEW, newer, not_served, until
from test_files import fetch

COUNTER = "for ((i = 1; ; i++)); do echo $i >count.new; mv count.new count; sleep 0.02; done"


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(timezone.utc)).total_seconds()


def test_a_sandbox_is_found_joined_and_killed(sdk, create):
    metadata = {"run": secrets.token_hex(4), "a b": "&=%41é"}
    first, second = create(metadata=metadata, timeout=500), create(metadata=metadata)
    pages = sdk.Sandbox.list(SandboxQuery(metadata=metadata), limit=1)
    assert [it.sandbox_id for it in pages.next_items()] == [second.sandbox_id]
    assert [it.metadata for it in pages.next_items()] == [metadata]
    assert not pages.has_next

    first.files.write("note", "kept")
    assert sdk.Sandbox.connect(first.sandbox_id, timeout=100).files.read("note") == "kept"
    assert 400 < seconds_left(first) <= 500
    first.set_timeout(100)
    assert 0 < seconds_left(first) <= 100
    assert first.is_running() and first.kill()
    assert not first.is_running() and not first.kill()
    with pytest.raises(NotFoundException):
        first.get_info()
    with pytest.raises(SandboxException, match="was not found"):
        first.files.exists("note")


def test_a_sandbox_ends_at_its_timeout(create):
    box = create()
    box.set_timeout(1)
    until(lambda: not box.is_running())
    with pytest.raises(NotFoundException):
        box.connect()


def test_a_pause_holds_the_processes_and_a_resume_finds_them(sdk, create):
    box = create()
    counter = box.commands.run(COUNTER, background=True, timeout=0)
    until(lambda: box.files.exists("count"))
    box.pause()
    assert box.get_info().state == SandboxState.PAUSED and not box.is_running()
    paused = sdk.Sandbox.list(SandboxQuery(state=[SandboxState.PAUSED])).next_items()
    assert [it.sandbox_id for it in paused] == [box.sandbox_id]
    with pytest.raises(SandboxException, match="paused"):
        box.commands.run("true")
    box.beta_pause()
    box.connect()
    assert [it.pid for it in box.commands.list()] == [counter.pid]
    count = box.files.read("count")
    until(lambda: box.files.read("count") != count)


def test_a_sandbox_may_pause_at_its_timeout_and_resume_by_itself(create):
    box = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sleeper = box.commands.run("sleep 703", background=True, timeout=0)
    box.set_timeout(1)
    until(lambda: box.get_info().state == SandboxState.PAUSED)
    assert [it.pid for it in box.commands.list()] == [sleeper.pid]
    assert box.get_info().state == SandboxState.RUNNING


@newer
def test_a_pause_may_keep_only_files_and_may_have_an_end(create):
    box = create()
    box.commands.run("echo kept >note; sleep 704", background=True, timeout=0)
    until(lambda: box.files.exists("note"))
    assert box.pause(mode="filesystem")
    box.connect()
    assert (box.commands.list(), box.files.read("note")) == ([], "kept\n")
    box.set_paused_retention(1)
    box.pause()
    until(lambda: is_gone(box))


def is_gone(box):
    try:
        return not box.get_info()
    except NotFoundException:
        return True


def test_metrics_show_what_is_used(box):
    busy = box.commands.run("exec python3 -c 'x = b\"x\" * 10**8\nwhile 1: pass'", background=True)
    until(lambda: box.get_metrics()[0].mem_used > 10**8)
    metrics = until(lambda: [it for it in box.get_metrics() if it.cpu_used_pct > 0])[0]
    busy.kill()
    assert metrics.mem_total == 5 << 30 and 0 < metrics.disk_used < metrics.disk_total


def test_a_client_narrows_the_network_and_never_widens_it(create):
    def resolves(box):
        script = "for n in a b; do getent hosts $n.allowed.test >/dev/null && echo $n; done; true"
        return box.commands.run(script).stdout.split()

    box = create(network={"allow_out": ["a.allowed.test"], "deny_out": ["0.0.0.0/0"]})
    assert resolves(box) == ["a"]
    box.update_network({})
    assert resolves(box) == ["a", "b"]
    box.update_network({"allow_internet_access": False})
    assert resolves(box) == []
    with pytest.raises(SandboxException, match=r"403.*other\.test"):
        box.update_network({"allow_out": ["other.test"], "deny_out": ["0.0.0.0/0"]})
    with pytest.raises(SandboxException, match=r"403.*other\.test"):
        create(network={"allow_out": ["other.test"]})
    assert resolves(create(allow_internet_access=False)) == []


def fetch_from_port(box, port, **headers):
    url = f"https://{box.get_host(port)}/page"
    if "E2B_SANDBOX_URL" in os.environ:
        url = os.environ["E2B_SANDBOX_URL"] + "/page"
        headers |= {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": str(port)}
    assert urllib.request.getproxies() == {}
    return fetch(url, headers=headers)


def test_a_port_needs_the_token_unless_it_is_public(box, create):
    public = create(network={"allow_public_traffic": True})
    token = {"E2b-Traffic-Access-Token": box.traffic_access_token}
    assert fetch_from_port(box, 8000, **token) == 502
    script = "echo hello >page; exec python3 -m http.server -b 127.0.0.1 8000"
    servers = [it.commands.run(script, background=True) for it in (box, public)]
    until(lambda: fetch_from_port(box, 8000, **token) == b"hello\n")
    until(lambda: fetch_from_port(public, 8000) == b"hello\n")
    assert fetch_from_port(box, 8000) == 401
    others = {"E2b-Traffic-Access-Token": public.traffic_access_token}
    assert fetch_from_port(box, 8000, **others) == 401
    servers[0].kill()


def test_a_snapshot_outlives_its_sandbox_and_starts_others(sdk, create):
    source = create(envs={"KEPT": "1"})
    source.commands.run("echo saved >note; echo root >/etc/note", user="root", cwd="/home/user")
    snapshot = source.create_snapshot()
    listed = source.list_snapshots().next_items()
    assert [it.snapshot_id for it in listed] == [snapshot.snapshot_id]
    source.kill()
    copy = create(snapshot.snapshot_id)
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert copy.commands.run("cat note /etc/note; echo $KEPT").stdout == "saved\nroot\n1\n"
    assert not sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)


@newer
def test_forks_start_alike_and_share_nothing(sdk, box):
    box.files.write("note", "before")
    one, other = box.fork(count=2)
    one.files.write("note", "after")
    assert [it.files.read("note") for it in (box, one, other)] == ["before", "after", "before"]
    assert one.kill() and other.kill()
    assert sdk.Sandbox.list_snapshots().next_items() == []


def test_what_is_not_served_says_so(sdk, box):
    with not_served("mcp"):
        sdk.Sandbox.create(mcp={"any": {}})
    with not_served("volumeMounts"):
        sdk.Sandbox.create(volume_mounts={"/data": "data"})
    with not_served("maskRequestHost"):
        sdk.Sandbox.create(network={"mask_request_host": "a.test"})
    with not_served("10.0.0.0/8"):
        sdk.Sandbox.create(network={"deny_out": ["10.0.0.0/8"]})
    if IS_NEW:
        with not_served("memory"):
            box.create_snapshot(mode="full")
