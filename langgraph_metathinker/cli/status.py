"""`metathinker status`, `lift` and `prune`: the commands on a request log."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, out, print_json

commands = typer.Typer()

LogOption = Annotated[
    str, typer.Option("--log", help="The request log: a SQLite file or a postgresql:// URL.")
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
        from langgraph_metathinker.tuning.report import status_report as report

        opened = RequestLog(log)
        found = read_status(opened, None if since is None else _read_time("--since", since))
        file = file_of(opened.url)
        name = log if file and "://" not in log else str(opened)
        if html:
            if file and html.exists() and html.samefile(file):
                raise ValueError(f"--html would overwrite the log {name}. Name another file.")
            report.write_status_page(found, name, html)
    headline, advice = report.headline(found), report.advice(found, name)
    if as_json:
        print_json({"summary": headline, **asdict(found), "advice": advice})
    else:
        out.print(headline, style="bold", soft_wrap=not out.is_terminal)
        if found.features:
            out.print(f"\n{_table([report.COLUMNS, *map(report.cells, found.features)])}", soft_wrap=True)
            out.print(f"\n{report.LEGEND}", style="dim", soft_wrap=not out.is_terminal)
        for line in advice:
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
    out.print(f"{feature} has its policy again, and the guard starts afresh.", soft_wrap=True)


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


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Rich's table would cut names and figures short to fit the terminal."""
    rows = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
