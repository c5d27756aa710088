"""`metathinker status`, `lift` and `prune`: the commands on a request log."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, out, print_json

if TYPE_CHECKING:
    from langgraph_metathinker.monitoring.overview import Status

commands = typer.Typer()

LogOption = Annotated[
    str,
    typer.Option(
        "--log", help="The app's request log: a SQLite file or a postgresql:// URL.", show_default=False
    ),
]
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@commands.command()
def status(
    log: LogOption,
    since: Annotated[
        str | None, typer.Option(help="Only the last 7d, 12h or 30m, or from a date such as 2026-12-01.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page, with plots by day.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a deployed app spent and saved, and whether its quality holds."""
    with faults_in_one_line():
        from langgraph_metathinker.monitoring.database import file_of
        from langgraph_metathinker.monitoring.overview import read_status
        from langgraph_metathinker.monitoring.request_log import RequestLog
        from langgraph_metathinker.tuning.report.status_report import advice, headline, write_status_page

        opened = RequestLog(log)
        found = read_status(opened, None if since is None else _read_time("--since", since))
        file = file_of(opened.url)
        name = log if file and "://" not in log else str(opened)
        if html:
            if file and html.exists() and html.samefile(file):
                raise ValueError(f"--html would overwrite the log {name}. Name another file.")
            write_status_page(found, name, html)
    if as_json:
        print_json({"summary": headline(found), **found.to_json(), "advice": advice(found, name)})
    else:
        out.print(headline(found), style="bold", soft_wrap=not out.is_terminal)
        _print_features(found)
        for line in advice(found, name):
            out.print(f"\n{line}", soft_wrap=not out.is_terminal)
    if html:
        err.print(f"Wrote {html}", soft_wrap=True)


@commands.command()
def lift(
    feature: Annotated[str, typer.Argument(help="Its name, as status shows it.")], log: LogOption
) -> None:
    """Give a feature that the guard sent back to the baseline its tuned policy again."""
    with faults_in_one_line():
        from langgraph_metathinker.monitoring.request_log import RequestLog

        RequestLog(log).lift(feature)
    out.print(
        f"{feature} has its policy again in every process, and the guard starts afresh.", soft_wrap=True
    )


@commands.command()
def prune(
    log: LogOption,
    older_than: Annotated[str, typer.Option(help="An age such as 90d, or a date such as 2026-12-01.")],
) -> None:
    """Delete old requests from a log, with their text, audits and feedback. Reverts stay in force."""
    with faults_in_one_line():
        from langgraph_metathinker.monitoring.request_log import RequestLog

        cutoff = _read_time("--older-than", older_than)
        count = RequestLog(log).prune(datetime.now(UTC) - cutoff)
    out.print(f"Deleted {count:,} request{'s' * (count != 1)}.")


def _read_time(flag: str, text: str) -> datetime:
    """An age or a date, as a moment in the past. A date with no zone is in UTC, as the log's days are."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise ValueError(
            f"{flag} takes an age such as 7d, 12h or 30m, or a date such as 2026-12-01, not {text!r:.80}."
        ) from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if moment > datetime.now(UTC):
        raise ValueError(f"{flag} {text} is in the future.")
    return moment


def _print_features(found: "Status") -> None:
    """Padded by hand: a table that is too wide would cut names and figures short."""
    from langgraph_metathinker.tuning.report.status_report import COLUMNS, LEGEND, cells

    if not found.features:
        return
    rows = [list(COLUMNS), *([" ".join(cell.split()) for cell in cells(each)] for each in found.features)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    is_narrow = out.is_terminal and sum(widths) + 2 * len(widths) > out.width
    out.print()
    for number, (*measured, models) in enumerate(rows):
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(measured, widths, strict=False))
        line = "  ".join(
            cell + gap if place < 2 else gap + cell
            for place, (cell, gap) in enumerate(zip(measured, gaps, strict=True))
        )
        style = "dim" if not number else "red" if found.features[number - 1].revert else None
        out.print(line if is_narrow else f"{line}  {models}", style=style, soft_wrap=True)
        if is_narrow and number:
            out.print(f"  {models}", style="dim")
    out.print(f"\n{LEGEND}", style="dim")
