"""Run the Python blocks of a Markdown page, in order, as one program.

def test_readme(monkeypatch):
    names = run_page("README.md", monkeypatch)
    assert names["result"]["reasoning"]["status"] == "verified"

Every "provider:name" and "local:name" becomes a model on a mock provider. A block may use `await` at its top
level. One that follows a line `<!-- not run -->` is only compiled.
"""

import ast
import asyncio
import inspect
import re
import textwrap
from pathlib import Path

from langgraph_metathinker.models.loading import KEY_VARIABLES
from tests.mock_provider import KEY, MockProvider

ROOT = Path(__file__).parents[1]

_BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\s*)?^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```", re.M | re.S
)


def plausible_reply(request):
    """Enough for any graph to finish. A search gets no legal move from it, so code solves the puzzle."""
    if request.text.startswith("Decide how to think"):
        return "Kind: arithmetic\nStyle: sot\nWhy: Two sums settle it."
    return "each = 3 / 6 = 0.5\nten = 10 * 0.5 = 5\nAnswer: 5"


def run_page(page, monkeypatch, script=plausible_reply, names=None, replace=None):
    """Returns the names that the page defined.

    `page` is relative to the checkout, `script` is a MockProvider's, and `names` are defined beforehand.
    `replace` maps text on the page, such as a server's address, to what the test has for it.
    """
    path, names = ROOT / page, {"__name__": "__main__", **(names or {})}
    text = path.read_text(encoding="utf-8")
    for written, real in (replace or {}).items():
        text = text.replace(written, real)
    blocks = list(_BLOCK.finditer(text))
    assert blocks, f"{page} has no Python block."
    with MockProvider(script) as provider, asyncio.Runner() as runner:
        _resolve_names_to(provider, monkeypatch)
        for block in blocks:
            # The padding makes a traceback's line numbers those of the page.
            source = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
            code = compile(source, str(path), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not block["skip"] and inspect.iscoroutine(result := eval(code, names)):
                runner.run(result)
    return names


def _resolve_names_to(provider, monkeypatch):
    def mock_model(*args, **kwargs):
        return provider.model()

    for variable, value in {**{keys[0]: KEY for keys in KEY_VARIABLES.values()}, **provider.env}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("METATHINKER_MODEL", "openai:mock")
    monkeypatch.setattr("langchain.chat_models.init_chat_model", mock_model)
    monkeypatch.setattr("langchain.agents.factory.init_chat_model", mock_model)
    monkeypatch.setattr("langgraph_metathinker.models.LocalChatModel", mock_model)
