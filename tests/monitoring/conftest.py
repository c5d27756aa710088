import gc
import os
from uuid import uuid4

import psycopg
import pytest

from langgraph_metathinker import flush
from tests.monitoring.app import write_config

POSTGRES = os.getenv("METATHINKER_TEST_POSTGRES")


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "requests.db")


@pytest.fixture
def postgres():
    """The URL of a new, empty database."""
    if not POSTGRES:
        pytest.skip("METATHINKER_TEST_POSTGRES is not set; .ci/postgres starts a server and prints it")
    name = f"log_{uuid4().hex}"
    with psycopg.connect(POSTGRES, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{POSTGRES.rpartition('/')[0]}/{name}"
        flush()
        gc.collect()  # ends the threads of this test's models
        admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def log(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "metathinker.toml")
