"""`metathinker fit`: learn a router from collect files."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.table import Table

from langgraph_metathinker.cli.common import JsonOption, err, faults_in_one_line, out, print_json
from langgraph_metathinker.selection.table import DEFAULT_COST_WEIGHT, checked_weight
from langgraph_metathinker.vocabulary import unknown

if TYPE_CHECKING:
    from langgraph_metathinker.evaluation.collected import Collected
    from langgraph_metathinker.training.verdict import Verdict

commands = typer.Typer()


@commands.command()
def fit(
    files: Annotated[list[Path], typer.Argument(help="Files from `metathinker collect`.")],
    destination: Annotated[Path, typer.Option("--out", "-o", help="The router's file, to be written.")],
    method: Annotated[
        Literal["utility", "softmax"],
        typer.Option(help="utility predicts accuracy and cost. softmax is the paper's Algorithm 1."),
    ] = "utility",
    cost_weight: Annotated[
        float, typer.Option(help="The points of accuracy that 100 priced tokens have to buy.")
    ] = DEFAULT_COST_WEIGHT,
    styles: Annotated[
        list[str] | None, typer.Option("--style", help="Use only this style's replies. Repeat it for more.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="An ONNX sentence encoder's folder or Hugging Face id. Default: all-MiniLM-L6-v2."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Learn which style suits your model, and when another attempt pays."""
    with faults_in_one_line():
        from langgraph_metathinker.routing.encoder import DEFAULT_ENCODER, load_encoder
        from langgraph_metathinker.routing.style_router import write_router
        from langgraph_metathinker.training.cases import make_cases
        from langgraph_metathinker.training.router import fit_router
        from langgraph_metathinker.training.validation import cross_validate
        from langgraph_metathinker.training.verdict import judge

        checked_weight(cost_weight)
        if destination.is_dir() or destination.resolve() in [file.resolve() for file in files]:
            raise ValueError(f"--out {destination} is a folder or one of the inputs. Name a new file.")
        rows = _read(files, styles)
        encoder = encoder or DEFAULT_ENCODER
        if Path(encoder).is_dir():  # the router may be used from another folder
            encoder = str(Path(encoder).resolve())
        with err.status(f"Fitting on {len(rows):,} questions"):
            cases = make_cases(rows, load_encoder(encoder).embed)
            fit_on = partial(fit_router, encoder=encoder, method=method, cost_weight=cost_weight)
            router = fit_on(cases)
            verdict = judge(router, cases, cross_validate(cases, fit_on))
        write_router(router, destination)

    kinds = {kind: profile.questions for kind, profile in router.kinds.items()}
    if as_json:
        about = router.model_dump(include={"method", "encoder", "model", "styles", "cost_weight"})
        print_json({"router": str(destination), **about, "kinds": kinds, **verdict})
    else:
        if verdict["policies"]:
            out.print(_table(verdict))
        learned = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        out.print(f"Wrote {destination}, fitted on {learned} questions.", soft_wrap=True)
    for warning in verdict["warnings"]:
        err.print(f"Warning: {warning}", style="yellow", soft_wrap=True)


def _read(files: list[Path], styles: list[str] | None) -> list["Collected"]:
    from langgraph_metathinker.evaluation.collected import read_collected

    rows = [row for file in dict.fromkeys(files) for row in read_collected(file)]
    if not styles:
        return rows
    recorded = dict.fromkeys(style for row in rows for style in row.responses)
    for style in styles:
        if style not in recorded:
            raise unknown("recorded style", style, recorded)
    kept = ({name: row.responses[name] for name in styles if name in row.responses} for row in rows)
    return [replace(row, responses=each) for row, each in zip(rows, kept, strict=True) if each]


def _table(verdict: "Verdict") -> Table:
    title = f"Cross-validated on the recorded replies, n = {verdict['policies'][0]['n']:,}"
    table = Table("Policy", title=title, box=None, title_justify="left")
    for heading in ("Accuracy %", "95% interval", "Output tokens", "Priced tokens", "Attempts", "ECE"):
        table.add_column(heading.replace(" ", "\n"), justify="right")
    for row in verdict["policies"]:
        table.add_row(
            row["policy"] + (" (best fixed)" if row["policy"] == verdict["best_fixed_style"] else ""),
            f"{100 * row['accuracy']:.1f}",
            f"{100 * row['accuracy_low']:.1f}-{100 * row['accuracy_high']:.1f}",
            f"{row['output_tokens']:.0f}",
            f"{row['priced_tokens']:.0f}",
            f"{row['attempts']:.2f}",
            "" if row["calibration_error"] is None else f"{row['calibration_error']:.3f}",
        )
    return table
