"""`metathinker fit`: learn a router from collect files."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.table import Table
from rich.text import Text

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, out, print_json, warn
from langgraph_metathinker.vocabulary import unknown

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.collected import Collected

Method = Literal["utility", "softmax"]
commands = typer.Typer()


@commands.command()
def fit(
    files: Annotated[list[Path], typer.Argument(help="Files from `metathinker collect`.")],
    destination: Annotated[Path, typer.Option("--out", "-o", help="The router's file, to be written.")],
    max_cost: Annotated[
        float | None,
        typer.Option(
            help="Be as accurate as possible at this mean cost a question: in dollars, or in priced tokens "
            "(input + 4 × output) if the files have no costs."
        ),
    ] = None,
    max_loss: Annotated[
        float | None,
        typer.Option(
            help="Be as cheap as possible within this many points of the baseline. Default for candidates: 1."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(help="The candidate that a loss is measured from. Default: the most accurate."),
    ] = None,
    cost_weight: Annotated[
        float | None,
        typer.Option(
            help="The points of accuracy that 100 priced tokens have to buy. Default for styles: 1."
        ),
    ] = None,
    method: Annotated[
        Method,
        typer.Option(
            help="utility predicts accuracy and cost. softmax is the paper's Algorithm 1, for styles."
        ),
    ] = "utility",
    candidates: Annotated[
        list[str] | None,
        typer.Option("--candidate", help="Use only this candidate's replies. Repeat it for more."),
    ] = None,
    styles: Annotated[
        list[str] | None, typer.Option("--style", help="Use only this style's replies. Repeat it for more.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="An ONNX sentence encoder's folder or Hugging Face id. Default: all-MiniLM-L6-v2."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Learn which model or style to start with, when another attempt pays, and how long to let it think."""
    with faults_in_one_line():
        from langgraph_metathinker.selection.routers.router import write_router
        from langgraph_metathinker.tuning.collected import read_collected, recorded_candidates
        from langgraph_metathinker.tuning.fitting import fitter
        from langgraph_metathinker.tuning.fitting.prediction import prediction

        target = fitter.Target(max_cost, max_loss, cost_weight)
        if destination.is_dir() or destination.resolve() in [file.resolve() for file in files]:
            raise ValueError(f"--out {destination} is a folder or one of the inputs. Name a new file.")
        rows = [row for file in dict.fromkeys(files) for row in read_collected(file)]
        rows = _only(_only(rows, "candidate", candidates), "style", styles)
        are_styles = all(key == each.style for row in rows for key, each in row.responses.items())
        by_effort = are_styles and max_cost is None and max_loss is None and baseline is None
        if method == "softmax" and not by_effort:
            raise ValueError(
                "--method softmax chooses among one model's styles. "
                "It takes no --max-cost, --max-loss or --baseline."
            )
        with err.status(f"Fitting on {len(rows):,} questions"):
            fitted = fitter.fit(
                rows, target, baseline=baseline, encoder=encoder, by_effort=method if by_effort else None
            )
            router, report = fitted.router, prediction(fitted, target)
        if are_styles and len(recorded_candidates(rows)) > 1:
            report["warnings"].append(
                "The replies are from several models, and a router of styles suits one."
            )
        write_router(router, destination)

    if as_json:
        about = router.model_dump(include={"version", "encoder", "model", "kinds"})
        about |= {"method": method, "cost_weight": router.cost_weight, "caps": router.cascade.caps}
        print_json({"router": str(destination), **about, "styles": list(router.arms), **report})
    else:
        out.print(_table(report))
        written = f"Wrote {destination}, fitted on {sum(router.kinds.values()):,} questions."
        for line in filter(None, [report.get("conclusion"), report["summary"], written]):
            out.print(line, soft_wrap=True)
    for warning in report["warnings"]:
        warn(f"Warning: {warning}")


def _only(
    rows: list["Collected"], field: Literal["candidate", "style"], names: list[str] | None
) -> list["Collected"]:
    """The rows with only the replies whose key, or whose candidate or style, is among the names."""
    if not names:
        return rows
    recorded = {key: getattr(each, field) or key for row in rows for key, each in row.responses.items()}
    for name in names:
        if name not in recorded and name not in recorded.values():
            raise unknown(f"recorded {field}", name, dict.fromkeys(recorded.values()))
    keys = dict.fromkeys(key for name in names for key, value in recorded.items() if name in (key, value))
    kept = ({key: row.responses[key] for key in keys if key in row.responses} for row in rows)
    return [replace(row, responses=each) for row, each in zip(rows, kept, strict=True) if each]


def _table(report: dict[str, Any]) -> Table:
    in_dollars = report["unit"] == "dollars"
    title = f"Cross-validated on the recorded replies, n = {report['policies'][0]['n']:,}"
    table = Table(title=title, box=None, title_justify="left", pad_edge=False)
    table.add_column("Policy", overflow="fold")
    cost = "$ per\n1,000" if in_dollars else "Priced\ntokens"
    for heading in ("Accuracy\n%", "95%\ninterval", "Output\ntokens", cost, "Attempts", "ECE"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in report["policies"]:
        table.add_row(
            Text(row["policy"] + (" (best fixed)" if row["policy"] == report["best_fixed_style"] else "")),
            f"{100 * row['accuracy']:.1f}",
            f"{100 * row['accuracy_low']:.1f}-{100 * row['accuracy_high']:.1f}",
            f"{row['output_tokens']:.0f}",
            f"{1000 * row['cost']:.3f}" if in_dollars else f"{row['cost']:.0f}",
            f"{row['attempts']:.2f}",
            "" if row["calibration_error"] is None else f"{row['calibration_error']:.3f}",
        )
    return table
