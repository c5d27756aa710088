import asyncio
import subprocess
import sys

import pytest

from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER, load_encoder
from tests.real_model import small_model  # noqa: F401


@pytest.fixture(scope="session")
def encoder():
    """The real encoder, with its files on disk."""
    # In a process of its own, because tests may connect only to loopback.
    download = f"from {load_encoder.__module__} import load_encoder; load_encoder({DEFAULT_ENCODER!r})"
    subprocess.run([sys.executable, "-c", download], check=True)
    return load_encoder(DEFAULT_ENCODER)


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    """Runs a graph on a question and gives `reasoning`, once blocking and once on an event loop."""

    def run(graph, question, config=None, **options):
        given = {"question": question, "options": options}
        if request.param == "invoke":
            return graph.invoke(given, config)["reasoning"]
        return asyncio.run(graph.ainvoke(given, config))["reasoning"]

    return run
