import json
import re
from pathlib import Path

from typer.testing import CliRunner

from langgraph_metathinker.cli import app

STORED = Path(__file__).parents[1] / "stored"


def sums(count):
    """Questions whose answers are 2, 3, 4 and so on."""
    question = "Tom has {} apples and buys 1 more. How many apples does he have now?"
    return [{"question": question.format(number), "answer": number + 1} for number in range(1, count + 1)]


def apples_in(request):
    return int(re.search(r"Tom has (\d+)", request.last)[1])


def adder(request):
    return f"Answer: {apples_in(request) + 1}"


def write_rows(name, rows):
    path = Path(name)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    return path


def command(*arguments, provider=None):
    model = ["--model", "openai:mock"] if provider and "--model" not in arguments else []
    return CliRunner().invoke(app, [*map(str, arguments), *model], env=provider.env if provider else None)


def rows_of(result, key="policy"):
    assert result.exit_code == 0, result.output
    return {row[key]: row for row in json.loads(result.stdout)}
