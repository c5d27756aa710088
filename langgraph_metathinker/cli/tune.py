"""`metathinker tune`: measure candidates on an app's requests, and say what to deploy."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.prompt import Confirm

from langgraph_metathinker.budget import NO_USAGE, add_usage
from langgraph_metathinker.cli.common import (
    CHOOSING,
    JsonOption,
    default_model,
    err,
    faults_in_one_line,
    out,
    print_json,
    with_flags,
)
from langgraph_metathinker.cli.reading import DataArgument
from langgraph_metathinker.cli.running import RUN, Run, end, listed, shortfalls
from langgraph_metathinker.cli.tables import print_judging
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.spending import RunStatus

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.collected import Collected
    from langgraph_metathinker.tuning.conclusion import Conclusion
    from langgraph_metathinker.tuning.datasets import FeatureSample
    from langgraph_metathinker.tuning.runner import Runner
    from langgraph_metathinker.tuning.tuner import Study, Tuner

commands = typer.Typer()

REPLIES, REPORT = "replies.jsonl", "report.html"
ROWS = 500
"""Of each feature, unless --limit says otherwise. That many can rule out a loss of 1 point."""


@commands.command()
@with_flags
def tune(
    data: DataArgument,
    *,
    run: Run,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="What the app uses now. Default: the last --model."),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="Run your agent on each row, as function(model, row), and score what it returns.",
        ),
    ] = None,
    max_loss: Annotated[
        float | None, typer.Option(help="The points that a policy may lose against the baseline. Default: 1.")
    ] = None,
    folder: Annotated[
        Path, typer.Option("--out", "-o", help="The folder for the config, the report and the replies.")
    ] = Path("tuned"),
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: JsonOption = False,
    max_cost: Annotated[
        float | None,
        typer.Option(
            help="In place of --max-loss, find the best policy whose mean cost for a request is at most "
            "this, in dollars (priced tokens if no model has a price).",
            rich_help_panel=CHOOSING,
        ),
    ] = None,
    style: Annotated[
        list[str] | None,
        typer.Option(help="Also try this style. Repeat it, or use commas.", rich_help_panel=CHOOSING),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="An ONNX sentence encoder's folder or Hugging Face id.", rich_help_panel=CHOOSING),
    ] = None,
    rounds: Annotated[
        bool, typer.Option(help="Stop asking a candidate once it is clearly out.", rich_help_panel=RUN)
    ] = True,
) -> None:
    """Find what to deploy for each feature of your app, and what it saves. Run it again to resume."""
    with faults_in_one_line():
        from langgraph_metathinker.models.prices import is_priced
        from langgraph_metathinker.selection.routers.encoder import load_encoder
        from langgraph_metathinker.tuning import deployment
        from langgraph_metathinker.tuning.agent import AgentRunner, code_of, load_tasks
        from langgraph_metathinker.tuning.conclusion import Conclusion
        from langgraph_metathinker.tuning.experiment import check_styles
        from langgraph_metathinker.tuning.fitting.fitter import Target
        from langgraph_metathinker.tuning.report.tuning_page import write_tuning_page
        from langgraph_metathinker.tuning.runner import Runner
        from langgraph_metathinker.tuning.tuner import Tuner

        target = Target(max_cost=max_cost, max_loss=max_loss)
        if folder.is_file():
            raise ValueError(f"--out {folder} is a file. Name a folder.")
        if agent and (style or run.checker or run.judge or run.max_output_tokens):
            raise ValueError(
                "With --agent, your function makes the requests and gives the score. "
                "Leave out --style, --checker, --judge and --max-output-tokens."
            )
        if agent:
            features = load_tasks(data, agent, run.encoding, run.limit, run.seed or 0)
        else:
            features = run.features(data, run.limit or ROWS, run.seed or 0)
        if agent and not run.names():
            raise ValueError("With --agent, name the candidates with --model or --config.")
        names = run.names() or _proposed(features, baseline, yes)
        conditions = replace(run.conditions(names, baseline), agent=agent and code_of(agent))
        check_styles(listed(style), conditions)
        if any(map(is_priced, conditions.ladder.rungs)):
            conditions.require_prices(conditions.names, "Comparing dollars")
        if encoder:  # so that it cannot fail once the replies are paid for
            load_encoder(encoder)

        tuner = Tuner(conditions, target, listed(style), encoder, exhaustive=not rounds)
        studies, path = tuner.studies(features), folder / REPLIES
        with run.limits(path, conditions, lambda: _announce(tuner, runner, studies, agent, yes)) as limits:
            about = path, conditions, limits, tuner.baseline, conditions.method()
            runner: Runner = AgentRunner(agent, *about) if agent else Runner(*about)
            with runner:
                tuner.measure(runner, studies)
            outcomes = [(study, found) for study in studies if (found := tuner.assess(runner, study))]
            if not outcomes:
                end(runner.status)
                raise ValueError("The baseline has no graded reply, so there is nothing to compare with.")
            warnings = [*shortfalls(runner.status), *tuner.warnings(runner, studies)]
            if run.config and run.config.checkers:
                warnings.append("The config's checkers were not run. Retries that they cause will cost more.")
            conclusion = Conclusion(
                [found for _, found in outcomes],
                conditions.baseline_name,
                folder / deployment.CONFIG,
                warnings,
                unfinished=len(outcomes) < len(studies) or runner.status.is_stopped,
                audit=run.config.audit if run.config else None,
                is_agent=bool(agent),
            )
            if isinstance(runner, AgentRunner):
                outcomes = runner.by_feature(*outcomes[0])
            styles_file = run.styles_file or (run.config.styles if run.config else None)
            deployment.write_deployment(folder, tuner, outcomes, run.config, styles_file)
            write_tuning_page(folder / REPORT, conclusion)

        rows = [item.collected for study in studies for item in study.items[: study.asked]]
        _print(conclusion, runner.status, rows, as_json)


def _print(conclusion: "Conclusion", status: RunStatus, rows: Sequence["Collected"], as_json: bool) -> None:
    from langgraph_metathinker.tuning.deployment import ROUTER, pooled_figures

    config, report = conclusion.config, conclusion.config.with_name(REPORT)
    err.print(f"Tuning has cost {figures.spending(status.spent)} in all.")
    print_judging(rows)
    err.print(f"Wrote {config} and {report}", soft_wrap=True)
    if as_json:
        judge = reduce(add_usage, (grade["usage"] for row in rows for grade in row.verdicts), NO_USAGE)
        files = {"config_file": config, "router_file": config.with_name(ROUTER), "report_file": report}
        more = {"spent": status.spent, "judge": judge} | {name: str(file) for name, file in files.items()}
        print_json(conclusion.as_json() | pooled_figures(conclusion.features) | more)
        end(status)
    else:
        out.print("", *conclusion.lines, "", conclusion.code, sep="\n", soft_wrap=True)
        if status.fault:
            raise status.fault


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _proposed(features: Mapping[str, "FeatureSample"], baseline: str | None, yes: bool) -> list[str]:
    """The candidates when the user named none. A log goes only to providers that they name or confirm."""
    from langgraph_metathinker.tuning.shortlist import logged_baseline, shortlist

    questions = [question for sample in features.values() for question in sample.questions]
    named = baseline
    if not (baseline := baseline or logged_baseline(questions)):
        if not os.getenv("METATHINKER_MODEL") and any(each.logged or each.messages for each in questions):
            raise ValueError(
                "The log does not say which model answered. Name it with --baseline provider:name."
            )
        return [default_model()]
    proposed = [*shortlist(baseline, questions), baseline]
    err.print(
        f"The baseline is {baseline}. Cheaper models to try: {', '.join(proposed[:-1]) or 'none found'}.",
        soft_wrap=True,
    )

    def is_allowed(provider: str) -> bool:
        # --yes was given before the list was shown, so it confirms only the provider that wrote the log.
        is_baselines = provider == baseline.partition(":")[0]
        if provider == "local" or (is_baselines and (named or yes)):
            return True
        if yes or not _is_interactive():
            return False
        return Confirm.ask(f"Send requests from this log to {provider}?", console=err, default=is_baselines)

    providers = Counter(name.partition(":")[0] for name in reversed(proposed))
    allowed = set(filter(is_allowed, providers))
    names = [name for name in proposed if name.partition(":")[0] in allowed]
    flags = " ".join(f"--model {name}" for name in proposed)
    if baseline not in names or len(names) == 1:
        raise ValueError(f"Nothing was sent. Name the models to try, cheapest first, as in: {flags}")
    if left_out := [provider for provider in providers if provider not in allowed]:
        err.print(f"Nothing goes to {', '.join(left_out)}. To try them too, give: {flags}", soft_wrap=True)
    return names


def _announce(
    tuner: "Tuner", runner: "Runner", studies: Sequence["Study"], agent: str | None, yes: bool
) -> None:
    """Say what is about to be spent, and in a terminal ask whether to go on."""
    limit = runner.limits.max_total_cost
    if agent:
        text = (
            f"{agent} will run on up to {len(studies[0].items):,} tasks with each of "
            f"{len(studies[0].arms):,} models. Its tools will really run each time, so give them a sandbox."
        )
    else:
        replies, verdicts = tuner.estimate(runner, studies)
        text = f"Estimate: up to {replies['calls']:,} replies, about {figures.spending(replies)}"
        if verdicts["calls"]:
            text += (
                f", and up to {verdicts['calls']:,} calls to the judge, about {figures.spending(verdicts)}"
            )
        text += ". Poor candidates stop early, and a cheap one may be asked again for its confidence."
    stop = f"The run stops at {figures.dollars(limit)}." if limit else "--max-total-cost sets a limit."
    err.print(f"{text} {stop}", soft_wrap=True)
    if not yes and _is_interactive() and not Confirm.ask("Go on?", console=err, default=True):
        raise typer.Abort
