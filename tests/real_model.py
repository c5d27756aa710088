"""The smallest real chat model, for tests that a fake cannot stand in for."""

import subprocess
import sys

import pytest

HUB_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small_model():
    """The name of a local model whose files are on disk."""
    # In a process of its own, because tests may connect only to loopback.
    download = (
        f"from langgraph_metathinker.models.local.weights import model_folder; model_folder({HUB_ID!r})"
    )
    subprocess.run([sys.executable, "-c", download], check=True)
    return f"local:{HUB_ID}"
