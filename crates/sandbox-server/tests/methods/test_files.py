import io
import os
import urllib.error
import urllib.request

import pytest
from e2b import FileType, InvalidArgumentException, NotFoundException
from flavours import newer, not_served, until

ODD_NAME = "a b&c=%41é;$(x)\\.txt"


def test_what_is_written_is_read_and_belongs_to_its_user(box):
    content = os.urandom(3_000_000)
    assert box.files.write(f"new/{ODD_NAME}", content).path == f"/home/user/new/{ODD_NAME}"
    assert box.files.read(f"~/new/{ODD_NAME}", format="bytes") == content
    box.files.write("/opt/made/file", io.BytesIO(b"text"))
    box.files.write("by-root", "", user="root")
    assert box.files.read("/opt/made/file") == "text"
    assert box.files.read("/root/by-root") == ""
    owners = box.commands.run("stat -c %U /home/user/new /opt/made/* ~/by-root", user="root")
    assert owners.stdout == "user\nuser\nroot\n"


def test_many_files_are_written_at_once(box):
    files = [{"path": f"many/{n}{ODD_NAME}", "data": str(n) * n} for n in range(60)]
    assert [it.name for it in box.files.write_files(files)] == [f"{n}{ODD_NAME}" for n in range(60)]
    assert box.files.read(f"many/59{ODD_NAME}") == "59" * 59
    # The client has made %22 of the quote, which could also be a name's own text.
    with pytest.raises(InvalidArgumentException, match="by itself"):
        box.files.write_files([{"path": 'a"b', "data": ""}, {"path": "c", "data": ""}])
    assert box.files.write('a"b', "").name == 'a"b'


def test_an_upload_may_be_compressed(box):
    box.files.write("packed", "x" * 2_000_000, gzip=True)
    assert box.files.read("packed", gzip=True) == "x" * 2_000_000


def test_files_are_described_listed_moved_and_removed(box):
    assert box.files.make_dir("a/b")
    assert not box.files.make_dir("a/b")
    box.commands.run("echo 12 >a/b/f; chmod 640 a/b/f; ln -s b/f a/link")
    file = box.files.get_info("a/b/f")
    assert (file.type, file.size, file.mode, file.owner) == (FileType.FILE, 3, 0o640, "user")
    assert (file.permissions, file.path) == ("-rw-r-----", "/home/user/a/b/f")
    assert box.files.get_info("a/link").symlink_target == "/home/user/a/b/f"
    assert [it.name for it in box.files.list("a")] == ["b", "link"]
    assert [it.name for it in box.files.list("a", depth=2)] == ["b", "f", "link"]
    assert box.files.rename("a/b/f", "c/d/g").path == "/home/user/c/d/g"
    assert [box.files.exists(it) for it in ("a/b/f", "c/d/g", "c/d/g/x")] == [False, True, False]
    box.files.remove("c")
    box.files.remove("c")
    assert not box.files.exists("c")


def test_a_wrong_path_or_user_is_an_error_of_its_own_kind(box):
    for call in (box.files.read, box.files.get_info, box.files.list):
        with pytest.raises(NotFoundException, match="missing"):
            call("missing")
    for call in (box.files.exists, box.files.read):
        with pytest.raises(InvalidArgumentException, match="nobody-here"):
            call("/", user="nobody-here")
    with pytest.raises(InvalidArgumentException, match="directory"):
        box.files.read("/etc")
    with pytest.raises(InvalidArgumentException, match="empty"):
        box.files.remove("")


def test_a_files_metadata_is_not_served(box):
    with not_served("metadata"):
        box.files.write("tagged", "", metadata={"a": "1"})
    assert not box.files.exists("tagged")


def test_a_watch_sees_each_kind_of_change(sdk, box):
    box.files.make_dir("watched")
    events = []
    keywords = {"on_event": events.append} if sdk.is_async else {}
    watch = box.files.watch_dir("watched", recursive=True, include_entry=True, **keywords)

    def seen():
        events.extend([] if sdk.is_async else watch.get_new_events())
        return [(event.type.value, event.name) for event in events]

    box.commands.run("mkdir watched/sub")
    until(lambda: ("create", "sub") in seen())
    box.commands.run("cd watched/sub; echo 1 >a; chmod 600 a; mv a b; rm b")
    until(lambda: ("remove", "sub/b") in seen())
    watch.stop()
    kinds = ["create", "write", "chmod", "rename", "create", "remove"]
    assert [(event.type.value, event.name[-1]) for event in events[1:]] == list(
        zip(kinds, "aaaabb", strict=True)
    )
    assert events[0].entry.type == FileType.DIR
    with pytest.raises(NotFoundException):
        box.files.watch_dir("missing", **keywords)


def fetch(url, **keywords):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, **keywords)).read()
    except urllib.error.HTTPError as error:
        return error.code


def test_a_signed_url_opens_its_own_file_for_its_own_purpose_and_time(box):
    raw = {"Content-Type": "application/octet-stream"}
    assert b"signed" in fetch(box.upload_url("signed"), data=b"content", headers=raw)
    url = box.download_url("signed", use_signature_expiration=60)
    assert fetch(url) == b"content"
    assert fetch(url.replace("path=signed", "path=/etc/passwd")) == 401
    assert fetch(url, data=b"other", headers=raw) == 401
    assert fetch(box.download_url("signed", use_signature_expiration=-5)) == 401


@newer
def test_a_download_streams(sdk, box):
    box.commands.run("head -c 5000000 /dev/zero >big")
    reader = box.files.read("big", format="stream")

    async def count():
        return sum([len(chunk) async for chunk in reader])

    assert (sdk.wrap(count()) if sdk.is_async else sum(map(len, reader))) == 5_000_000
