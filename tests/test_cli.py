import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from langgraph_metathinker.cli import app
from langgraph_metathinker.cli.common import default_model
from tests.fakes import APPLES
from tests.mock_provider import Fail, MockProvider

STYLES = str(Path(__file__).with_name("stored") / "styles-v1.toml")
KEYS = [
    "METATHINKER_MODEL",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "ANTHROPIC_API_KEY",
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
]


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name, raising=False)


def command(*arguments, **settings):
    return CliRunner().invoke(app, arguments, **settings)


def ask(script, *arguments, **settings):
    with MockProvider(script) as provider:
        return command("ask", "--model", "openai:mock", *arguments, env=provider.env, **settings)


def test_ask_shows_the_kind_style_reason_answer_status_and_cost():
    result = ask("[bold]sum[/red] = 5\x1b[2J\nAnswer: 5", APPLES)
    assert result.exit_code == 0
    facts = " ".join(result.stdout.split())
    for part in (
        "[bold]sum[/red]",
        "Kind arithmetic Model openai:mock Style sot Why",
        "Answer 5 Status unchecked Cost 1 call",
    ):
        assert part in facts
    assert "\x1b[2J" not in result.stdout


def test_ask_reads_standard_input_and_prints_json_alone():
    result = ask("Answer: 5", "--json", "--style", "units", "--styles", STYLES, input=f"\ufeff{APPLES}\r\n")
    reasoning = json.loads(result.stdout)
    assert (reasoning["answer"], reasoning["style"], reasoning["usage"]["estimated"]) == ("5", "units", False)


def test_ask_shows_each_rung_of_a_ladder_and_why_it_climbed():
    ladder = ["--model", "openai:gpt-5.4@high", "--price", "openai:mock=1,4"]
    result = ask(["Answer: 4\nConfidence: 60", "Answer: 5"], APPLES, *ladder)
    facts = " ".join(result.stdout.split())
    assert result.exit_code == 0 and result.stdout.startswith("Answer: 5\n")
    for part in (
        "1. openai:mock, sot: unchecked, 60% confident",
        "2. openai:gpt-5.4@high, thinking high, sot: unchecked",
        "stated 60% confidence, below 95%",
    ):
        assert part in facts
    assert facts.count("$0.00") == 3


def test_terminal_escapes_in_an_error_are_text():
    result = command("ask", APPLES, "--styles", "\x1b]0;title\x07\x1b[2J.toml", "--style", "\x1b[2J")
    assert result.exit_code == 2 and "[2J" in result.stderr and "\x1b" not in result.stderr


def test_ask_draws_a_search_tree():
    result = ask(["10 - 4\n9 + 9", "5 * 6"], "Make 24 from 4 5 6 10")
    assert "├── 10 - 4 = 6" in result.stdout
    assert "[win]" in result.stdout
    assert "dropped: 1 illegal" in result.stdout


@pytest.mark.parametrize(("question", "status"), [(APPLES, 1), ("Make 24 from 1 1 1 1", 0)])
def test_no_answer_exits_with_1_and_a_proof_with_0(question, status):
    assert ask("", question).exit_code == status


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([""], "empty"),
        ([APPLES, "--style", "zot"], "cot, cod"),
        ([APPLES, "--max-calls", "0"], "max_calls"),
        ([APPLES, "--styles", "absent.toml"], "absent.toml"),
        ([APPLES, "--model", "openai:gpt"], "OPENAI_API_KEY"),
        ([APPLES, "--model", "gpt"], "provider:name"),
        ([APPLES, "--model", "a:b", "--price", "1"], "not a price"),
        ([APPLES, "--model", "a:b", "--price", "1,2,3,4"], "not a price"),
        ([APPLES, "--model", "a:b", "--price", "a:c=1,2"], "Valid values: a:b"),
        ([APPLES, "--model", "a:b", "--model", "a:c", "--price", "1,2"], "must name its model"),
    ],
)
def test_bad_usage_is_one_line(arguments, named):
    result = command("ask", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert [named in line for line in result.stderr.splitlines()] == [True]


def test_a_refused_key_or_a_missing_server_is_one_line_with_the_remedy():
    with MockProvider(Fail(401)) as provider:
        refused = command("ask", APPLES, "--model", "openai:mock", env=provider.env)
    gone = command("ask", APPLES, "--model", "openai:mock", env=provider.env)
    for result, remedy in ((refused, "OPENAI_API_KEY"), (gone, "Is the server running?")):
        assert result.exit_code == 2
        assert [remedy in line for line in result.stderr.splitlines()] == [True]


def test_with_no_key_the_model_is_local_and_said_to_be_weak(capsys):
    assert default_model().startswith("local:")
    said = capsys.readouterr().err
    assert "weak" in said and "--model" in said


def test_a_real_model_answers_through_the_command(small_model):
    result = command(
        "ask", "What is 2 + 2?", "--model", small_model, "--style", "cod", "--max-tokens", "400", "--json"
    )
    reasoning = json.loads(result.stdout)
    assert reasoning["attempts"][0]["text"].strip()
    assert not reasoning["usage"]["estimated"]
    assert 100 < reasoning["usage"]["input_tokens"] < 220


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["8/(3-8/3)", "3", "3", "8", "8"], 0, "Correct"),
        (["8*3", "3", "3", "8", "8"], 1, "Wrong"),
        (["-1 + 11", "1", "11", "--target", "10"], 0, "makes 10"),
        (["4*6", "4", "6", "--json"], 0, '"ok": true'),
        (["4*6", "four"], 2, ""),
    ],
)
def test_verify(arguments, status, said):
    result = command("verify", *arguments)
    assert result.exit_code == status
    assert said in result.stdout


def test_styles_lists_the_built_in_ones_and_a_files():
    rows = {row["name"]: row for row in json.loads(command("styles", "--json", "--styles", STYLES).stdout)}
    assert {"cot", "cod", "sot", "tot", "aot", "tot_prompt", "aot_prompt", "meta", "units"} <= set(rows)
    assert rows["wide"]["engine"] == "hybrid search"


@pytest.mark.parametrize("arguments", [["--help"], ["styles"], ["verify", "4*6", "4", "6"]])
def test_commands_without_a_model_do_not_import_langgraph(arguments):
    python = [sys.executable, "-X", "importtime", "-m", "langgraph_metathinker"]
    imports = subprocess.run([*python, *arguments], capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert "typer" in packages
    assert not packages & {"langgraph", "langchain_core", "matplotlib", "torch"}
