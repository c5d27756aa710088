"""`metathinker tune` on a scripted server. These prove the bookkeeping, not any model's accuracy."""

import json
import random
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from pytest import approx

from langgraph_metathinker import ChatMetaThinker, Router, create_metathinker
from langgraph_metathinker.config import read_config
from tests.features.apps import passage
from tests.mock_provider import Fail, MockProvider, Say
from tests.tuning import mock_app
from tests.tuning.support import (
    BIG,
    LADDER,
    SMALL,
    STORED,
    adder,
    apples_in,
    billed,
    command,
    model_of,
    read_rows,
    rows_of,
    sums,
    unanswered,
    use,
    write_rows,
)

SAMPLE = Path(__file__).parents[2] / "examples" / "requests.jsonl"
CONFIG = Path("tuned/metathinker.toml")
UNPRICED = ["--model", "openai:tiny", "--model", "openai:large"]
MIDDLE = "openai:gpt-4.1-mini"


def tune(rows, *arguments, script=mock_app.script):
    data = rows if isinstance(rows, Path) else write_rows("log.jsonl", rows)
    with MockProvider(script) as provider:
        return command("tune", data, *arguments, env=provider.env), provider.requests


def figures_of(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def feature_of(result):
    (feature,) = figures_of(result)["features"]
    return feature


def labels(count, **keywords):
    return mock_app.log(["labels"], count, **keywords)


def unsure_of_every_fourth(request):
    is_wrong = model_of(request) != BIG and apples_in(request) % 4 == 0
    confidence = f"\nConfidence: {40 if is_wrong else 99}" * ("Confidence" in request.text)
    return Say(f"{'Answer: 0' if is_wrong else adder(request)}{confidence}", hidden_tokens=200)


def test_questions_with_no_answers_give_a_router_that_released_programs_load(monkeypatch):
    arguments = unanswered(60), *LADDER, "--max-loss", 6
    result, requests = tune(*arguments, "--json", script=unsure_of_every_fourth)
    figures = figures_of(result)
    assert 0.95 < figures["router"]["accuracy"] <= figures["best"]["accuracy"] == 1
    assert figures["router"]["cost"] < 0.4 * figures["best"]["cost"]
    assert (figures["agreement_with"], figures["self_agreement"], figures["enough_rows"]) == (BIG, 1, False)
    assert figures["spent"]["cost"] == approx(billed(requests))
    assert figures["difference"]["noise"] and figures["mix"]["accuracy"] < 0.9
    assert result.stderr.index("Estimate") < result.stderr.index("Replies go to")

    result, requests = tune(*arguments)
    assert requests == []
    for words in ("% less", BIG, "per 1,000 requests"):
        assert words in result.stdout
        assert words in Path(figures["report_file"]).read_text()

    with MockProvider(unsure_of_every_fourth) as provider:
        use(provider, monkeypatch)
        graph = create_metathinker([SMALL, BIG], selector=Router(figures["router_file"]))
        turns = [graph.invoke(row)["reasoning"] for row in unanswered(4)]
        exec(figures["code"].replace(', log="requests.db"', ""), pasted := {})
        assert pasted["model"].invoke(unanswered(4)[3]["question"]).text == "Answer: 5"
    assert [(each["answer"], each["candidate"]) for each in turns[2:]] == [("4", SMALL), ("5", BIG)]


def test_of_several_features_the_one_router_uses_only_what_suits_them_all(monkeypatch):
    figures_of(tune(mock_app.log(["labels", "extraction"], 20), *LADDER, "--max-loss", 15, "--json")[0])
    with MockProvider(mock_app.script) as provider:
        use(provider, monkeypatch)
        graph = create_metathinker([SMALL, BIG], selector=Router("tuned/router.json"))
        assert (
            graph.invoke({"messages": mock_app.body("labels", 1)["messages"]})["reasoning"]["candidate"]
            == BIG
        )


def test_bare_questions_are_tried_as_written_and_in_styles():
    result, requests = tune(sums(2), *LADDER, "--style", "cod", "--json", script=adder)
    arms = [name + style for name in (SMALL, BIG) for style in ("", "/auto", "/cod")]
    assert list(read_rows("tuned/replies.jsonl")[0]["responses"]) == arms
    assert [each["policy"] for each in figures_of(result)["candidates"]] == arms
    assert (len(requests), sum(len(each.messages) == 1 for each in requests)) == (12, 4)
    assert (feature_of(result)["verdict"], read_config(CONFIG).features["questions"].rollout) == ("trial", 0)


def test_a_style_of_the_users_is_deployed_as_it_was_measured(monkeypatch, tmp_path):
    def script(request):
        return adder(request) if "unit" in request.text.lower() else Say(adder(request), hidden_tokens=2000)

    arguments = "--model", "openai:tiny", "--price", "1,2", "--styles", STORED / "styles-v1.toml"
    result, requests = tune(
        sums(20), *arguments, "--style", "units", "--max-loss", 20, "--json", script=script
    )
    assert feature_of(result)["verdict"] == "deploy"
    monkeypatch.chdir("/")
    with MockProvider(script) as provider:
        use(provider, monkeypatch)
        ChatMetaThinker(config_file=tmp_path / CONFIG).invoke(sums(1)[0]["question"])
    assert provider.requests[0].messages in [each.messages for each in requests if each.output_tokens < 100]


def test_more_rows_or_another_model_pay_only_for_what_is_new():
    _, first = tune(labels(8), *LADDER)
    _, second = tune(labels(11), *LADDER)
    assert sorted(mock_app.about(each)[1] for each in second if model_of(each) == SMALL) == [8, 9, 10]
    assert not {json.dumps(each.body) for each in first} & {json.dumps(each.body) for each in second}
    assert list(map(model_of, tune(labels(11), "--model", MIDDLE, *LADDER)[1])) == [MIDDLE] * 11


def test_a_changed_price_is_recomputed_with_no_call():
    assert figures_of(tune(labels(3), *UNPRICED, "--json")[0])["unit"] == "priced tokens"
    costs = []
    for rate in (1, 3):
        prices = "--price", f"openai:tiny={rate},{rate}", "--price", "openai:large=9,9"
        result, requests = tune(labels(3), *UNPRICED, *prices, "--json")
        assert (figures_of(result)["unit"], requests) == ("dollars", [])
        costs.append(feature_of(result)["cost"] / feature_of(result)["baseline_cost"])
    assert costs == approx([1 / 9, 3 / 9])
    assert read_config(CONFIG).candidates[0].price.input == 3


def test_a_changed_checker_and_a_torn_line_cost_only_the_lost_reply():
    Path("label_checks.py").write_text(
        "from langgraph_metathinker import Verdict\n"
        "passes = lambda problem, answer: Verdict(True, '')\n"
        "no_bugs = lambda problem, answer: Verdict(answer != 'bug', '')\n"
    )
    arguments = labels(6), *LADDER, "--json", "--checker"
    assert feature_of(tune(*arguments, "label_checks:passes")[0])["baseline_accuracy"] == 1
    replies = Path("tuned/replies.jsonl")
    replies.write_bytes(replies.read_bytes()[:-50])
    result, requests = tune(*arguments, "label_checks:no_bugs")
    assert feature_of(result)["baseline_accuracy"] == approx(2 / 3)
    assert list(map(model_of, requests)) == [SMALL]


def test_nothing_is_spent_on_requests_that_no_config_could_recognise():
    rng, rows = random.Random(0), labels(8)
    for row in labels(30):
        row["request"]["messages"][0]["content"] = passage(rng)
        rows.append(row)
    result, requests = tune(rows, *LADDER, "--max-loss", 50, "--json")
    verdicts = {each["name"] == "other": each["verdict"] for each in figures_of(result)["features"]}
    assert (verdicts, len(requests)) == ({True: "keep", False: "deploy"}, 8)
    assert "30 requests in `other`" in figures_of(result)["warnings"][0]


def test_a_stored_config_still_recognises_its_features(monkeypatch):
    with MockProvider(mock_app.script) as provider:
        use(provider, monkeypatch)
        model = ChatMetaThinker(config_file=STORED / "metathinker-v1.toml")
        records = [
            model.invoke(body.pop("messages"), **body).response_metadata["reasoning"]
            for body in (mock_app.body(name, 1000) for name in ("labels", "extraction", "support"))
        ]
    assert [(each["feature"], each["candidate"]) for each in records] == [
        ("labels", SMALL),
        ("extraction", BIG),
        ("support", BIG),
    ]


def test_the_help_loads_no_model_library_and_has_the_usual_flags_first():
    command = [sys.executable, "-X", "importtime", "-m", "langgraph_metathinker", "tune", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not any(f" {name}\n" in shown.stderr for name in ("langchain_core", "numpy", "sqlalchemy"))
    assert shown.stdout.index("--max-loss") < shown.stdout.index("--max-tokens")


def test_candidates_are_priced_with_the_cache_that_the_log_shows():
    cold, warm = (feature_of(tune(labels(6, cached=share), *LADDER, "--json")[0]) for share in (0, 0.8))
    for key in ("cost", "baseline_cost"):  # a cached token costs a quarter on both models
        assert warm[key] / cold[key] == approx(0.42, abs=0.02)


def test_a_log_with_no_token_counts_is_priced_by_the_baselines_second_replies():
    rows = [row for row in mock_app.log(["facts"], 12) if row["response"]["usage"]["completion_tokens"] < 200]
    counted = feature_of(tune(rows, *LADDER, "--json")[0])["baseline_cost"]
    for row in rows:
        del row["response"]["usage"]
    assert feature_of(tune(rows, *LADDER, "--json")[0])["baseline_cost"] == approx(counted, rel=0.05)


def test_the_baseline_may_be_named_and_a_log_of_another_model_is_no_reference():
    result, requests = tune(labels(6), "--model", SMALL, "--baseline", MIDDLE, "--json")
    assert sum(model_of(each) == MIDDLE for each in requests) > 6
    assert read_config(CONFIG).baseline == figures_of(result)["agreement_with"] == MIDDLE
    assert any("answered by" in each and "gpt-4.1," in each for each in figures_of(result)["warnings"])


def test_the_baseline_may_be_named_without_its_provider():
    result, _ = tune(labels(3), *LADDER, "--baseline", BIG.partition(":")[2], "--json")
    assert figures_of(result)["agreement_with"] == BIG


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ({"value": 3, "unit": "kg"}, Say('{"unit": "kg", "value": 3}'), Say('{"value": 3, "unit": "g"}')),
        ("track", Say("", tool_call=("track", {"id": 1})), Say("", tool_call=("cancel", {"id": 1}))),
        (
            {"name": "track", "arguments": {"id": 1}},
            Say("", tool_call=("track", {"id": 1})),
            Say("", tool_call=("track", {"id": 2})),
        ),
    ],
)
def test_a_gold_answer_may_be_json_a_tool_or_a_call(answer, right, wrong):
    tools = [{"type": "function", "function": {"name": name}} for name in ("track", "cancel")]
    row = {"messages": [{"role": "user", "content": "Order 1?"}], "tools": tools, "answer": answer}
    result, _ = tune([row], *LADDER, "--json", script=lambda each: right if model_of(each) == BIG else wrong)
    assert {each["policy"]: each["accuracy"] for each in figures_of(result)["candidates"]} == {
        SMALL: 0,
        BIG: 1,
    }


