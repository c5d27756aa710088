"""`metathinker tune`: collect replies, fit a router, and say what to deploy."""

import sys
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.prompt import Confirm

from langgraph_metathinker.budget import NO_USAGE, Budget, add_usage
from langgraph_metathinker.cli.common import (
    DEFAULT_BUDGET,
    JsonOption,
    MaxCallsOption,
    MaxSecondsOption,
    MaxTokensOption,
    ModelsOption,
    PriceOption,
    StylesOption,
    err,
    faults_in_one_line,
    out,
    print_json,
    styles_on_offer,
)
from langgraph_metathinker.cli.reading import (
    AnswerAsOption,
    DataArgument,
    DecimalOption,
    FieldOption,
    load_questions,
)
from langgraph_metathinker.cli.running import (
    CheckerOption,
    ConcurrencyOption,
    JudgeOption,
    LimitOption,
    MaxOutputTokensOption,
    MaxTotalCostOption,
    MaxTotalTokensOption,
    SeedOption,
    end,
    listed,
    models_and_prices,
    warn,
    with_progress,
)
from langgraph_metathinker.cli.tables import print_judging
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.journal import locked

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.collect import Collection
    from langgraph_metathinker.tuning.collected import Collected
    from langgraph_metathinker.tuning.fitting.fit import Fit
    from langgraph_metathinker.tuning.workers import RunStatus

commands = typer.Typer()

REPLIES, ROUTER, REPORT = "replies.jsonl", "router.json", "report.html"
_TARGET = "The target: what the deployed router may cost or lose"


