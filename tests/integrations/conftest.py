import os

import pytest

from tests.integrations.support import sketch_or_select
from tests.mock_provider import MockProvider


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """A developer's own settings must not send a test's traces anywhere."""
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "METATHINKER_")):
            monkeypatch.delenv(name)


@pytest.fixture
def provider():
    with MockProvider(sketch_or_select) as provider:
        yield provider
