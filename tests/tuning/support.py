import json
import re
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import constants
from typer.testing import CliRunner

from langgraph_metathinker.cli import app

STORED = Path(__file__).parents[1] / "stored"
SMALL, BIG = "openai:gpt-4.1-nano", "openai:gpt-4.1"
LADDER = ["--model", SMALL, "--model", BIG]


def sums(count):
    """Questions whose answers are 2, 3, 4 and so on."""
    question = "Tom has {} apples and buys 1 more. How many apples does he have now?"
    return [{"question": question.format(number), "answer": number + 1} for number in range(1, count + 1)]


def unanswered(count):
    return [{"question": row["question"]} for row in sums(count)]


def apples_in(request):
    return int(re.search(r"Tom has (\d+)", request.last)[1])


def adder(request):
    return f"Answer: {apples_in(request) + 1}"


def model_of(request):
    return f"openai:{request.body['model']}"


def small_misses_every(nth):
    """The small model is wrong on every nth question, and is unsure of just those."""

    def script(request):
        if model_of(request) != BIG and apples_in(request) % nth == 0:
            return "Answer: 0\nConfidence: 40"
        return f"{adder(request)}\nConfidence: 99"

    return script


def billed(requests):
    """What the provider would charge, in dollars."""
    prices = {SMALL: (0.1, 0.4), BIG: (2, 8)}
    tokens = ((prices[model_of(each)], each.input_tokens, each.output_tokens) for each in requests)
    return sum(price[0] * read + price[1] * written for price, read, written in tokens) / 1e6


def write_rows(name, rows):
    path = Path(name)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    return path


def read_rows(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def command(*arguments, provider=None, env=None):
    model = ["--model", "openai:mock"] if provider and "--model" not in arguments else []
    with patch.object(constants, "HF_HUB_OFFLINE", True):  # a fit would try to download the encoder
        return CliRunner().invoke(app, [*map(str, arguments), *model], env=provider.env if provider else env)


def rows_of(result, key="policy"):
    assert result.exit_code == 0, result.output
    return {row[key]: row for row in json.loads(result.stdout)}


def use(provider, monkeypatch):
    """Send this process's own calls to the mock."""
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