def test_a_tool_loop_is_at_best_a_trial():
    result, _ = tune(mock_app.log(["support"], 20), *LADDER, "--max-loss", 90, "--json")
    assert (feature_of(result)["verdict"], feature_of(result)["candidates"]) == ("trial", [SMALL])


def test_a_candidate_that_is_clearly_out_stops_early_unless_rounds_are_off():
    def script(request):
        return Say("{}") if model_of(request) == SMALL else mock_app.script(request)

    rows = mock_app.log(["extraction"], 40)
    result, first = tune(rows, *LADDER, "--json", script=script)
    assert [(each["candidate"], each["reason"]) for each in feature_of(result)["dropped"]] == [
        (SMALL, "too poor")
    ]
    assert sum(model_of(each) == SMALL for each in first) < 20
    _, rest = tune(rows, *LADDER, "--no-rounds", script=script)
    assert sum(model_of(each) == SMALL for each in first + rest) == 40


def test_a_judge_with_no_verdict_leaves_rows_to_retry_and_nothing_is_deployed():
    def script(verdict):
        return lambda request: (
            verdict if "You grade" in request.text else f"This is what {model_of(request)} says."
        )

    arguments = SAMPLE, *LADDER, "--limit", 2, "--max-loss", 90
    result, _ = tune(*arguments, script=script("Hmm."))
    assert (result.exit_code, "Deploy" in result.stdout) == (2, False)
    assert "no verdict" in result.stdout and "no verdict" in Path("tuned/report.html").read_text()
    result, requests = tune(*arguments, "--json", script=script('{"reason": "Alike.", "verdict": "yes"}'))
    verdicts = [each for each in requests if "You grade" in each.text]
    assert figures_of(result)["judge"]["cost"] == approx(billed(verdicts))
    assert {each["accuracy"] for each in figures_of(result)["features"]} == {1}


