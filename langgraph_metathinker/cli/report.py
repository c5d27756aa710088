"""`metathinker report`."""

from pathlib import Path
from typing import Annotated

import typer

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, print_json

commands = typer.Typer()


@commands.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Run files from `metathinker eval`.")],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    plot: Annotated[
        Path | None, typer.Option(help="Also save the first plot, as .png, .svg or .pdf.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page: the conclusion, plots, tables, and every question's attempts."""
    with faults_in_one_line():
        from langgraph_metathinker.tuning.report.comparison import compare, read_runs
        from langgraph_metathinker.tuning.report.findings import sections
        from langgraph_metathinker.tuning.report.page import section_plot, write_page
        from langgraph_metathinker.tuning.report.plots import save

        measured = read_runs(runs)
        for flag, path in (("--out", out), ("--plot", plot)):
            if path and path.exists() and any(map(path.samefile, runs)):
                raise ValueError(f"{flag} would overwrite the run file {path}. Name another file.")
        comparison = compare(measured)
        if plot:
            save(section_plot(sections(comparison)[0], wide=True), plot)
        write_page(comparison, out)
    err.print(f"Wrote {out}{f' and {plot}' if plot else ''}", soft_wrap=True)
    if as_json:
        print_json(compare(measured, models_apart=True).summaries)
