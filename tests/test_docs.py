import re

import pytest

from tests.docs_runner import ROOT, run_page

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readme_example(monkeypatch):
    assert run_page("README.md", monkeypatch)["result"]["reasoning"]["status"] == "verified"


@pytest.mark.parametrize("page", ["styles", "checkers", "reference"])
def test_the_examples_of_a_page(page, monkeypatch):
    assert run_page(f"docs/{page}.md", monkeypatch)["result"]["reasoning"]["answer"] == "5"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