def test_the_total_cost_stops_the_run_and_nothing_is_deployed():
    result, requests = tune(labels(40), *LADDER, "--max-loss", 50, "--max-total-cost", 0.0003, "--json")
    assert 0 < feature_of(result)["n"] < 40
    assert feature_of(result)["verdict"] == "trial"
    assert billed(requests) <= 0.0003
    assert "Raise --max-total-cost" in result.stderr


def test_a_model_that_is_down_does_not_hold_up_the_others():
    def script(request):
        return Fail(404) if model_of(request) == MIDDLE else mock_app.script(request)

    result, requests = tune(labels(30), "--model", MIDDLE, *LADDER, "--max-loss", 10, "--json", script=script)
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["features"][0]["verdict"]) == (2, "deploy")
    assert any(each.startswith(f"{MIDDLE} gave no reply") for each in figures["warnings"])
    assert sum(model_of(each) == MIDDLE for each in requests) < 10


def test_a_config_names_the_models_and_an_edited_one_is_kept(monkeypatch):
    rows = labels(30, named=True)
    with MockProvider(mock_app.script) as provider:
        tables = (f'[[candidates]]\nmodel = "{name}"\nbase_url = "{provider.url}"\n' for name in (BIG, SMALL))
        Path("models.toml").write_text(f'version = 1\nbaseline = "{BIG}"\n{"".join(tables)}')
        arguments = "tune", write_rows("log.jsonl", rows), "--config", "models.toml", "--max-loss", 10
        assert command(*arguments).exit_code == 0
        written = CONFIG.read_text()
        assert [each["model"] for each in tomllib.loads(written)["candidates"]] == [SMALL, BIG]
        CONFIG.write_text(edited := written.replace("rollout = 1.0", "rollout = 0.25"))
        measured = rows_of(command("eval", "log.jsonl", "--config", CONFIG, "--limit", 3, "--json"))
        assert command(*arguments).exit_code == 0
    assert (measured["tuned"]["candidates"], measured["tuned"]["accuracy"]) == ({SMALL: 3}, 1)
    assert (CONFIG.read_text(), Path(f"{CONFIG}.previous").read_text()) == (written, edited)


