"""The `metathinker` command. Its modules import LangGraph only inside the commands that need it."""

import typer

from langgraph_metathinker.cli import ask, evaluate, fit, offline, report, serve, sft, status, tune

app = typer.Typer(
    help="Decide how a model should think about each request.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (ask, tune, status, serve, evaluate, report, fit, sft, offline):
    app.add_typer(module.commands)


def main() -> None:
    app()
