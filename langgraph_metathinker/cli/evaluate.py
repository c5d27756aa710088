"""`metathinker eval` and `collect`."""

from typing import TYPE_CHECKING, Annotated

import typer

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.cli.common import (
    DEFAULT_BUDGET,
    JsonOption,
    MaxCallsOption,
    MaxSecondsOption,
    MaxTokensOption,
    ModelsOption,
    PriceOption,
    StylesOption,
    faults_in_one_line,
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
    OutOption,
    SeedOption,
    default_path,
    end,
    listed,
    models_and_prices,
    with_progress,
)
from langgraph_metathinker.cli.tables import print_judging, print_labels, print_summaries
from langgraph_metathinker.styles import DEFAULT_STYLES
from langgraph_metathinker.tuning.journal import locked
from langgraph_metathinker.vocabulary import Effort

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.experiment import Experiment
    from langgraph_metathinker.tuning.policies import Conditions

commands = typer.Typer()


@commands.command("eval")
def evaluate(
    data: DataArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            "-p",
            help="A style, one of the models, or auto, prompted or a router's file with an optional effort: "
            "auto@high. Repeat it, or use commas. Default: auto, beside cot or each of several models; "
            "in a replay, beside all that was recorded.",
        ),
    ] = None,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay",
            help="Use a collect file's replies, and no model. --model then picks the ladder from them.",
        ),
    ] = False,
    model: ModelsOption = None,
    price: PriceOption = None,
    judge: JudgeOption = None,
    checker: CheckerOption = None,
    effort: Annotated[Effort, typer.Option(help="For a policy that names none.")] = "medium",
    styles_file: StylesOption = None,
    limit: LimitOption = None,
    seed: SeedOption = None,
    concurrency: ConcurrencyOption = None,
    max_tokens: MaxTokensOption = DEFAULT_BUDGET.max_tokens,
    max_calls: MaxCallsOption = DEFAULT_BUDGET.max_calls,
    max_seconds: MaxSecondsOption = DEFAULT_BUDGET.max_seconds,
    max_output_tokens: MaxOutputTokensOption = None,
    max_total_tokens: MaxTotalTokensOption = None,
    max_total_cost: MaxTotalCostOption = None,
    out: OutOption = None,
    field: FieldOption = None,
    answer_as: AnswerAsOption = None,
    decimal: DecimalOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each policy's accuracy and cost. Run the same command again to resume."""
    with faults_in_one_line():
        from langgraph_metathinker.tuning.experiment import LiveExperiment
        from langgraph_metathinker.tuning.policies import Conditions, read_policy
        from langgraph_metathinker.tuning.summary import summarize

        if replay and (price or judge or checker or max_total_cost):
            raise ValueError(
                "A replay calls no model, and takes the recorded costs and grades. "
                "Leave out --price, --judge, --checker and --max-total-cost."
            )
        budget = Budget(max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds)
        names, prices = ([], {}) if replay else models_and_prices(model, price, judge)
        offer = styles_on_offer(styles_file)
        conditions = Conditions(names, offer, budget, max_output_tokens, seed, limit, prices, judge, checker)
        if replay:
            experiment = _replay(data, listed(policy), model or [], effort, conditions)
        else:
            wanted = listed(policy) or [*(conditions.candidates or ["cot"]), "auto"]
            styles, candidates = conditions.known_styles, conditions.candidates
            policies = [read_policy(each, styles, effort, candidates) for each in wanted]
            experiment = LiveExperiment(load_questions(data, field, answer_as, decimal), policies, conditions)

        path = out or default_path("replay" if replay else "eval", experiment.settings)
        totals = concurrency, max_total_tokens, max_total_cost
        with locked(path), with_progress(path, [*names, judge], *totals) as limits:
            if replay and not out:  # a replay is free, so it shows what the code does now
                path.unlink(missing_ok=True)
            results, status = experiment.run(path, limits)
        if as_json:
            print_json(summarize(results))
        elif results:
            several = len({result["dataset"] for result in results}) > 1
            print_summaries(summarize(results) + (summarize(results, pooled=True) if several else []))
        if not replay:
            print_judging([result["grade"] for result in results if "grade" in result])
        end(status)


