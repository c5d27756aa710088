"""What `eval` and `collect` share: options, the progress bar, and how an unfinished run ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from langgraph_metathinker.cli.common import err
from langgraph_metathinker.evaluation.journal import digest
from langgraph_metathinker.evaluation.workers import RunLimits, RunStatus

INTERRUPTED = 130
CONCURRENCY = 4

DataArgument = Annotated[
    list[str],
    typer.Argument(
        help="JSON Lines or CSV files with `question` and `answer`, or names: "
        "gsm8k, commonsenseqa, logiqa, aime, game24, game24-five."
    ),
]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Most questions from each data set.")]
SeedOption = Annotated[int | None, typer.Option(help="Shuffle the questions first, for a random sample.")]
ConcurrencyOption = Annotated[
    int | None,
    typer.Option(min=1, help=f"Questions at once. Default: {CONCURRENCY}, or 1 for a local model."),
]
MaxOutputTokensOption = Annotated[
    int | None, typer.Option(min=1, help="Most tokens for one reply of the model.")
]
MaxTotalTokensOption = Annotated[
    int | None, typer.Option(min=1, help="Start no question once the file's results have cost this much.")
]
OutOption = Annotated[Path | None, typer.Option(help="The file to append to. Default: one in runs/.")]


def listed(values: list[str] | None) -> list[str]:
    """An option that may repeat or have commas, each value once."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def default_path(prefix: str, settings: dict[str, Any]) -> Path:
    """The same command finds its file again, and another command gets its own."""
    return Path("runs") / f"{prefix}-{digest(settings)}.jsonl"


@contextmanager
def with_progress(
    path: Path, model: str | None, concurrency: int | None, max_total_tokens: int | None
) -> Iterator[RunLimits]:
    err.print(f"Results go to {path}", soft_wrap=True)
    # A local model answers one call at a time, and waiting for it would count against --max-seconds.
    concurrency = concurrency or (CONCURRENCY if model and not model.startswith("local:") else 1)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, speed_estimate_period=600
    )
    try:
        with bar:
            task = bar.add_task("", total=None)
            yield RunLimits(
                concurrency,
                max_total_tokens or inf,
                lambda done, total: bar.update(task, completed=done, total=total),
            )
    except KeyboardInterrupt:
        err.print("Interrupted. Run the same command to resume.", style="yellow")
        raise typer.Exit(INTERRUPTED) from None


def end(status: RunStatus) -> None:
    """Say what is left undone, and raise the last fault if there was one."""
    state = f"{status.done:,} of {status.total:,} are done"
    if status.fault:
        note = f"{state}; {status.faults:,} met a fault and are not scored. Run the same command to retry."
        err.print(note, style="yellow", soft_wrap=True)
        raise status.fault
    if status.done < status.total:
        note = f"Stopped at {status.tokens:,} tokens: {state}. Raise --max-total-tokens to go on."
        err.print(note, style="yellow", soft_wrap=True)
