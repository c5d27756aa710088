"""`eval` and `collect`: every policy on every question, live or replayed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from langgraph_metathinker.tuning.collected import Collected, recorded_candidates, stored_response
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.journal import Journal
from langgraph_metathinker.tuning.old_files import own_rows
from langgraph_metathinker.tuning.policies import AUTO, NONE, Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.replay import players
from langgraph_metathinker.tuning.runner import Item, Job, Runner, items_of
from langgraph_metathinker.tuning.runs import REFERENCE, Result, response_of
from langgraph_metathinker.tuning.spending import RunLimits, RunStatus
from langgraph_metathinker.vocabulary import digest, unknown

Datasets = Mapping[str, Sequence[Question]]

# Policies take turns on this many questions at a time. A run that is stopped early still has pairs to
# compare, and within a turn a server can reuse the prompt that it has cached.
_TURN = 10


def evaluate(
    datasets: Datasets, policies: Sequence[PolicySpec], conditions: Conditions, path: Path, limits: RunLimits
) -> tuple[list[Collected], RunStatus]:
    """Questions with no answer add the policy `reference`: the baseline's second reply to some of them."""
    reference = PolicySpec(REFERENCE, effort="low", candidate=conditions.baseline_name)
    items = _items(datasets, conditions)
    jobs: list[Job] = [
        (item, [policy])
        for start in range(0, len(items), _TURN)
        for policy in [*policies, reference]
        for item in items[start : start + _TURN]
        if policy is not reference or (item.is_repeated and conditions.needs_reference(item.question))
    ]
    return _run(
        items, jobs, Runner(path, conditions, limits, reference, conditions.describe(datasets, policies))
    )


def collect(
    datasets: Datasets, styles: Sequence[str], conditions: Conditions, path: Path, limits: RunLimits
) -> tuple[list[Collected], RunStatus]:
    """Each candidate answers in each style. With several candidates, they also state their confidence."""
    check_styles(styles, conditions)
    is_ladder = len(conditions.candidates) > 1
    policies = [
        PolicySpec(
            f"{name}/" * is_ladder + ("{style}" if style == AUTO else style),
            effort="low",
            style=None if style == AUTO else style,
            candidate=name,
            confidence=is_ladder,
        )
        for name in conditions.names
        for style in sorted(styles, key=lambda style: style != AUTO)
    ]
    reference = next(each for each in policies if each.candidate == conditions.baseline_name)
    items = _items(datasets, conditions)
    runner = Runner(path, conditions, limits, reference, conditions.describe(datasets, []))
    return _run(items, [(item, policies) for item in items], runner)


def check_styles(styles: Sequence[str], conditions: Conditions) -> None:
    valid = list(dict.fromkeys([*conditions.known_styles, AUTO, NONE]))
    for style in styles:
        if style not in valid:
            raise unknown("style", style, valid)


def replay(
    recordings: Mapping[str, Sequence[Collected]], policies: Sequence[PolicySpec], conditions: Conditions
) -> list[Result]:
    """Adds the policies `oracle` and, where `cot` was recorded, `baseline`."""
    return [
        player.play(row)
        for rows in recordings.values()
        for player in players(rows, policies, conditions).values()
        for row in conditions.sample(rows)
        if player.can_play(row)
    ]


def describe_replay(
    recordings: Mapping[str, Sequence[Collected]], policies: Sequence[PolicySpec], conditions: Conditions
) -> Row:
    questions = {name: [row.question for row in rows] for name, rows in recordings.items()}
    names = recorded_candidates([row for rows in recordings.values() for row in rows])
    replies = {
        name: digest([[row.question.text, [each.text for each in row.responses.values()]] for row in rows])
        for name, rows in recordings.items()
    }
    about = {"model": ", ".join(names), "candidates": names if len(names) > 1 else [], "datasets": replies}
    return conditions.describe(questions, policies) | about | {"replay": True}


def save_replay(
    results: Sequence[Result], recordings: Mapping[str, Sequence[Collected]], settings: Row, path: Path
) -> None:
    """A replay is free, so it starts afresh and shows what the code does now."""
    if not all(row.get("settings", {}).get("replay") for row in own_rows(path)):
        raise ValueError(f"{path} holds replies that were paid for. Give the replay another --out.")
    recorded = {(name, row.question.id): row for name, rows in recordings.items() for row in rows}
    rows: dict[str, Row] = {}
    for result in results:
        source, key = recorded[result["dataset"], result["id"]], digest([result["dataset"], result["id"]])
        if key not in rows:
            reference = result.get("reference")
            rows[key] = {"dataset": source.dataset, **source.question.stored(), "kind": source.kind}
            rows[key] |= {"reference": reference and {**reference, "key": REFERENCE, "asked_twice": False}}
        reply = replace(
            response_of(result["reasoning"]),
            score=result.get("score", result["correct"]),
            grade=result.get("grade"),
            effort=result["effort"],  # type: ignore[arg-type]
        )
        responses = rows[key].setdefault("responses", {})
        responses[result["policy"]] = {"id": result["policy"], **stored_response(reply)}
    Journal.of(path, rows, settings).save()


def _items(datasets: Datasets, conditions: Conditions) -> list[Item]:
    named = {
        name: [replace(each, dataset=name) for each in questions] for name, questions in datasets.items()
    }
    return [
        item
        for items in items_of({name: conditions.sample(each) for name, each in named.items()}).values()
        for item in items
    ]


def _run(items: Sequence[Item], jobs: Sequence[Job], runner: Runner) -> tuple[list[Collected], RunStatus]:
    with runner:
        runner.measure(jobs)
    return [item.collected for item in items if item.responses], runner.status
