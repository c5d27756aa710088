import asyncio

import pytest

from tests.real_model import small_model  # noqa: F401


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    """Runs a graph on a question and gives `reasoning`, once blocking and once on an event loop."""

    def run(graph, question, config=None, **options):
        given = {"question": question, "options": options}
        if request.param == "invoke":
            return graph.invoke(given, config)["reasoning"]
        return asyncio.run(graph.ainvoke(given, config))["reasoning"]

    return run
