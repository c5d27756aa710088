"""`metathinker tune` on a scripted server. These prove the bookkeeping, not any model's accuracy."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from tests.mock_provider import Fail, MockProvider
from tests.tuning.support import (
    BIG,
    LADDER,
    SMALL,
    STORED,
    adder,
    billed,
    command,
    model_of,
    read_rows,
    small_misses_every,
    sums,
    unanswered,
    write_rows,
)

SAMPLE = Path(__file__).parents[2] / "examples" / "requests.jsonl"
UNPRICED = ["--model", "openai:tiny", "--model", "openai:large"]


@pytest.fixture(autouse=True)
def real_cache(encoder, scratch, monkeypatch):
    """The encoder is too large to download for each test."""
    monkeypatch.delenv("XDG_CACHE_HOME")


def tune(rows, *arguments, script=adder):
    data = rows if isinstance(rows, Path) else write_rows("log.jsonl", rows)
    with MockProvider(script) as provider:
        return command("tune", data, "--out", "tuned", *arguments, provider=provider), provider.requests


def figures_of(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_log_with_no_answers_gives_a_router_that_can_be_pasted(monkeypatch):
    script = small_misses_every(4)
    result, requests = tune(unanswered(120), *LADDER, "--json", script=script)
    figures = figures_of(result)
    assert (figures["router"]["accuracy"], figures["best"]["accuracy"]) == (1, 1)
    assert figures["router"]["cost"] < 0.4 * figures["best"]["cost"]
    assert (figures["agreement_with"], figures["self_agreement"], figures["enough_rows"]) == (BIG, 1, True)
    assert figures["spent"]["cost"] == approx(billed(requests))
    assert sum(model_of(each) == SMALL for each in requests) == 120
    assert 130 < sum(model_of(each) == BIG for each in requests) < 180
    assert result.stderr.index("Estimate") < result.stderr.index("60 of 120 done")

    result, requests = tune(unanswered(120), *LADDER, "--max-loss", "30")
    assert requests == []
    for words in ("Deploy", f"agreement with {BIG}", "per 1,000 requests", "noise"):
        assert words in result.stdout
        assert words in Path("tuned/report.html").read_text()
    assert "accuracy" not in result.stdout

    tune(unanswered(120), *LADDER)
    with MockProvider(script) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        exec(figures["code"], pasted := {})
        turns = [pasted["graph"].invoke(row)["reasoning"] for row in unanswered(4)]
    assert [(each["answer"], each["candidate"]) for each in turns[2:]] == [("4", SMALL), ("5", BIG)]


def test_with_answers_each_candidate_is_asked_once_and_few_rows_are_called_too_few():
    result, requests = tune(sums(5), *LADDER)
    assert (result.exit_code, len(requests)) == (0, 10)
    assert "Too few rows to tell" in result.stdout
    assert "100.0% accuracy" in result.stdout


def test_styles_are_tried_beside_autos_choice():
    result, requests = tune(sums(2), *LADDER, "--style", "cod,sot", "--json")
    keys = list(read_rows("tuned/replies.jsonl")[0]["responses"])
    assert (keys, len(requests)) == (
        [f"{name}/{style}" for name in (SMALL, BIG) for style in ("sot", "cod")],
        8,
    )
    assert len(figures_of(result)["candidates"]) == 4


def test_the_code_has_the_users_prices_and_styles(monkeypatch):
    arguments = "--model", "openai:tiny", "--price", "1,2", "--styles", STORED / "styles-v1.toml"
    code = figures_of(tune(sums(2), *arguments, "--style", "units", "--json")[0])["code"]
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    exec(code, pasted := {})
    assert pasted["graph"].name == "metathinker"
    assert 'Candidate("openai:tiny", price=Price(input=1.0, output=2.0))' in code


def test_unpriced_models_are_compared_in_tokens_and_a_later_price_costs_no_call():
    assert figures_of(tune(sums(3), *UNPRICED, "--json")[0])["unit"] == "priced tokens"
    prices = "--price", "openai:tiny=1,1", "--price", "openai:large=9,9"
    result, requests = tune(sums(3), *UNPRICED, *prices, "--json")
    assert (figures_of(result)["unit"], requests) == ("dollars", [])


def test_the_sample_file_tunes_and_keeps_its_system_prompts():
    def script(request):
        return (
            "Verdict: yes" if "You grade" in request.text else f"Here is what {model_of(request)} has to say."
        )

    result, requests = tune(SAMPLE, *LADDER, "--limit", "12", "--json", script=script)
    verdicts = [each for each in requests if "You grade" in each.text]
    assert figures_of(result)["judge"]["cost"] == approx(billed(verdicts))
    assert verdicts
    assert any("help desk of an invoicing app" in each.messages[0] for each in requests)
    assert any(
        "and if I pay" in each.last and "Starter is $12" in each.text
        for each in requests
        if each not in verdicts
    )


def test_the_total_cost_stops_the_run_and_what_was_collected_is_fitted():
    result, requests = tune(sums(40), *LADDER, "--max-total-cost", "0.004", "--json")
    assert 0 < figures_of(result)["router"]["n"] < 40
    assert billed(requests) <= 0.004
    assert "Raise --max-total-cost" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "openai:tiny", "--model", BIG], "none is known for openai:tiny"),
        ([*LADDER, "--max-cost", "1", "--max-loss", "1"], "one target"),
        ([*LADDER, "--max-total-cost", "nan"], "above 0"),
        ([*LADDER, "--style", "cott"], "Unknown style 'cott'"),
        ([*LADDER, "--encoder", "."], "Error"),
        ([*LADDER, "--out", "log.jsonl"], "is a file"),
        ([*LADDER, "--model", BIG], "2 candidates are named"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(arguments, cause):
    result, requests = tune(sums(2), *arguments)
    assert (result.exit_code, requests) == (2, [])
    assert cause in result.stderr


def test_a_mistyped_second_model_costs_the_first_nothing_twice():
    def script(request):
        return Fail(404) if model_of(request) == "openai:larg" else adder(request)

    result, _ = tune(sums(3), "--model", "openai:tiny", "--model", "openai:larg", "--json", script=script)
    assert (result.exit_code, result.stdout) == (2, "")
    assert set(map(model_of, tune(sums(3), *UNPRICED)[1])) == {"openai:large"}


def test_in_a_terminal_it_asks_before_it_spends():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    with MockProvider(adder) as provider:
        arguments = [sys.executable, "-m", "langgraph_metathinker", "tune", write_rows("log.jsonl", sums(2))]
        process = subprocess.run(
            [*arguments, *LADDER], stdin=terminal, stderr=terminal, env=os.environ | provider.env, timeout=300
        )
    shown = os.read(keyboard, 10_000).decode()
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, provider.requests) == (1, [])
    assert "Go on?" in shown