@commands.command()
def collect(
    data: DataArgument,
    style: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeat it, or use commas. Default: every style on offer; "
            "with several models, auto, which is the style that auto chooses for each question."
        ),
    ] = None,
    model: ModelsOption = None,
    price: PriceOption = None,
    judge: JudgeOption = None,
    checker: CheckerOption = None,
    styles_file: StylesOption = None,
    accuracy_weight: Annotated[
        float,
        typer.Option("--lambda", min=0, max=1, help="The label's weight on being right, against length."),
    ] = 0.7,
    limit: LimitOption = None,
    seed: SeedOption = None,
    concurrency: ConcurrencyOption = None,
    max_tokens: MaxTokensOption = DEFAULT_BUDGET.max_tokens,
    max_calls: MaxCallsOption = DEFAULT_BUDGET.max_calls,
    max_seconds: MaxSecondsOption = DEFAULT_BUDGET.max_seconds,
    max_output_tokens: MaxOutputTokensOption = None,
    max_total_tokens: MaxTotalTokensOption = None,
    max_total_cost: MaxTotalCostOption = None,
    out: OutOption = None,
    field: FieldOption = None,
    answer_as: AnswerAsOption = None,
    decimal: DecimalOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record each model's or style's reply to every question, for `eval --replay`, `fit` and `sft`."""
    with faults_in_one_line():
        from langgraph_metathinker.tuning.collect import AUTO, Collection, grades, summarize_styles
        from langgraph_metathinker.tuning.policies import Conditions

        budget = Budget(max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds)
        names, prices = models_and_prices(model, price, judge)
        offer = styles_on_offer(styles_file)
        conditions = Conditions(names, offer, budget, max_output_tokens, seed, limit, prices, judge, checker)
        offered = [each if isinstance(each, str) else each.name for each in offer or DEFAULT_STYLES]
        styles = listed(style) or ([AUTO] if conditions.candidates else offered)
        collection = Collection(load_questions(data, field, answer_as, decimal), styles, conditions)

        path = out or default_path("collect", collection.settings)
        totals = concurrency, max_total_tokens, max_total_cost
        with locked(path), with_progress(path, [*names, judge], *totals) as limits:
            rows, status = collection.run(path, limits)
        if as_json:
            print_json(summarize_styles(rows, accuracy_weight))
        elif rows:
            print_labels(summarize_styles(rows, accuracy_weight))
        print_judging(grades(rows))
        end(status)


def _replay(
    files: list[str], wanted: list[str], ladder: list[str], effort: Effort, conditions: "Conditions"
) -> "Experiment":
    from langgraph_metathinker.tuning import collected
    from langgraph_metathinker.tuning.experiment import ReplayExperiment
    from langgraph_metathinker.tuning.policies import read_policy
    from langgraph_metathinker.tuning.replay import styles_to_offer
    from langgraph_metathinker.tuning.results import BASELINE, ORACLE

    recordings = collected.load_recordings(files)
    rows = [row for each in recordings.values() for row in each]
    # With a file of one model's styles, --model can only name that model, and changes nothing.
    if ladder and any(row.candidates or row.key_of(ladder[0]) for row in rows):
        recordings = {name: collected.with_candidates(each, ladder) for name, each in recordings.items()}
        rows = [row for each in recordings.values() for row in each]
    styles, candidates = styles_to_offer(rows), collected.recorded_candidates(rows)
    wanted = wanted or [*collected.fixed_choices(rows), "auto"]
    policies = [
        read_policy(each, styles, effort, candidates) for each in wanted if each not in (BASELINE, ORACLE)
    ]
    return ReplayExperiment(recordings, policies, conditions)
