import pytest

from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.style_router import fit_style_router
from tests.selection.replies import collected, sums


@pytest.fixture(scope="session")
def fitted(encoder, tmp_path_factory):
    """Fits a router on rows, and gives its path."""

    def fitted(rows, **settings):
        folder = tmp_path_factory.mktemp("router")
        cases = make_cases(collected(folder, rows), lambda problem: encoder.embed(problem.text))
        write_router(fit_style_router(cases, DEFAULT_ENCODER, **settings), folder / "router.json")
        return folder / "router.json"

    return fitted


@pytest.fixture(scope="session")
def router(fitted):
    """For arithmetic only. `sot` is the best buy, `cot` the most accurate, and `cod` the cheapest."""
    return fitted(sums(200, {"cot": 0.9, "cod": 0.3, "sot": 0.88, "tot_prompt": 0.7}))
