import pytest


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Default files go to a scratch folder, and no test can reach a data set's home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METATHINKER_DATA_URL", "file:///unset")
