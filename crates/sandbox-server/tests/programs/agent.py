"""An OpenAI Agents program for E2B. Only its model is not the usual one."""

import asyncio
import json
from pathlib import Path

from agents import OpenAIChatCompletionsModel, RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from openai import AsyncOpenAI
from scripted_model import scripted_model

CALLS = [
    ("exec_command", {"cmd": "python3 sum.py >answer"}),
    ("exec_command", {"cmd": "echo $(whoami) $PWD", "tty": True}),
]


async def main(url):
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="none"))
    manifest = Manifest(entries={"sum.py": File(content=b"print(40 + 2)")})
    agent = SandboxAgent(name="solver", model=model, capabilities=[Shell()])
    options = E2BSandboxClientOptions(sandbox_type="e2b")
    async with await E2BSandboxClient().create(manifest=manifest, options=options) as session:
        config = RunConfig(sandbox=SandboxRunConfig(session=session), tracing_disabled=True)
        result = await Runner.run(agent, "Run sum.py.", run_config=config)
        return result.final_output, (await session.read(Path("answer"))).read().decode()


with scripted_model(CALLS) as (url, results):
    answer, file = asyncio.run(main(url))
print(json.dumps({"answer": answer, "file": file, "results": results}))
