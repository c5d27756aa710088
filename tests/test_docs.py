import re

import pytest

from tests.docs_runner import ROOT, run_page

PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readme_example(monkeypatch):
    assert run_page("README.md", monkeypatch)["result"]["reasoning"]["status"] == "verified"


@pytest.mark.parametrize("page", ["styles", "checkers", "reference", "choosing"])
def test_the_examples_of_a_page(page, monkeypatch):
    assert run_page(f"docs/{page}.md", monkeypatch)["result"]["reasoning"]["answer"] == "5"


def test_the_middleware_example(monkeypatch):
    result = run_page("docs/middleware.md", monkeypatch)["result"]
    assert result["reasoning_style"]["candidate"] == "openai:gpt-5.4-nano"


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
