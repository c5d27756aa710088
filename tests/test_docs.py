"""The manual runs as it is printed. Pages that need a server or a special script have tests of their own."""

import re
from uuid import uuid4

import pytest

from tests.docs_runner import ROOT, run_page
from tests.integrations.test_examples import hand_over_once
from tests.production.long_search import POSTGRES
from tests.production.test_postgres import pytestmark as needs_postgres

PAGES = [*ROOT.glob("*.md"), ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readme(monkeypatch):
    printed = run_page("README.md", monkeypatch)["shell"]
    assert "booking: deploy" in printed and "on 175 requests and saved" in printed


@pytest.mark.parametrize("page", ["styles", "checkers", "reference"])
def test_a_page_of_questions(page, monkeypatch):
    assert run_page(f"docs/{page}.md", monkeypatch)["result"]["reasoning"]["answer"] == "5"


def test_the_page_for_apps(monkeypatch):
    attempts = run_page("docs/apps.md", monkeypatch)["checked"].response_metadata["reasoning"]["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["refuted"] * 2


@needs_postgres
def test_threads_on_several_machines(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", POSTGRES)
    names = run_page("docs/integrations.md", monkeypatch, hand_over_once, replace={"order-17": str(uuid4())})
    assert names["result"]["reasoning"]["status"] == "verified"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
