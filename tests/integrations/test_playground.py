"""LangServe's playground, used in a browser as a new user would."""

import shutil

import pytest

from langgraph_metathinker import Budget, create_metathinker
from langgraph_metathinker.integrations.server.app import create_app
from tests.integrations.support import EGGS, SKETCH, serving
from tests.mock_provider import KEY, Fail, MockProvider, Say

playwright = pytest.importorskip("playwright.sync_api")

SERVER_KEY = "sesame"
OFFLINE_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def site():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with MockProvider(SKETCH) as provider, pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATHINKER_API_KEY", SERVER_KEY)
        graph = create_metathinker(provider.model(max_retries=0), effort="high", budget=Budget(max_calls=2))
        with serving(create_app(graph, "127.0.0.1")) as url, playwright.sync_playwright() as driver:
            yield provider, url, driver.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def provider(site):
    site[0].script = SKETCH
    site[0].requests.clear()
    return site[0]


@pytest.fixture
def page(site, provider):
    _, url, browser = site
    page = browser.new_page(http_credentials={"username": "me", "password": SERVER_KEY})
    page.set_default_timeout(120_000)
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.goto(url)
    yield page
    page.close()


def ask(page, question=None, row=None):
    """Fill in the form, press Start, and give the output once the run is over."""
    if row is not None:
        page.get_by_role("button").first.click()  # adds a message
        page.locator("textarea").nth(1).fill(row)
        page.wait_for_timeout(1000)  # the form passes a change on only after a pause
    if question is not None:
        page.locator("textarea").first.fill(question)
        page.wait_for_timeout(1000)
    with page.expect_response("**/stream_log"):
        page.get_by_role("button", name="Start").click()
    output = page.locator("h2:text-is('Output') + div")
    output.wait_for()
    page.get_by_role("button", name="Start").wait_for()
    return output.inner_text()


def test_a_message_is_answered(page):
    output = ask(page, row=EGGS)
    assert output.startswith(f"{SKETCH}\n\nStatus: agreed") and "Each request stands alone" in output
    assert not any(word in output for word in ("disagreed", "stopped", "estimates"))


@pytest.mark.parametrize(("question", "cause"), [(None, "There is no question"), (" ", "question is empty")])
def test_an_empty_question_shows_why(page, provider, question, cause):
    assert cause in ask(page, question) and not provider.requests


@pytest.mark.parametrize(("status", "cause"), [(401, "refused this server's key"), (500, "provider failed")])
def test_a_providers_fault_shows_its_cause(page, provider, status, cause):
    provider.script = Fail(status, f"Trouble with {KEY}")
    output = ask(page, EGGS)
    assert cause in output and "Trouble" not in output


def test_a_question_is_answered_with_a_users_row_as_its_history(page, provider):
    assert ask(page, EGGS, row="My name is Zoe.").startswith(SKETCH)
    assert provider.requests[0].messages[-3] == "My name is Zoe." and EGGS in provider.requests[0].last


def test_the_summary_shows_disagreement_a_limit_and_estimates(page, provider):
    provider.script = [Say(SKETCH, usage=False), "Answer: 16"]
    output = ask(page, EGGS)
    assert "disagreed: 15 (" in output and ", 16 (" in output
    assert "max_calls limit" in output and "counts are estimates" in output


def test_the_summary_shows_a_fault_after_an_answer(page, provider):
    provider.script = [SKETCH, Fail(500, "Out of order.")]
    output = ask(page, EGGS)
    assert output.startswith(SKETCH) and "A fault stopped the run" in output and "Out of order." not in output
