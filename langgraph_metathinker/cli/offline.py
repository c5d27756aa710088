"""The commands that need no model: `verify` and `styles`."""

from typing import Annotated

import typer
from rich.table import Table

from langgraph_metathinker.cli.common import (
    NO_ANSWER,
    JsonOption,
    StylesOption,
    faults_in_one_line,
    out,
    print_json,
)
from langgraph_metathinker.styles import BUILT_IN, DEFAULT_STYLES, load_styles

commands = typer.Typer()


# An expression or a number may start with a minus sign.
@commands.command(context_settings={"ignore_unknown_options": True})
def verify(
    expression: Annotated[str, typer.Argument(help='For example "8 / (3 - 8 / 3)".')],
    numbers: Annotated[list[int], typer.Argument(help="The hand, for example 3 3 8 8.")],
    target: Annotated[int, typer.Option(help="The value to reach.")] = 24,
    as_json: JsonOption = False,
) -> None:
    """Check a Game of 24 expression in exact arithmetic."""
    from langgraph_metathinker.domains import game24

    verdict = game24.verify(expression, numbers, target)
    if as_json:
        print_json({"ok": verdict.ok, "reason": verdict.reason})
    elif verdict.ok:
        out.print(f"Correct: it uses each number once and makes {target}.", style="green")
    else:
        out.print(f"Wrong: {verdict.reason}", style="red", soft_wrap=True)
    raise typer.Exit(0 if verdict.ok else NO_ANSWER)


@commands.command()
def styles(file: StylesOption = None, as_json: JsonOption = False) -> None:
    """List the reasoning styles."""
    with faults_in_one_line():
        own = {style.name: style for style in load_styles(file)} if file else {}
    rows = [
        {
            "name": name,
            "engine": f"{style.search.frontier} search" if style.search else "linear",
            "default": name in DEFAULT_STYLES or name in own,
            "description": style.description,
        }
        for name, style in (BUILT_IN | own).items()
    ]
    if as_json:
        print_json(rows)
        return
    table = Table("Style", "Engine", "On offer", "When it suits", box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            str(row["name"]),
            str(row["engine"]),
            "yes" if row["default"] else "by name",
            str(row["description"]),
        )
    out.print(table)
