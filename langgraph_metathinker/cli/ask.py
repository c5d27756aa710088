"""`metathinker ask`."""

import asyncio
import sys
from typing import Annotated, Any

import typer
from rich.text import Text

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.cli import show
from langgraph_metathinker.cli.common import (
    DEFAULT_BUDGET,
    NO_ANSWER,
    JsonOption,
    MaxCallsOption,
    MaxCostOption,
    MaxSecondsOption,
    MaxTokensOption,
    ModelsOption,
    PriceOption,
    SelectorOption,
    StylesOption,
    err,
    faults_in_one_line,
    print_json,
    read_models,
    selector_or_path,
    styles_on_offer,
)
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import Effort, unknown

commands = typer.Typer()


@commands.command()
def ask(
    question: Annotated[
        str | None, typer.Argument(help="Leave it out, or give -, to read standard input.")
    ] = None,
    models: ModelsOption = None,
    prices: PriceOption = None,
    style: Annotated[str | None, typer.Option(help="Run this style and no other.")] = None,
    effort: Annotated[Effort, typer.Option(help="How many attempts to make.")] = "medium",
    selector: SelectorOption = "auto",
    styles_file: StylesOption = None,
    max_tokens: MaxTokensOption = DEFAULT_BUDGET.max_tokens,
    max_calls: MaxCallsOption = DEFAULT_BUDGET.max_calls,
    max_seconds: MaxSecondsOption = DEFAULT_BUDGET.max_seconds,
    max_cost: MaxCostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a question, and show how and at what cost."""
    with faults_in_one_line():
        # Check the arguments first, because loading a model can take a minute.
        question = _read_question(question)
        styles = _with_named(styles_on_offer(styles_file), style)
        budget = Budget(
            max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds, max_cost=max_cost
        )
        from langgraph_metathinker.graph.machine import create_metathinker

        graph = create_metathinker(
            read_models(models, prices),
            styles=styles,
            selector=selector_or_path(selector),
            effort=effort,
            budget=budget,
        )
        result = asyncio.run(_run(graph, {"question": question, "options": {"style": style}}))
    reasoning = result["reasoning"]
    if as_json:
        print_json(reasoning)
    else:
        show.result(result["messages"][-1].text, reasoning)
    if reasoning["answer"] is None and reasoning["status"] != "unsolvable":
        raise typer.Exit(NO_ANSWER)


def _read_question(given: str | None) -> str:
    if given == "-" or (given is None and not sys.stdin.isatty()):
        given = sys.stdin.read().removeprefix("\ufeff")
    if not given or not given.strip():
        raise ValueError("The question is empty. Give it as an argument, or on standard input.")
    return given


def _with_named(styles: list[str | Style] | None, named: str | None) -> list[str | Style] | None:
    """A built-in style can be named even when a file sets what is on offer."""
    own = [each.name for each in styles or () if isinstance(each, Style)]
    if named is None or named in own:
        return styles
    if named not in BUILT_IN:
        raise unknown("style", named, [*BUILT_IN, *own])
    return styles and [*styles, named]


async def _run(graph: Any, request: dict[str, Any]) -> dict[str, Any]:
    """Async, because Ctrl-C then cancels the calls. A blocking stream would finish its attempt first."""
    result: dict[str, Any] = {}
    with err.status("Choosing a style") as status:
        async for mode, event in graph.astream(request, stream_mode=["custom", "values"]):
            if mode == "values":
                result = event
            else:
                status.update(Text(show.progress(event)))
    return result
