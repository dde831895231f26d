import errno
from pathlib import Path

import pytest

from sandbox_rs import Sandbox, SandboxError


def test_files_are_written_read_listed_and_removed(box):
    box.files.write("deep/é.txt", "a\r\nb")
    assert box.files.read(Path("/workspace/deep/é.txt")) == b"a\r\nb"
    assert box.files.read_text("deep/é.txt") == "a\r\nb"
    assert box.files.read("deep/é.txt", offset=1, length=2) == b"\r\n"
    assert box.files.read("deep/é.txt", offset=3) == b"b"
    box.exec("ln -s é.txt deep/link").check()
    listed = [(file.name, file.kind, file.link_target) for file in box.files.list("deep")]
    assert listed == [("link", "link", "é.txt"), ("é.txt", "file", None)]
    assert box.files.stat("deep/é.txt").size == 4
    box.files.remove("deep", recursive=True)
    assert box.files.list() == []


def test_a_directory_goes_in_and_comes_out(box):
    Path("tree/sub").mkdir(parents=True)
    Path("tree/sub/a").write_bytes(b"\0\1")
    assert box.files.put(Path("tree"), "/workspace") == 2
    box.exec("ln -s /etc/passwd tree/out").check()
    box.files.get("tree", "back", safe_links=True)
    assert Path("back/sub/a").read_bytes() == b"\0\1"
    assert not Path("back/out").is_symlink()


def test_a_source_that_fails_half_way_leaves_the_old_file(box):
    def pieces(fails):
        yield from [b"x" * 700_000] * 5
        if fails:
            raise ZeroDivisionError

    box.files.write_chunks("big", pieces(fails=False))
    assert sum(map(len, box.files.read_chunks("big"))) == 3_500_000
    box.files.write("big", "old")
    with pytest.raises(ZeroDivisionError):
        box.files.write_chunks("big", pieces(fails=True))
    assert box.exec("sleep 0.2; cat big").stdout == "old"


def test_file_errors_are_pythons_own_too(box):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        box.files.read("absent")
    assert isinstance(caught.value, SandboxError)
    assert (caught.value.kind, caught.value.errno) == ("not_found", errno.ENOENT)
    with pytest.raises(IsADirectoryError):
        box.files.read("/tmp")
    with pytest.raises(FileNotFoundError):
        list(box.files.read_chunks("absent"))


def test_a_user_has_only_its_own_rights(docker):
    with Sandbox.private(image=docker.image, network=False) as box:
        assert box.exec("id -u", user=1234).stdout == "1234\n"
        with pytest.raises(PermissionError):
            box.files.read("/etc/shadow", user="nobody")
