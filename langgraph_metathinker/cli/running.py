"""What `eval`, `collect` and `tune` share: their flags, progress, and how an unfinished run ends."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from math import inf, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from langgraph_metathinker.cli.common import LIMITS, Setup, default_model, err, warn
from langgraph_metathinker.cli.reading import Reading
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.journal import locked
from langgraph_metathinker.tuning.spending import RunLimits, RunStatus

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.policies import Conditions

INTERRUPTED = 130
CONCURRENCY = 4
RUN, GRADING = "This run", "Grading"
_SECONDS_BETWEEN_LINES = 20


def _positive(value: float | None) -> float | None:
    if value is not None and not (isfinite(value) and value > 0):
        raise typer.BadParameter("It must be a number above 0.")
    return value


@dataclass(frozen=True)
class Run(Reading, Setup):
    """The flags of the commands that put many requests to models."""

    max_output_tokens: Annotated[
        int | None, typer.Option(min=1, help="Most tokens for one reply.", rich_help_panel=LIMITS)
    ] = None
    max_total_cost: Annotated[
        float | None,
        typer.Option(
            callback=_positive,
            help="Most dollars that this run may spend, counting the judge and any run that it resumes.",
        ),
    ] = None
    max_total_tokens: Annotated[
        int | None, typer.Option(min=1, help="Stop asking after this many tokens.", rich_help_panel=RUN)
    ] = None
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="Most rows of each data set, or of each feature.", rich_help_panel=RUN),
    ] = None
    seed: Annotated[int | None, typer.Option(help="Picks a random sample.", rich_help_panel=RUN)] = None
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"Rows at once. Default: {CONCURRENCY}, or 1 with a local model.", rich_help_panel=RUN
        ),
    ] = None
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="It grades prose. Default: the baseline.", rich_help_panel=GRADING
        ),
    ] = None
    checker: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="Grade with your own check(problem, answer).",
            rich_help_panel=GRADING,
        ),
    ] = None

    def conditions(self, names: Sequence[str] = (), baseline: str | None = None) -> "Conditions":
        """With no `names`, the candidates are those of --model or the config, or else the default one."""
        from langgraph_metathinker.tuning.policies import Conditions
        from langgraph_metathinker.tuning.shortlist import expand_levels

        names, config = expand_levels(list(names or self.names() or [default_model()])), self.config
        judge = self.judge or (config.judge if config else None)
        if not baseline and config and config.baseline in names:
            baseline = config.baseline
        if baseline and baseline not in names:  # a log, and so a user, may leave out the provider
            baseline = next((name for name in names if name.partition(":")[2] == baseline), baseline)
            names = list(dict.fromkeys([*names, baseline]))
        candidates = self.candidates([*names, *([judge] if judge and judge not in names else [])])
        return Conditions(
            candidates[: len(names)],
            self.styles(),
            self.budget(),
            self.max_output_tokens,
            self.seed,
            self.limit,
            baseline,
            candidates[[*names, judge].index(judge)] if judge else None,
            self.checker,
        )

    @contextmanager
    def limits(
        self, path: Path, conditions: "Conditions", before_spending: Callable[[], None] = lambda: None
    ) -> Iterator[RunLimits]:
        """Lock the file, and show progress: a bar in a terminal, and elsewhere a line now and then."""
        # A local model answers one call at a time, and waiting for it would count against --max-seconds.
        is_local = any(str(each.model).startswith("local:") for each in conditions.by_name.values())
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
        task, shown_at = bar.add_task("", total=None), inf

        def start() -> None:
            nonlocal shown_at
            before_spending()
            err.print(f"Replies go to {path}", soft_wrap=True)
            shown_at = time.monotonic()
            bar.start()

        def show(status: RunStatus) -> None:
            nonlocal shown_at
            spent = f"{figures.spending(status.spent)} spent"
            bar.update(task, completed=status.done, total=status.total, description=spent)
            if not err.is_terminal and time.monotonic() > shown_at + _SECONDS_BETWEEN_LINES:
                err.print(f"{status.done:,} replies graded, {spent}")
                shown_at = time.monotonic()

        try:
            # What a checker or an agent prints must not get into the JSON on standard output.
            with locked(path), redirect_stdout(sys.stderr):
                at_once = self.concurrency or (1 if is_local else CONCURRENCY)
                yield RunLimits(at_once, self.max_total_tokens or inf, self.max_total_cost, show, start)
        except KeyboardInterrupt:
            warn("Interrupted. Run the same command to resume.")
            raise typer.Exit(INTERRUPTED) from None
        finally:
            if bar.live.is_started:  # or it would print an empty line
                bar.stop()


def listed(values: list[str] | None) -> list[str]:
    """An option that may repeat or have commas, each value once."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def shortfalls(status: RunStatus) -> list[str]:
    """What a run left undone, and how to go on."""
    state, lines = f"{status.done:,} of {status.total:,} are done", []
    if status.without_reference:
        lines.append(f"Not scored, as the baseline gave no answer either: {status.without_reference:,}.")
    if status.out_of_money:
        lines.append(
            f"Stopped at {figures.spending(status.spent)}: {state}. Raise --max-total-cost to go on."
        )
    if status.out_of_tokens:
        lines.append(f"Stopped at {status.tokens:,} tokens: {state}. Raise --max-total-tokens to go on.")
    if status.fault:
        lines.append(
            f"{state}; {status.faults:,} met a fault and are not scored. Run the same command to retry."
        )
    if status.without_verdict:
        lines.append(
            f"The judge gave no verdict {status.without_verdict:,} times. If that goes on, change --judge."
        )
    return lines


def end(status: RunStatus) -> None:
    """Say what is left undone, and raise the last fault if there was one."""
    for line in shortfalls(status):
        warn(line)
    if status.fault:
        raise status.fault
