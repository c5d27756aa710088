import pytest

from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from tests.selection.replies import collected, sums


@pytest.fixture
def without_embedding(monkeypatch):
    """Trying one doubles the time of a fit."""
    monkeypatch.setattr("langgraph_metathinker.tuning.fitting.choice._MIN_TO_EMBED", 10**6)


@pytest.fixture(scope="session")
def fitted(encoder, tmp_path_factory):
    """Fits a router of styles on rows, and gives its path."""

    def fitted(rows, method="utility", **target):
        folder = tmp_path_factory.mktemp("router")
        router = fit(collected(folder, rows), Target(**target), by_effort=method).router
        write_router(router, folder / "router.json")
        return folder / "router.json"

    return fitted


@pytest.fixture(scope="session")
def router(fitted):
    """For arithmetic only. `sot` is the best buy, `cot` the most accurate, and `cod` the cheapest."""
    return fitted(sums(200, {"cot": 0.9, "cod": 0.3, "sot": 0.88, "tot_prompt": 0.7}))
