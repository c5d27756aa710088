import base64
import copy
import html
import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.text import Text

from langgraph_metathinker.tuning.conclusion import Conclusion
from langgraph_metathinker.tuning.report.plots import MOST_POINTS, Point, cost_plot
from langgraph_metathinker.tuning.report.tuning_page import write_tuning_page
from tests.docs_runner import run_page
from tests.tuning.simulated import BIG, always, assessed, misses, rows_of
from tests.tuning.support import STORED, command, write_rows

RUN = STORED / "run-v1.jsonl"


def changed(name, change=lambda result: None, **settings):
    stamp, *results = map(json.loads, RUN.read_text().splitlines())
    stamp["settings"] |= settings
    for result in results:
        change(result)
    return write_rows(name, [stamp, *results])


def report(*arguments):
    result = command("report", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return Path("report.html").read_text(encoding="utf-8"), json.loads(result.stdout)


def run_file(name, policies, n=200, change=lambda result: None, **settings):
    """A run from {policy: (which questions it gets right, dollars a question)}."""
    stamp, model, *_ = map(json.loads, RUN.read_text().splitlines())
    stamp["settings"] |= {"policies": dict.fromkeys(policies, "low"), **settings}
    rows = [{**stamp, "planned": {"sample": n}}]
    for policy, (is_right, cost) in policies.items():
        for number in range(n):
            if (correct := is_right(number)) is not None:
                result = copy.deepcopy(model)
                result.update(policy=policy, id=f"q{number}", question=f"Riddle no{number}?", correct=correct)
                for part in (result["reasoning"], *result["reasoning"]["attempts"]):
                    part["usage"]["cost"] = cost
                change(result)
                rows.append(result)
    return write_rows(name, rows)


def text_of(page):
    body = re.sub(r"<(style|script)>.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def headline(page):
    return html.unescape(re.search("<h1>(.*)</h1>", page)[1])


def plots(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]


def test_the_page_stands_alone_and_shows_figures_attempts_and_trees():
    page, _ = report(RUN, "--plot", "images/plot.png")
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    for part in (
        "66.7 (20.8–93.9)",
        "Only scissors have blades.",
        "leaves out 5 and 10",
        '<li class="illegal"',
    ):
        assert part in page
    assert page.index("then 30 - 6 = 24 (found by code)\n<i>win") < page.index("9 + 9")
    assert len(plots(page)) == 1
    assert Path("images/plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_docs_run_as_printed(monkeypatch):
    assert "Wrote report.html" in run_page("docs/report.md", monkeypatch)["shell"]


def test_text_stays_text():
    markup = '<b id="x">$\\frac{$ {{ 1 + 1 }}'

    def mark_up(result):
        result.update(question=markup, id=result["id"] + markup, dataset=markup, policy="_" + markup)
        result["reasoning"]["attempts"][0]["text"] = f"{markup}\ud83d"

    page, _ = report(changed("marked.jsonl", mark_up))
    assert '<b id="x">' not in page
    assert "&lt;b id=&#34;x&#34;&gt;$\\frac{$ {{ 1 + 1 }}" in page
    assert plots(page)[0].count("$\\frac{$") == 2  # the title and the point's label


def test_confidences_get_a_reliability_plot():
    page, rows = report(changed("rated.jsonl", lambda result: result["reasoning"].update(confidence=0.9)))
    assert [row["calibration_error"] for row in rows] == pytest.approx([0.9 - 2 / 3, 0.1])
    assert "0.233" in page
    assert "Confidence %" in plots(page)[1]


@pytest.mark.parametrize(
    ("change", "settings", "expected"),
    [
        ({}, {}, [("sample", "cot", 3), ("sample", "cot (other)", 3)]),
        ({"dataset": "more"}, {}, [("all", "cot", 6), ("sample", "cot", 3), ("more", "cot", 3)]),
        ({}, {"max_output_tokens": 9}, [("sample", "cot", 3), ("sample", "cot (other)", 3)]),
        ({}, {"model": "x:y"}, [("sample, openai:mock", "cot", 3), ("sample, x:y", "cot", 3)]),
    ],
)
def test_files_are_joined_only_where_they_measured_alike(change, settings, expected):
    _, rows = report(RUN, changed("other.jsonl", lambda result: result.update(change), **settings))
    assert [(row["dataset"], row["policy"], row["n"]) for row in rows if "cot" in row["policy"]] == expected


def test_a_renamed_oracle_stays_off_the_frontier():
    def only_oracles(result):
        result.update(policy="oracle")

    page, rows = report(changed("a.jsonl", only_oracles), changed("b.jsonl", only_oracles, prompts="new"))
    assert "oracle (b)" in [row["policy"] for row in rows]
    assert "frontier" not in text_of(page)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["copy.jsonl", "--out", "copy.jsonl"], "would overwrite"),
        (["broken.jsonl"], "line 2: 'gold' is missing"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    changed("copy.jsonl"), changed("broken.jsonl", lambda result: result.pop("gold"))
    result = command("report", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


COT = (lambda n: n < 160, 0.004)
SOT = (lambda n: 4 <= n < 162, 0.001)
COD = (lambda n: n < 114, 0.0002)


@pytest.mark.parametrize(
    ("policies", "n", "expected"),
    [
        ({"cot": COT, "sot": SOT, "cod": COD}, 200, "sot is within noise of cot, at 25% of the cost."),
        (
            {"cot": COT, "cod": COD},
            200,
            "cot is the most accurate. Every cheaper policy is worse, beyond noise.",
        ),
        ({"cot": COT, "sot": SOT}, 10, "There are too few questions to tell cot from sot."),
        ({"cot": COT, "tot": (COD[0], 1)}, 200, "cot is the most accurate, and no other policy costs less."),
        (
            {"cot": COT, "oracle": (lambda n: True, 0.001)},
            200,
            "cot is right on 80.0% of 200 questions, at $4.00 per 1,000 requests.",
        ),
    ],
)
def test_the_page_opens_with_the_conclusion(policies, n, expected):
    assert headline(report(run_file("a.jsonl", policies, n))[0]) == expected


def test_a_loss_of_accuracy_is_marked_and_each_policy_is_explained():
    page, _ = report(run_file("a.jsonl", {"cot": COT, "sot": SOT, "cod": COD}))
    text = text_of(page)
    assert "Accuracy against cot Dollars per 1,000 requests" in text
    assert re.search(
        r"cod Chain of Draft.{0,90} −23.0 points, worse beyond noise .{40,70} \$0.20 5% of the", text
    )
    assert "−1.0 points, within noise −3.7 to +1.8, paired n = 200; wins 2 , loses 4" in text
    assert all(f">{name}</text>" in plots(page)[0] for name in ("cot", "sot", "cod"))


def test_unscored_questions_are_counted_and_differences_use_the_rest():
    policies = {
        "cot": (lambda n: n < 20 if n < 29 else None, 1),
        "sot": (lambda n: True if n < 5 else None, 1),
    }
    text = text_of(report(run_file("a.jsonl", policies | {"cod": (lambda n: None, 1)}, 30))[0])
    assert (
        "a.jsonl has unscored questions: cot lacks 1 of 30; sot lacks 25 of 30; cod lacks 30 of 30." in text
    )
    assert "paired n = 5" in text
    assert "cot is the most accurate" in text
    assert "unscored" not in text_of(report(RUN)[0])


def test_runs_of_different_models_are_compared_on_the_same_questions():
    big, small = (
        run_file("a.jsonl", {"cot": COT}, model="x:big"),
        run_file("b.jsonl", {"cot": SOT}, model="x:s"),
    )
    assert (
        headline(report(big, small, big)[0])
        == "cot (x:s) is within noise of cot (x:big), at 25% of the cost."
    )


def test_a_plot_of_many_policies_has_few_points():
    policies = {f"p{each}": (lambda n, each=each: n < each, 0.001 * (each % 5 + 1)) for each in range(14)}
    page, _ = report(run_file("a.jsonl", policies, 20))
    assert len(re.findall(r">p\d+</text>", plots(page)[0])) == MOST_POINTS
    assert "8 of 14" in plots(page)[0]


def test_labels_of_close_points_do_not_overlap():
    points = [Point(f"provider:a-long-model-name-{n}@high", 1 + n / 20, 0.8 + n / 900) for n in range(5)]
    figure = cost_plot([*points, Point("far", 0.2, 0.5)], x_label="Cost")
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(label) for label in figure.axes[0].texts]
    assert len(boxes) == 6
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def judged(result):
    usage = result["reasoning"]["usage"]
    result["gold"] = ""
    result["messages"] = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": result["question"]},
    ]
    result["reference"] = {
        "candidate": "x:big",
        "text": "A full reply.",
        "answer": None,
        "kind": "open",
        "usage": usage,
    }
    result["reasoning"]["attempts"][0]["candidate"] = "x:small"
    result["grade"] = {"by": "judge", "reason": "It leaves out <the> refund.", "usage": usage}


def test_a_run_with_no_answers_speaks_of_agreement_and_shows_the_judges_reason():
    page, _ = report(run_file("a.jsonl", {"sot": SOT, "cot": COT}, change=judged))
    text = text_of(page)
    assert "accura" not in (text + plots(page)[0]).lower()
    for part in (
        "Agreement with x:big",
        "system: Be kind. user: Riddle no0? There is no gold answer. "
        "The reference is the reply of x:big: A full",
        "The judge's verdict: worse than the reference. It leaves out <the> refund.",
        "x:small, cot, unchecked, $0.0010.",
        "A judge graded 200 of the replies for $0.20 in all",
    ):
        assert part in text


LONG = "openrouter:some-laboratory/a-very-long-model-name-with-no-spaces-2025-preview@high"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    flags = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags.split())


def opened(browser, **context):
    report(run_file("a.jsonl", {"cot": COT, LONG: SOT, "cod": COD}))
    page = browser.new_page(offline=True, **context)
    page.set_default_timeout(120_000)
    page.goto(Path("report.html").resolve().as_uri())
    return page


def test_a_reader_finds_the_questions_that_one_policy_lost(browser):
    page = opened(browser)

    def shown():
        return [
            text.split()[1] for text in page.locator(".question:not([hidden]) > summary").all_text_contents()
        ]

    page.get_by_role("link", name="loses 4", exact=True).click()
    assert shown() == ["no0?", "no1?", "no2?", "no3?"]
    page.get_by_label("Search").fill("NO2 riddle")
    assert (shown(), page.inner_text("#count")) == (["no2?"], "1 shown")
    page.get_by_label("Search").fill("")
    page.get_by_label("Wrong under").select_option(label="cot")
    page.get_by_label("Right under").select_option(label=LONG)
    assert shown() == ["no160?", "no161?"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_fits_a_phone_in_either_colour_scheme(browser, scheme):
    page = opened(browser, viewport={"width": 340, "height": 700}, color_scheme=scheme)
    page.locator(".question > summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert page.evaluate(
        "[...document.querySelectorAll('td')].every(td => td.getBoundingClientRect().right <= 340)"
    )
    paper, text, plot = page.evaluate(
        """[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.body).color,
        getComputedStyle(document.images[0]).filter]"""
    )
    paper, text = (int(re.search(r"\d+", colour)[0]) for colour in (paper, text))
    assert (text - paper if scheme == "dark" else paper - text) > 180
    assert ("invert" in plot) == (scheme == "dark")


def tuned(*features, **more):
    conclusion = Conclusion(features, BIG, Path("metathinker.toml"), **more)
    write_tuning_page(Path("tuned.html"), conclusion)
    return conclusion, Path("tuned.html").read_text(encoding="utf-8")


ARMS = {
    "x:poor": (misses(2), 0.0001),
    LONG: (misses(20), 0.001),
    "x:mid": (always, 0.004),
    BIG: (always, 0.01),
}


def test_the_page_of_tune_says_all_that_the_terminal_does():
    features = assessed(rows_of(100, ARMS), 6), assessed(rows_of(100, ARMS), 0, name="<b>extract")
    conclusion, page = tuned(*features, warnings=["The judge gave <no> verdicts."])
    text = text_of(page.replace("<code>", "").replace("</code>", ""))
    for line in conclusion.lines:
        line = re.sub(r"^Warning: |: (?=trial$)|\s+", " ", line.replace("`", ""))
        assert line.strip() in text
    assert "<b>extract" not in page
    assert "x:poor Dropped after 12 requests. It loses 50 points" in text
    assert re.search(rf"x:mid Dropped after \d+ requests. It costs 4.0 times as much as {LONG}", text)


def test_the_page_of_an_unfinished_run_never_says_deploy():
    _, page = tuned(assessed(rows_of(100, ARMS), 20, is_partial=True), unfinished=True)
    assert "not finished" in headline(page)
    assert "deploy" not in text_of(page).lower()


def test_a_task_opens_to_each_models_transcript_and_traceback():
    call = {"id": "1", "type": "function", "function": {"name": "run", "arguments": '{"cmd": "<ls>"}'}}
    steps = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "a.py"},
    ]
    rows = rows_of(3, ARMS, transcript=steps, error="Traceback: KeyError: <path>")
    _, page = tuned(assessed(rows), is_agent=True)
    whole = 'user: Fix it. assistant: run({"cmd": "<ls>"}) tool: a.py Traceback: KeyError: <path>'
    assert text_of(page).count(whole) == 3 * len(ARMS)


def test_a_reader_lists_the_requests_that_go_to_a_model_on_a_phone(browser):
    tuned(assessed(rows_of(60, ARMS), 6), assessed(rows_of(30, ARMS), 0, name="extract"))
    page = browser.new_page(offline=True, viewport={"width": 340, "height": 700})
    page.set_default_timeout(120_000)
    page.goto(Path("tuned.html").resolve().as_uri())
    page.get_by_role("link", name="30 requests").click()
    assert page.inner_text("#count") == "30 shown"
    assert "goes to x:mid" in page.locator(".question:not([hidden]) > summary").first.text_content()
    page.get_by_role("link", name="The requests that it lost").click()
    shown = page.locator(".question:not([hidden]) > summary")
    assert [each.split()[1] for each in shown.all_text_contents()] == ["no1?", "no21?", "no41?"]
    shown.first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
