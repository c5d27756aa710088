"""`metathinker eval` and `collect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from langgraph_metathinker.cli.common import (
    CHOOSING,
    JsonOption,
    err,
    faults_in_one_line,
    print_json,
    with_flags,
)
from langgraph_metathinker.cli.reading import DataArgument
from langgraph_metathinker.cli.running import Run, end, listed
from langgraph_metathinker.cli.tables import print_judging, print_labels, print_summaries
from langgraph_metathinker.styles import DEFAULT_STYLES
from langgraph_metathinker.tuning.journal import locked
from langgraph_metathinker.vocabulary import Effort, digest

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.runs import Result

commands = typer.Typer()

TUNED = "tuned"
OutOption = Annotated[Path | None, typer.Option(help="The file of replies. Default: one in runs/.")]


@commands.command("eval")
@with_flags
def evaluate(
    data: DataArgument,
    *,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            "-p",
            help="A style, one of the models, tuned (the policies of --config), or auto, prompted or a "
            "router's file with an optional effort, as in auto@high. Repeat it, or use commas.",
        ),
    ] = None,
    run: Run,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Use a collect file's replies, and no model. --model picks among them."
        ),
    ] = False,
    effort: Annotated[
        Effort, typer.Option(help="For a policy that names none.", rich_help_panel=CHOOSING)
    ] = "medium",
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each policy's accuracy and cost. Run the same command again to resume."""
    with faults_in_one_line():
        from langgraph_metathinker.tuning import experiment
        from langgraph_metathinker.tuning.policies import AUTO, PolicySpec, read_policy
        from langgraph_metathinker.tuning.runs import results_of

        if replay:
            _print(_replay(data, listed(policy), effort, run, out), as_json)
            return
        conditions = run.conditions()
        names, is_tuned = conditions.names, bool(run.config and run.config.features)
        policies = [
            PolicySpec(TUNED, config_file=run.config_file)
            if is_tuned and each == TUNED
            else read_policy(each, conditions.known_styles, effort, names)
            for each in listed(policy)
            or [*(names if len(names) > 1 or is_tuned else ["cot"]), TUNED if is_tuned else AUTO]
        ]
        datasets = run.questions(data)
        path = out or _default_path("eval", [data, names])
        with run.limits(path, conditions) as limits:
            rows, status = experiment.evaluate(datasets, policies, conditions, path, limits)
        _print(results_of(rows), as_json)
        print_judging(rows)
        end(status)


@commands.command()
@with_flags
def collect(
    data: DataArgument,
    *,
    style: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeat it, or use commas. Default: every style on offer; "
            "with several models, auto, which is the style that auto chooses for each question."
        ),
    ] = None,
    run: Run,
    accuracy_weight: Annotated[
        float,
        typer.Option(
            "--lambda",
            min=0,
            max=1,
            help="The label's weight on being right, against length.",
            rich_help_panel=CHOOSING,
        ),
    ] = 0.7,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record each model's or style's reply to every question, for `eval --replay`, `fit` and `sft`."""
    with faults_in_one_line():
        from langgraph_metathinker.tuning import experiment
        from langgraph_metathinker.tuning.policies import AUTO
        from langgraph_metathinker.tuning.summary import summarize_styles

        conditions = run.conditions()
        offered = [
            each if isinstance(each, str) else each.name for each in conditions.styles or DEFAULT_STYLES
        ]
        styles = listed(style) or ([AUTO] if len(conditions.names) > 1 else offered)
        datasets = run.questions(data)
        path = out or _default_path("collect", [data, conditions.names])
        with run.limits(path, conditions) as limits:
            rows, status = experiment.collect(datasets, styles, conditions, path, limits)
        if as_json:
            print_json(summarize_styles(rows, accuracy_weight))
        elif rows:
            print_labels(summarize_styles(rows, accuracy_weight))
        print_judging(rows)
        end(status)


def _default_path(prefix: str, about: Any) -> Path:
    """A command with the same data and models finds its file again, and so the replies in it."""
    return Path("runs") / f"{prefix}-{digest(about)}.jsonl"


def _print(results: list["Result"], as_json: bool) -> None:
    from langgraph_metathinker.tuning.summary import summarize

    if as_json:
        print_json(summarize(results))
    elif results:
        several = len({result["dataset"] for result in results}) > 1
        print_summaries(summarize(results) + (summarize(results, pooled=True) if several else []))


def _replay(
    files: list[str], wanted: list[str], effort: Effort, run: Run, out: Path | None
) -> list["Result"]:
    from langgraph_metathinker.tuning import collected, experiment
    from langgraph_metathinker.tuning.policies import AUTO, Conditions, read_policy
    from langgraph_metathinker.tuning.replay import styles_to_offer
    from langgraph_metathinker.tuning.runs import BASELINE, ORACLE

    if run.prices or run.judge or run.checker or run.max_total_cost:
        raise ValueError(
            "A replay calls no model, and takes the recorded costs and grades. "
            "Leave out --price, --judge, --checker and --max-total-cost."
        )
    conditions = Conditions((), run.styles(), run.budget(), run.max_output_tokens, run.seed, run.limit)
    recordings = collected.load_recordings(files)
    if names := run.names():
        recordings = {name: collected.with_candidates(each, names) for name, each in recordings.items()}
    rows = [row for each in recordings.values() for row in each]
    styles, candidates = styles_to_offer(rows), collected.recorded_candidates(rows)
    policies = [
        read_policy(each, styles, effort, candidates)
        for each in wanted or [*collected.fixed_choices(rows), AUTO]
        if each not in (BASELINE, ORACLE)
    ]
    settings = experiment.describe_replay(recordings, policies, conditions)
    path = out or _default_path("replay", settings)
    with locked(path):
        results = experiment.replay(recordings, policies, conditions)
        experiment.save_replay(results, recordings, settings, path)
    err.print(f"Results are in {path}", soft_wrap=True)
    return results