@commands.command()
def tune(
    data: DataArgument,
    model: ModelsOption = None,
    folder: Annotated[
        Path, typer.Option("--out", "-o", help=f"The folder for {ROUTER}, {REPORT} and {REPLIES}.")
    ] = Path("tuned"),
    max_loss: Annotated[
        float | None,
        typer.Option(
            help="Find the cheapest router within this many points of the best single model. Default: 1.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(
            help="Instead, find the most accurate router whose mean cost for one request is at most this, in "
            "dollars (priced tokens if no model has a price). "
            "It does not limit this run: --max-total-cost does.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    max_total_cost: MaxTotalCostOption = None,
    max_total_tokens: MaxTotalTokensOption = None,
    price: PriceOption = None,
    judge: JudgeOption = None,
    checker: CheckerOption = None,
    style: Annotated[
        list[str] | None,
        typer.Option(help="Also try this style, beside the one that auto chooses. Repeat it, or use commas."),
    ] = None,
    styles_file: StylesOption = None,
    limit: LimitOption = None,
    seed: SeedOption = None,
    concurrency: ConcurrencyOption = None,
    max_tokens: MaxTokensOption = DEFAULT_BUDGET.max_tokens,
    max_calls: MaxCallsOption = DEFAULT_BUDGET.max_calls,
    max_seconds: MaxSecondsOption = DEFAULT_BUDGET.max_seconds,
    max_output_tokens: MaxOutputTokensOption = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="An ONNX sentence encoder's folder or Hugging Face id. Default: all-MiniLM-L6-v2."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    field: FieldOption = None,
    answer_as: AnswerAsOption = None,
    decimal: DecimalOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find what to deploy for your requests, and what it saves. They need no answers. Repeat to resume."""
    with faults_in_one_line():
        from langgraph_metathinker.selection.routers.router import write_router
        from langgraph_metathinker.tuning.collect import AUTO, Collection, grades
        from langgraph_metathinker.tuning.fitting import tuning
        from langgraph_metathinker.tuning.fitting.fit import Target, fit, prepare_encoder
        from langgraph_metathinker.tuning.policies import Conditions

        target = Target(max_cost=max_cost, max_loss=max_loss)
        if folder.is_file():
            raise ValueError(f"--out {folder} is a file. Name a folder.")
        budget = Budget(max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds)
        names, prices = models_and_prices(model, price, judge)
        offer = styles_on_offer(styles_file)
        conditions = Conditions(
            names, offer, budget, max_output_tokens, seed, limit, prices, judge, checker, always_ladder=True
        )
        questions = load_questions(data, field, answer_as, decimal)
        collection = Collection(questions, listed([AUTO, *(style or ())]), conditions)
        prepare_encoder(encoder)  # so that it cannot fail once the replies are paid for

        with locked(folder / REPLIES):
            _announce(collection, folder / REPLIES, max_total_cost, ask=not yes)
            totals = concurrency, max_total_tokens, max_total_cost
            with with_progress(folder / REPLIES, [*names, judge], *totals) as limits:
                rows, status = collection.run(folder / REPLIES, limits)
            if not rows:
                end(status)
                raise ValueError("No row is complete, so there is nothing to fit a router on.")
            with err.status("Fitting the router"):
                fitted = fit(tuning.with_prices(rows, conditions), target, encoder)
                lines = tuning.conclusion(fitted, rows, folder / ROUTER)
                code = tuning.deploy_code(conditions, folder / ROUTER)
                write_router(fitted.router, folder / ROUTER)
                tuning.write_report(folder / REPORT, fitted, lines, code)

        err.print(f"Tuning has cost {figures.spending(status.spent)} in all.")
        print_judging(grades(rows))
        for warning in fitted.prediction.warnings:
            warn(f"Warning: {warning}")
        err.print(f"Wrote {folder / ROUTER} and {folder / REPORT}", soft_wrap=True)
        if as_json:
            files = {"router_file": str(folder / ROUTER), "report_file": str(folder / REPORT)}
            print_json({**_figures(fitted, rows, status), "conclusion": lines, "code": code, **files})
        else:
            out.print("", *lines, "", code, sep="\n", soft_wrap=True)
        end(status)


def _announce(collection: "Collection", path: Path, max_total_cost: float | None, ask: bool) -> None:
    """Show what the rows that are left will cost, and in a terminal ask whether to spend it."""
    from langgraph_metathinker.models.prices import is_priced
    from langgraph_metathinker.tuning.estimate import REPLY_TOKENS, THINKING_TOKENS, estimate
    from langgraph_metathinker.tuning.live import require_prices

    if not (pending := collection.pending(path)):
        return
    if any(map(is_priced, rungs := collection.conditions.ladder.rungs)):
        require_prices(rungs, "Comparing dollars")
    replies, verdicts = estimate(collection, pending)
    text = (
        f"Estimate for {len(pending):,} rows: {replies['calls']:,} replies, about {figures.spending(replies)}"
    )
    if verdicts["calls"]:
        text += f"; up to {verdicts['calls']:,} calls to the judge, about {figures.spending(verdicts)}"
    guess = f"That takes a reply to be {REPLY_TOKENS} tokens, and any thinking {THINKING_TOKENS:,}."
    if max_total_cost:
        guess += f" The run stops at {figures.dollars(max_total_cost)}."
    elif replies["cost"]:
        guess += " --max-total-cost sets a limit."
    err.print(f"{text}. {guess}", soft_wrap=True)
    if (
        ask
        and sys.stdin.isatty()
        and sys.stderr.isatty()
        and not Confirm.ask("Go on?", console=err, default=True)
    ):
        raise typer.Abort


def _figures(fitted: "Fit", rows: list["Collected"], status: "RunStatus") -> dict[str, Any]:
    from langgraph_metathinker.tuning.collect import grades
    from langgraph_metathinker.tuning.fitting.tuning import agreement_with

    prediction = fitted.prediction
    gain, low, high = prediction.gain_over_best
    return {
        "router": prediction.router,
        "best": prediction.best,
        "candidates": prediction.singles,
        "mix": prediction.mix,
        "unit": prediction.unit,
        "difference": {"accuracy": gain, "low": low, "high": high, "noise": low <= 0 <= high},
        "enough_rows": prediction.enough,
        "agreement_with": agreement_with(rows),
        "self_agreement": next((row.self_agreement for row in rows if row.asked_twice), None),
        "spent": status.spent,
        "judge": reduce(add_usage, (grade["usage"] for grade in grades(rows)), NO_USAGE),
        "warnings": prediction.warnings,
    }