def test_a_features_name_is_only_text():
    name = '../x"]\n[y'
    rows = [row | {"feature": name} for row in labels(3)]
    assert figures_of(tune(rows, *LADDER, "--json")[0])
    assert list(read_config(CONFIG).features) == [name]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "openai:tiny", "--model", BIG], "none is known for openai:tiny"),
        ([*LADDER, "--max-cost", "1", "--max-loss", "1"], "one target"),
        ([*LADDER, "--max-total-cost", "nan"], "above 0"),
        ([*LADDER, "--style", "cott"], "Unknown style 'cott'"),
        ([*LADDER, "--encoder", "."], "Error"),
        ([*LADDER, "--out", "log.jsonl"], "is a file"),
        (["--config", "absent.toml"], "cannot be read"),
        ([], f"--model {BIG}"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(arguments, cause):
    result, requests = tune(labels(2), *arguments)
    assert (result.exit_code, requests) == (2, [])
    assert cause in result.stderr


@pytest.fixture
def claude(monkeypatch):
    """A second provider whose key is set."""
    with MockProvider(Fail(401)) as provider:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-mock")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.origin)
        yield provider


@pytest.fixture
def answers(monkeypatch):
    """What a person at a terminal says: no, to any question that has one of these words."""
    refused = []
    monkeypatch.setattr("langgraph_metathinker.cli.tune._is_interactive", lambda: True)
    monkeypatch.setattr(
        "rich.prompt.Confirm.ask", lambda text, **_: not any(each in text for each in refused)
    )
    return refused


def test_with_yes_and_no_model_the_log_goes_only_to_its_own_provider(claude):
    result, requests = tune(labels(2), "--yes", "--json", script=lambda request: "billing")
    assert figures_of(result)["agreement_with"] == BIG
    assert len({model_of(each) for each in requests}) > 1
    assert (claude.requests, "--model anthropic:" in result.stderr) == ([], True)


@pytest.mark.parametrize("refused", [["anthropic"], []])
def test_in_a_terminal_each_provider_is_confirmed(claude, answers, refused):
    answers += refused
    _, requests = tune(labels(2), script=lambda request: "billing")
    assert (bool(requests), bool(claude.requests)) == (True, not refused)


def test_in_a_terminal_it_asks_before_it_spends(answers):
    answers.append("Go on?")
    result, requests = tune(labels(2), *LADDER)
    assert (result.exit_code, requests) == (1, [])
