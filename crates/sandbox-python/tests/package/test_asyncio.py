import asyncio
import os

import pytest

from sandbox_rs import AsyncManager, AsyncSandbox


def test_many_commands_wait_together_without_blocking_the_loop(anywhere):
    async def main():
        async with await AsyncSandbox.private() as box:
            script = "until [ -e go ]; do sleep 0.1; done; echo {}"
            waiting = asyncio.gather(*[box.exec(script.format(n), timeout=60) for n in range(40)])
            await box.files.write("go", "")
            assert [output.stdout for output in await waiting] == [f"{n}\n" for n in range(40)]
            process = await box.spawn(["seq", "3"])
            assert b"".join([chunk.data async for chunk in process]) == b"1\n2\n3\n"
        assert await AsyncManager().list() == []

    asyncio.run(main())


@pytest.mark.parametrize("streams", [False, True])
def test_cancelling_a_task_ends_its_commands_processes(anywhere, streams):
    nap = anywhere.nap()

    async def main():
        async with await AsyncSandbox.private() as box:
            script = f"setsid {nap} & wait"
            process = await box.spawn(script) if streams else None
            task = asyncio.create_task(process.read() if streams else box.exec(script))
            await asyncio.to_thread(anywhere.until, lambda: anywhere.is_running(nap))
            task.cancel()
            await asyncio.to_thread(anywhere.until, lambda: not anywhere.is_running(nap))
            assert task.cancelled() and (await box.exec("true")).exit_code == 0

    asyncio.run(main())


def test_a_handle_works_in_a_later_loop(anywhere):
    box = asyncio.run(AsyncSandbox.private())
    assert asyncio.run(box.exec("echo again")).stdout == "again\n"
    asyncio.run(box.close())


def test_a_cancelled_open_leaves_nothing(docker):
    async def main():
        opening = asyncio.create_task(AsyncSandbox.private(image=docker.image, network=False))
        await asyncio.to_thread(docker.until, lambda: docker.containers("--all"))
        opening.cancel()
        await asyncio.gather(opening, return_exceptions=True)

    asyncio.run(main())
    docker.until(lambda: not docker.containers("--all"))


def test_an_env_file_that_is_a_slow_pipe_holds_up_only_the_calls_that_need_it(anywhere):
    async def main():
        boxes = []
        # There are more of them than the package has threads.
        for number in range(5):
            os.mkfifo(f"pipe{number}")
            settings = {"env_file": f"pipe{number}", "forward_env": ["WORD"]}
            boxes.append(await AsyncSandbox.open(**settings))
        waiting = [asyncio.create_task(box.exec("echo $WORD")) for box in boxes]
        writers = [await asyncio.to_thread(open, f"pipe{number}", "w") for number in range(5)]
        await boxes[0].files.write("meanwhile", "")
        assert await AsyncManager(env_file="pipe0").list()
        for writer in writers:
            with writer:
                writer.write("WORD=late\n")
        assert [output.stdout for output in await asyncio.gather(*waiting)] == ["late\n"] * 5

    asyncio.run(main())
