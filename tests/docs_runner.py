"""Run the blocks of a Markdown page in order, in a scratch folder that has the checkout's examples.

- The `python` blocks are one program, and may `await`. A `text` block straight after one is what it prints.
- An `sh` block runs in bash, apart from its `pip` lines.
- Any block after a line `<!-- file: NAME -->` is saved under that name.
- One after `<!-- not run -->` is skipped, as is one after `<!-- needs NAME -->` if that variable is not set.

Every "provider:name" and "local:name" is a model on a mock provider. In a shell, only "openai:name" is.
"""

import ast
import asyncio
import inspect
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, chdir, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from langgraph_metathinker.models.loading import KEY_VARIABLES
from tests.mock_provider import KEY, MockProvider

ROOT = Path(__file__).parents[1]

_BLOCK = re.compile(
    r"(?:<!-- (?P<note>[^\n]*) -->\s*)?^(?P<indent> *)```(?P<language>\w+)\n(?P<code>.*?)^(?P=indent)```"
    r"(?:\n\n```text\n(?P<output>.*?)^```)?",
    re.M | re.S,
)


def plausible_reply(request):
    """Enough for any graph to finish. A search gets no legal move from it, so code solves the puzzle."""
    if request.text.startswith("Decide how to think"):
        return "Kind: arithmetic\nStyle: sot\nWhy: Two sums settle it."
    return "each = 3 / 6 = 0.5\nten = 10 * 0.5 = 5\nAnswer: 5"


def run_page(page, monkeypatch, script=plausible_reply, names=None, replace=None):
    """Returns the names that the page defined, and as `shell` what its commands printed.

    `page` is relative to the checkout, `script` is a MockProvider's, and `names` are defined beforehand.
    `replace` maps text on the page, such as a server's address, to what the test has for it.
    """
    path, names = ROOT / page, {"__name__": "__main__", "shell": "", **(names or {})}
    text = path.read_text(encoding="utf-8")
    for written, real in (replace or {}).items():
        text = text.replace(written, real)
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        shutil.copytree(ROOT / "examples", Path(folder, "examples"))
        stack.enter_context(chdir(folder))
        _resolve_names_to(stack.enter_context(MockProvider(script)), monkeypatch)
        runner = stack.enter_context(asyncio.Runner())
        for block in _BLOCK.finditer(text):
            note, code = block["note"] or "", textwrap.dedent(block["code"])
            lacks = note.startswith("needs ") and note.removeprefix("needs ") not in os.environ
            is_run = note != "not run" and not lacks
            if note.startswith("file: "):
                Path(note.removeprefix("file: ")).write_text(code, encoding="utf-8")
            elif block["language"] == "sh" and is_run:
                names["shell"] += _run_shell(code, stack)
            elif block["language"] == "python":
                # The padding makes a traceback's line numbers those of the page.
                source = "\n" * text.count("\n", 0, block.start("code")) + code
                compiled = compile(source, str(path), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if is_run:
                    printed = _run_python(compiled, names, runner)
                    assert block["output"] in (None, printed), f"{page} shows other output than:\n{printed}"
    return names


def _run_python(code, names, runner):
    with redirect_stdout(io.StringIO()) as printed:
        if inspect.iscoroutine(result := eval(code, names)):
            runner.run(result)
    return printed.getvalue()


def _run_shell(code, stack):
    """A job that the block leaves in the background lasts until the end of the page."""
    commands = re.sub(r"^pip .*", "", code, flags=re.M)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
    shell = subprocess.Popen(
        ["bash", "-ec", commands],
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "COLUMNS": "110"},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    stack.callback(_end_group, shell.pid)
    status = shell.wait()
    output.seek(0)
    printed = output.read()
    assert status == 0, f"{code}\n{printed}"
    return printed


def _end_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGTERM)


def _resolve_names_to(provider, monkeypatch):
    def mock_model(*args, **kwargs):
        return provider.model()

    for variable, value in {**{keys[0]: KEY for keys in KEY_VARIABLES.values()}, **provider.env}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("METATHINKER_MODEL", "openai:mock")
    monkeypatch.setattr("langchain.chat_models.init_chat_model", mock_model)
    monkeypatch.setattr("langchain.agents.factory.init_chat_model", mock_model)
    monkeypatch.setattr("langgraph_metathinker.models.LocalChatModel", mock_model)
