"""What `eval`, `collect` and `tune` share: options, progress, and how an unfinished run ends."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from math import inf, isfinite
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from langgraph_metathinker.candidates import Price
from langgraph_metathinker.cli.common import err, model_names, read_prices
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.journal import digest
from langgraph_metathinker.tuning.workers import RunLimits, RunStatus

INTERRUPTED = 130
CONCURRENCY = 4
_PROGRESS_LINES = 10


def positive(value: float | None) -> float | None:
    if value is not None and not (isfinite(value) and value > 0):
        raise typer.BadParameter("It must be a number above 0.")
    return value


LimitOption = Annotated[int | None, typer.Option(min=1, help="Most questions from each data set.")]
SeedOption = Annotated[int | None, typer.Option(help="Shuffle the questions first, for a random sample.")]
ConcurrencyOption = Annotated[
    int | None,
    typer.Option(min=1, help=f"Questions at once. Default: {CONCURRENCY}, or 1 with a local model."),
]
MaxOutputTokensOption = Annotated[
    int | None, typer.Option(min=1, help="Most tokens for one reply of the model.")
]
MaxTotalTokensOption = Annotated[
    int | None, typer.Option(min=1, help="Start no question once this run has used this many tokens.")
]
MaxTotalCostOption = Annotated[
    float | None,
    typer.Option(
        callback=positive,
        help="Most dollars that this run itself may spend, counting the judge and any run it resumes.",
    ),
]
JudgeOption = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="The model that grades free text. Default: the last --model."),
]
CheckerOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:FUNCTION", help="Grade with your own check(problem, answer) instead."),
]
OutOption = Annotated[Path | None, typer.Option(help="The file to append to. Default: one in runs/.")]


def listed(values: list[str] | None) -> list[str]:
    """An option that may repeat or have commas, each value once."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def models_and_prices(
    models: list[str] | None, prices: list[str] | None, judge: str | None
) -> tuple[list[str], dict[str, Price]]:
    """The candidates' names, and the prices given for them or for the judge."""
    names = model_names(models)
    return names, read_prices(prices, list(dict.fromkeys([*names, *filter(None, [judge])])))


def default_path(prefix: str, settings: dict[str, Any]) -> Path:
    """The same command finds its file again, and another command gets its own."""
    return Path("runs") / f"{prefix}-{digest(settings)}.jsonl"


@contextmanager
def with_progress(
    path: Path,
    models: Sequence[str | None],
    concurrency: int | None,
    max_total_tokens: int | None,
    max_total_cost: float | None,
) -> Iterator[RunLimits]:
    """Show a bar in a terminal. Elsewhere, a run on live models prints a line for each tenth that is done."""
    err.print(f"Results go to {path}", soft_wrap=True)
    names = list(filter(None, models))
    # A local model answers one call at a time, and waiting for it would count against --max-seconds.
    is_hosted = names and not any(name.startswith("local:") for name in names)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns,
        TextColumn("{task.description}"),
        console=err,
        transient=True,
        disable=not err.is_terminal,
        speed_estimate_period=600,
    )
    task, last_tenth = bar.add_task("", total=None), None

    def show(status: RunStatus) -> None:
        nonlocal last_tenth
        spent = f"{figures.spending(status.spent)} spent" if names else ""
        bar.update(task, completed=status.done, total=status.total, description=spent)
        tenth = _PROGRESS_LINES * status.done // status.total
        if names and not err.is_terminal and last_tenth not in (None, tenth):
            err.print(f"{status.done:,} of {status.total:,} done, {spent}")
        last_tenth = tenth

    try:
        # What a checker prints must not get into the JSON on standard output.
        with redirect_stdout(sys.stderr), bar:
            at_once = concurrency or (CONCURRENCY if is_hosted else 1)
            yield RunLimits(at_once, max_total_tokens or inf, max_total_cost, show)
    except KeyboardInterrupt:
        err.print("Interrupted. Run the same command to resume.", style="yellow")
        raise typer.Exit(INTERRUPTED) from None


def warn(text: str) -> None:
    err.print(text, style="yellow", soft_wrap=True)


def end(status: RunStatus) -> None:
    """Say what is left undone, and raise the last fault if there was one."""
    state = f"{status.done:,} of {status.total:,} are done"
    if status.without_reference:
        warn(
            f"{status.without_reference:,} are not scored: they have no answer, and the last model gave none."
        )
    if status.out_of_money:
        warn(f"Stopped at {figures.spending(status.spent)}: {state}. Raise --max-total-cost to go on.")
    if status.fault:
        warn(f"{state}; {status.faults:,} met a fault and are not scored. Run the same command to retry.")
        raise status.fault
    if not status.out_of_money and status.done + status.without_reference < status.total:
        warn(f"Stopped at {status.tokens:,} tokens: {state}. Raise --max-total-tokens to go on.")
