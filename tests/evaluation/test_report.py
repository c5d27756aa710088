import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.evaluation.support import STORED, command, write_rows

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


def test_text_stays_text():
    markup = '<b id="x">$\\frac{$ {{ 1 + 1 }}'

    def mark_up(result):
        result.update(question=markup, id=result["id"] + markup, dataset=markup, policy="_" + markup)
        result["reasoning"]["attempts"][0]["text"] = f"{markup}\ud83d"

    page, _ = report(changed("marked.jsonl", mark_up))
    assert '<b id="x">' not in page
    assert "&lt;b id=&#34;x&#34;&gt;$\\frac{$ {{ 1 + 1 }}" in page
    assert plots(page)[0].count("$\\frac{$") == 2  # the title and the legend


def test_confidences_get_a_reliability_plot():
    page, rows = report(changed("rated.jsonl", lambda result: result["reasoning"].update(confidence=0.9)))
    assert [row["calibration_error"] for row in rows] == pytest.approx([0.9 - 2 / 3, 0.1])
    assert "0.233" in page
    assert "Confidence %" in plots(page)[1]


@pytest.mark.parametrize(
    ("change", "settings", "expected"),
    [
        ({}, {}, [("sample", "cot", 3)]),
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
    assert "frontier" not in plots(page)[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([STORED / "collect-v1.jsonl"], "not a run file"),
        (["copy.jsonl", "--out", "copy.jsonl"], "would overwrite"),
        (["broken.jsonl"], "line 2: gold: Field required"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    changed("copy.jsonl"), changed("broken.jsonl", lambda result: result.pop("gold"))
    result = command("report", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_filter_leaves_the_failures(tmp_path):
    page, _ = report(RUN)
    choose = """<script>const filter = document.getElementById("filter");
    filter.value = ".failed-0"; filter.dispatchEvent(new Event("change"));</script>"""
    Path("report.html").write_text(page + choose, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    browser = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.check_output(
        [*browser, (tmp_path / "report.html").as_uri()], encoding="utf-8", timeout=300
    )
    assert re.findall(r'<details class="question[^"]*">\s*<summary>(.*)', dom) == ["Make 24 from 4 5 6 10."]
    assert "1 shown" in dom
