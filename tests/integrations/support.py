"""Questions, replies and servers that the integration tests share."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.mock_provider import wait_until

EGGS = "Ana buys 4 boxes of 6 eggs and breaks 9. How many eggs are left?"
SKETCH = "eggs = 4 * 6 = 24\nleft = 24 - 9 = 15\nAnswer: 15"
SELECTION = "Kind: arithmetic\nStyle: cod\nWhy: The selector's own words."
POEM = "Write a short poem about the sea."
PUZZLE = "Make 24 from 3 3 8 8"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

START_UP_SECONDS = 300

both_ways = pytest.mark.parametrize("way", ["sync", "async"])


def is_selection(request):
    return request.text.startswith("Decide how to think")


def sketch_or_select(request):
    return SELECTION if is_selection(request) else SKETCH


def thread(name="1"):
    return {"configurable": {"thread_id": name}}


async def invoke(way, runnable, *args, **kwargs):
    return runnable.invoke(*args, **kwargs) if way == "sync" else await runnable.ainvoke(*args, **kwargs)


async def stream(way, graph, *args, **kwargs):
    if way == "sync":
        return list(graph.stream(*args, **kwargs))
    return [event async for event in graph.astream(*args, **kwargs)]


@contextmanager
def serving(app):
    """Run an app on loopback in this process, and give its URL."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        runner = threading.Thread(target=server.run, args=([listener],), daemon=True)
        runner.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            runner.join(60)


@contextmanager
def server_process(program, *arguments, env, cwd=None):
    """Run one of this environment's programs with a free `--port`. Gives its URL and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name(program), *arguments, "--port", str(port)]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, env=os.environ | env, cwd=cwd, stdout=log, stderr=log)

        def listens():
            assert process.poll() is None, Path(log.name).read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listens, START_UP_SECONDS)
            yield url, process
        finally:
            process.terminate()
            process.wait(START_UP_SECONDS)
