from uuid import uuid4

from tests.docs_runner import run_page
from tests.production.long_search import POSTGRES
from tests.production.test_postgres import pytestmark as needs_postgres


@needs_postgres
def test_the_deployment_page(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", POSTGRES)
    names = run_page("docs/deployment.md", monkeypatch, replace={"order-17": str(uuid4())})
    assert names["result"]["reasoning"]["status"] == "verified"
