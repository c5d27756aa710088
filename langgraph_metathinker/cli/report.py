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
    """Write one self-contained HTML page: plots, tables, and every question's attempts."""
    with faults_in_one_line():
        from langgraph_metathinker.evaluation.report.comparison import compare
        from langgraph_metathinker.evaluation.report.page import write_page
        from langgraph_metathinker.evaluation.report.plots import frontier_plot, save

        comparison = compare(runs)
        if out.exists() and any(map(out.samefile, runs)):
            raise ValueError(f"--out would overwrite the run file {out}. Name a page, such as report.html.")
        if plot:
            save(
                frontier_plot(next(iter(comparison.datasets.values())), comparison.policies, wide=True), plot
            )
        write_page(comparison, out)
    err.print(f"Wrote {out}{f' and {plot}' if plot else ''}", soft_wrap=True)
    if as_json:
        print_json(comparison.summaries)
