"""Snapshots, and working on a copy."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from sandbox_rs import (
    AlreadyExistsError,
    AsyncManager,
    AsyncSandbox,
    Change,
    ConflictError,
    InvalidInputError,
    Manager,
    NotFoundError,
    Sandbox,
)


def test_an_open_handle_goes_on_after_a_rollback_and_is_told(anywhere):
    task = Manager("a")
    with Sandbox.open("a") as box:
        box.exec("export V=old; echo old >f").check()
        assert task.save_snapshot("ready").size > 0
        with pytest.raises(AlreadyExistsError, match="force=True"):
            task.save_snapshot("ready")
        box.exec("V=new; echo new >f").check()
        assert box.diff(from_snapshot="ready").patch.endswith("-old\n+new\n")

        assert "rolled_back" in [notice.kind for notice in task.rollback("ready")]
        result = box.exec("echo $V; cat f")
        assert result.stdout == "old\nold\n"
        assert [notice.kind for notice in result.notices].count("rolled_back") == 1
        assert "recreated" not in [notice.kind for notice in result.notices]
    task.remove_snapshot("ready")
    assert [snapshot.name for snapshot in task.snapshots()] == ["before-rollback"]
    with pytest.raises(NotFoundError, match=r"Manager.snapshots\(\)"):
        task.rollback("ready")
    task.purge()


def test_samples_start_from_one_snapshot_side_by_side(world):
    async def sample(number):
        async with await AsyncSandbox.private("a", from_snapshot="ready") as box:
            return (await box.exec(f"echo {number} >>f; cat f")).stdout

    async def main():
        async with await AsyncSandbox.open("a") as box:
            await box.exec("echo ready >f")
        await AsyncManager("a").save_snapshot("ready")
        return await asyncio.gather(*map(sample, range(6)))

    assert asyncio.run(main()) == [f"ready\n{number}\n" for number in range(6)]
    made, refused = Manager("a").fork("b", "a", from_snapshot="ready")
    assert made.check().task == "b"
    with pytest.raises(InvalidInputError, match="itself"):
        refused.check()


def test_a_private_copy_is_compared_and_applied(world):
    Path("a").write_text("1\n")
    with Sandbox.private(copy_cwd=True) as box:
        box.exec("echo 2 | tee a b").check()
        assert box.diff("a").changes == [Change("a", "modified", 1, 1)]
        Path("b").write_text("mine\n")
        with pytest.raises(ConflictError):
            box.apply()
        assert [change.path for change in box.apply(Path("a"))] == ["a"]
    assert Path("a").read_text() + Path("b").read_text() == "2\nmine\n"


def test_a_day_of_work_on_a_repository(world):
    def git(script):
        script = f'git() {{ command git -c user.name=t -c user.email=t@t "$@"; }}; {script}'
        return subprocess.check_output(["bash", "-ec", script], text=True)

    git("git init -qb main; seq 20 >a; seq 30 50 >old; git add .; git commit -qm first")
    task = Manager("a")
    with Sandbox.open("a", copy_cwd=True) as box:
        task.save_snapshot("start")
        box.exec("sed -i 1s/1/one/ a; git mv old new; git commit -qam agent; touch x.tmp").check()
        git("sed -i 20s/20/twenty/ a; git commit -qam user")
        assert [change.path for change in box.sync()] == ["a"]
        diff = box.diff(exclude=["*.tmp"])
        assert diff.directory == str(Path.cwd())
        assert [change.moved_from for change in diff.changes] == [None, "old", None]
        box.apply_to_branch("agent")
        assert git("git log -1 --format=%s agent~") == "agent\n"

        git("sed -i 1s/1/uno/ a")
        with pytest.raises(ConflictError, match=r"markers=True") as clash:
            box.apply()
        assert clash.value.paths == ["a"]
        box.apply(markers=True)
        assert Path("a").read_text().startswith("<<<<<<< host\nuno\n")
        assert len(box.undo_apply()) == 4
    task.remove()
    assert "x.tmp" in task.unapplied_work()
    with Sandbox.open_for_changes("a") as box:
        assert [change.path for change in box.apply("x.tmp")] == ["x.tmp"]
        moved = Path.cwd().rename(f"{Path.cwd()}-moved")
        assert box.diff(to=moved).directory == str(moved)
        assert [change.path for change in box.undo_apply(to=moved)] == ["x.tmp"]
    task.rollback("start", only="/workspace")
    assert task.unapplied_work() is None
