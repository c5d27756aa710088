"""`metathinker ask`."""

import asyncio
import sys
from typing import Annotated, Any

import typer
from rich.text import Text

from langgraph_metathinker.cli import show
from langgraph_metathinker.cli.common import (
    NO_ANSWER,
    Answering,
    JsonOption,
    err,
    faults_in_one_line,
    print_json,
    with_flags,
)
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import unknown

commands = typer.Typer()


@commands.command()
@with_flags
def ask(
    question: Annotated[
        str | None, typer.Argument(help="Leave it out, or give -, to read standard input.")
    ] = None,
    *,
    setup: Answering,
    style: Annotated[str | None, typer.Option(help="Run this style and no other.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a question, and show how and at what cost."""
    with faults_in_one_line():
        # Check the arguments first, because loading a model can take a minute.
        question = _read_question(question)
        own = [each.name for each in setup.styles() or () if isinstance(each, Style)]
        if style not in (None, *BUILT_IN, *own):
            raise unknown("style", style, [*BUILT_IN, *own])
        arguments = setup.arguments()
        # A built-in style can be named even when a file sets what is on offer.
        if arguments.get("styles") and style not in (None, *own):
            arguments["styles"] = [*arguments["styles"], style]
        from langgraph_metathinker.graph.machine import create_metathinker

        graph = create_metathinker(**arguments)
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
