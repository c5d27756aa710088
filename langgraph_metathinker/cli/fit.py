"""`metathinker fit`: learn a router from collect files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.table import Table
from rich.text import Text

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, out, print_json
from langgraph_metathinker.selection.table import DEFAULT_COST_WEIGHT
from langgraph_metathinker.vocabulary import unknown

if TYPE_CHECKING:
    from langgraph_metathinker.selection.routers.router import RouterFile
    from langgraph_metathinker.tuning.collected import Collected
    from langgraph_metathinker.tuning.fitting.search import Target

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
            help="Be as cheap as possible within this many points of the best single candidate. "
            "Default for candidates: 1."
        ),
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
        from langgraph_metathinker.tuning.fitting.search import Target

        target = Target(max_cost, max_loss, cost_weight)
        if destination.is_dir() or destination.resolve() in [file.resolve() for file in files]:
            raise ValueError(f"--out {destination} is a folder or one of the inputs. Name a new file.")
        rows = _only(_only(_read(files), "candidate", candidates), "style", styles)
        is_cascade = max_cost is not None or max_loss is not None or any(row.candidates for row in rows)
        if is_cascade and method == "softmax":
            raise ValueError(
                "--method softmax chooses among one model's styles, with no --max-cost or --max-loss."
            )
        with err.status(f"Fitting on {len(rows):,} questions"):
            router, report = (
                _fit_cascade(rows, target, encoder)
                if is_cascade
                else _fit_styles(rows, method, cost_weight, encoder)
            )
        write_router(router, destination)

    if as_json:
        about = {
            "version": router.version,
            "method": method,
            "encoder": router.encoder,
            "model": router.model,
        }
        print_json({"router": str(destination), **about, "cost_weight": router.cost_weight, **report})
    else:
        if report["policies"]:
            out.print(_table(report))
        learned = ", ".join(f"{count:,} {kind}" for kind, count in report["kinds"].items())
        for line in (
            report.get("conclusion"),
            report.get("summary"),
            f"Wrote {destination}, fitted on {learned} questions.",
        ):
            if line:
                out.print(line, soft_wrap=True)
    for warning in report["warnings"]:
        err.print(f"Warning: {warning}", style="yellow", soft_wrap=True)


def _read(files: list[Path]) -> list["Collected"]:
    from langgraph_metathinker.tuning.collected import read_collected

    return [row for file in dict.fromkeys(files) for row in read_collected(file)]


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


def _fit_cascade(
    rows: Sequence["Collected"], target: "Target", encoder: str | None
) -> tuple["RouterFile", dict[str, Any]]:
    from langgraph_metathinker.tuning.fitting.fit import fit

    fitted = fit(rows, target, encoder)
    router, prediction = fitted.router, fitted.prediction
    return router, {
        "styles": list(router.arms),
        "kinds": router.kinds,
        "caps": router.cascade.caps,
        "unit": prediction.unit,
        "policies": prediction.policies,
        "best_fixed_style": prediction.best["policy"],
        "mix": prediction.shares,
        "gain_over_best": prediction.gain_over_best._asdict(),
        "gain_over_mix": prediction.gain_over_mix._asdict(),
        "conclusion": prediction.conclusion,
        "summary": fitted.summary,
        "warnings": prediction.warnings,
    }


def _fit_styles(
    rows: Sequence["Collected"], method: Method, cost_weight: float | None, encoder: str | None
) -> tuple["RouterFile", dict[str, Any]]:
    from langgraph_metathinker.selection.routers.encoder import load_encoder
    from langgraph_metathinker.tuning.fitting.cases import make_cases
    from langgraph_metathinker.tuning.fitting.fit import prepare_encoder
    from langgraph_metathinker.tuning.fitting.style_report import cross_validate, style_report
    from langgraph_metathinker.tuning.fitting.style_router import fit_style_router

    name = prepare_encoder(encoder)
    cases = make_cases(rows, lambda problem: load_encoder(name).embed(problem.text))
    weight = DEFAULT_COST_WEIGHT if cost_weight is None else cost_weight
    fit_on = partial(fit_style_router, encoder=name, method=method, cost_weight=weight)
    router = fit_on(cases)
    return router, {
        "styles": router.styles,
        "kinds": {kind: profile.questions for kind, profile in router.kinds.items()},
        "unit": "priced tokens",
        **style_report(router, cases, cross_validate(cases, fit_on)),
    }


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
