"""`metathinker eval`, `collect` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.cli.common import (
    DEFAULT_BUDGET,
    JsonOption,
    MaxCallsOption,
    MaxSecondsOption,
    MaxTokensOption,
    ModelOption,
    StylesOption,
    err,
    faults_in_one_line,
    model_name,
    print_json,
    styles_on_offer,
)
from langgraph_metathinker.cli.running import (
    ConcurrencyOption,
    DataArgument,
    LimitOption,
    MaxOutputTokensOption,
    MaxTotalTokensOption,
    OutOption,
    SeedOption,
    default_path,
    end,
    listed,
    with_progress,
)
from langgraph_metathinker.cli.tables import print_labels, print_summaries
from langgraph_metathinker.styles import DEFAULT_STYLES
from langgraph_metathinker.vocabulary import Effort, unknown

commands = typer.Typer()


@commands.command("eval")
def evaluate(
    data: DataArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            "-p",
            help="A style, auto, prompted or a router's file, with an optional effort: auto@high. "
            "Repeat it, or use commas. Default: cot and auto; in a replay, every recorded style and auto.",
        ),
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Use a collect file's replies, and no model.")
    ] = False,
    model: ModelOption = None,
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
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each policy's accuracy and cost. Run the same command again to resume."""
    with faults_in_one_line():
        from langgraph_metathinker.evaluation.collected import recorded_styles
        from langgraph_metathinker.evaluation.datasets import load_datasets, load_recordings
        from langgraph_metathinker.evaluation.experiment import live_experiment, replay_experiment
        from langgraph_metathinker.evaluation.policies import Conditions, read_policy
        from langgraph_metathinker.evaluation.results import BASELINE, ORACLE
        from langgraph_metathinker.evaluation.summary import summarize

        budget = Budget(max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds)
        name = None if replay else model_name(model)
        conditions = Conditions(name, styles_on_offer(styles_file), budget, max_output_tokens, seed, limit)
        if replay:
            recordings = load_recordings(data)
            styles = recorded_styles([row for rows in recordings.values() for row in rows])
            names = [each for each in listed(policy) or [*styles, "auto"] if each not in (BASELINE, ORACLE)]
            policies = [read_policy(each, styles, effort) for each in names]
            experiment = replay_experiment(recordings, policies, conditions)
        else:
            names = listed(policy) or ["cot", "auto"]
            policies = [read_policy(each, conditions.known_styles, effort) for each in names]
            experiment = live_experiment(load_datasets(data), policies, conditions)

        path = out or default_path("replay" if replay else "eval", experiment.settings)
        if replay and not out:  # a replay is free, so it shows what the code does now
            path.unlink(missing_ok=True)
        with with_progress(path, name, concurrency, max_total_tokens) as limits:
            results, status = experiment.run(path, limits)
        if as_json:
            print_json(summarize(results))
        elif results:
            several = len({result["dataset"] for result in results}) > 1
            print_summaries(summarize(results) + (summarize(results, pooled=True) if several else []))
        end(status)


@commands.command()
def collect(
    data: DataArgument,
    style: Annotated[
        list[str] | None, typer.Option(help="Repeat it, or use commas. Default: every style on offer.")
    ] = None,
    model: ModelOption = None,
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
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record every style's reply to every question, for `eval --replay`, `fit` and `sft`."""
    with faults_in_one_line():
        from langgraph_metathinker.evaluation.collect import Collection, summarize_styles
        from langgraph_metathinker.evaluation.datasets import load_datasets
        from langgraph_metathinker.evaluation.policies import Conditions

        budget = Budget(max_tokens=max_tokens, max_calls=max_calls, max_seconds=max_seconds)
        name, offer = model_name(model), styles_on_offer(styles_file)
        conditions = Conditions(name, offer, budget, max_output_tokens, seed, limit)
        styles = listed(style) or [
            each if isinstance(each, str) else each.name for each in offer or DEFAULT_STYLES
        ]
        for each in styles:
            if each not in conditions.known_styles:
                raise unknown("style", each, conditions.known_styles)
        collection = Collection(load_datasets(data), styles, conditions)

        path = out or default_path("collect", collection.settings)
        with with_progress(path, name, concurrency, max_total_tokens) as limits:
            rows, status = collection.run(path, limits)
        if as_json:
            print_json(summarize_styles(rows, accuracy_weight))
        elif rows:
            print_labels(summarize_styles(rows, accuracy_weight))
        end(status)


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
