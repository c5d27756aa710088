"""`eval`: every policy on every question, live or replayed, with each result appended to a run file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.tuning.collected import Collected, recorded_candidates
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.journal import Journal, digest, prepare
from langgraph_metathinker.tuning.live import LiveRun, line_name, live_run
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.replay import players
from langgraph_metathinker.tuning.results import REFERENCE, Reference, Result, new_result, read_run
from langgraph_metathinker.tuning.workers import RunLimits, RunStatus, run_jobs

# Policies take turns in rounds of this many questions. A run that is stopped early still has pairs to
# compare, and within a round a server can reuse the prompt that it has cached.
ROUND = 10


@dataclass(frozen=True)
class Measurement:
    """One question under one policy, still to be run."""

    dataset: str
    policy: str
    question: Question
    position: int

    @property
    def key(self) -> tuple[str, str, str]:
        return self.dataset, self.policy, self.question.id


class Experiment:
    """The measurements of one run file. A subclass says how they are made."""

    def __init__(self, settings: Row, policies: Sequence[PolicySpec], planned: Mapping[str, int]) -> None:
        self.settings: Row = settings | {
            "policies": {policy.name: policy.effort for policy in policies},
            "routers": {policy.name: policy.router_digest for policy in policies if policy.router_digest},
        }
        self.measurements: list[Measurement] = []
        self._planned = planned

    def run(self, path: Path, limits: RunLimits) -> tuple[list[Result], RunStatus]:
        """Make the measurements that the file lacks, and return the results of all that are done."""
        journal = Journal(path, "run", self.settings)
        stored = [] if journal.is_empty else read_run(path).results
        results = {(each["dataset"], each["policy"], each["id"]): each for each in stored}
        pending = [each for each in self.measurements if each.key not in results]
        pending.sort(key=lambda each: each.position // ROUND)
        status = RunStatus(len(self.measurements), len(self.measurements) - len(pending), _spent(stored))

        def store(result: Result) -> None:
            if journal.is_empty:  # written late, so that a run that never got a reply can change its settings
                journal.append({**journal.stamp, "planned": self._planned})
            journal.append(result)
            results[result["dataset"], result["policy"], result["id"]] = result

        if pending:
            self._measure(pending, store, path, stored, status, limits)
        return [results[each.key] for each in self.measurements if each.key in results], status

    def _measure(
        self,
        pending: Sequence[Measurement],
        store: Callable[[Result], None],
        path: Path,
        stored: Sequence[Result],
        status: RunStatus,
        limits: RunLimits,
    ) -> None:
        raise NotImplementedError


class LiveExperiment(Experiment):
    """Questions with no answer add the policy `reference`: the last model's second reply to some of them."""

    def __init__(
        self,
        datasets: Mapping[str, Sequence[Question]],
        policies: Sequence[PolicySpec],
        conditions: Conditions,
    ) -> None:
        samples = {dataset: conditions.sample(questions) for dataset, questions in datasets.items()}
        planned = {dataset: len(sample) for dataset, sample in samples.items()}
        super().__init__(conditions.settings(datasets) | {"replay": False}, policies, planned)
        self._conditions = conditions
        self._policies = {policy.name: policy for policy in policies}
        last = next(reversed(conditions.candidates), None)
        self._first_reply, second_reply = (
            PolicySpec(name, effort="low", candidate=last) for name in (f"{REFERENCE}, first", REFERENCE)
        )
        if "reference" in self.settings:
            self._policies |= {policy.name: policy for policy in (self._first_reply, second_reply)}
        for dataset, sample in samples.items():
            repeated = conditions.repeated(sample)
            for name in dict.fromkeys([*(policy.name for policy in policies), REFERENCE]):
                self.measurements += [
                    Measurement(dataset, name, question, position)
                    for position, question in enumerate(sample)
                    if name in self.settings["policies"] or question.id in repeated
                ]

    def _measure(
        self,
        pending: Sequence[Measurement],
        store: Callable[[Result], None],
        path: Path,
        stored: Sequence[Result],
        status: RunStatus,
        limits: RunLimits,
    ) -> None:
        references = {
            line_name(each["dataset"], each["id"]): each["reference"]
            for each in stored
            if "reference" in each
        }
        written = {*references, *(line_name(each["dataset"], each["policy"], each["id"]) for each in stored)}

        async def reference_for(live: LiveRun, line: str, question: Question) -> Reference | None:
            if line not in references and self._conditions.needs_reference(question):
                references[line] = live.as_reference(
                    question, await live.ask(line, self._first_reply, question)
                )
            return references.get(line)

        async def measure(live: LiveRun, each: Measurement) -> None:
            policy, question = self._policies[each.policy], each.question
            line, reference_line = line_name(*each.key), line_name(each.dataset, question.id)
            reference = await reference_for(live, reference_line, question)
            reasoning = await live.ask(line, policy, question)
            correct, grade = await live.grade(line, question, reasoning, reference)
            result = new_result(each.dataset, question, policy.name, policy.effort, reasoning, correct)
            if grade:
                result["grade"] = grade
            if reference:
                result["reference"], result["gold"] = reference, reference["answer"] or ""
            store(result)
            live.meter.mark_written(line, reference_line)

        with live_run(self._conditions, self._policies.values(), path, written, status, limits) as live:
            run_jobs([partial(measure, live, each) for each in pending], status, limits)


class ReplayExperiment(Experiment):
    """Adds the policies `oracle` and, where `cot` was recorded, `baseline`."""

    def __init__(
        self,
        datasets: Mapping[str, Sequence[Collected]],
        policies: Sequence[PolicySpec],
        conditions: Conditions,
    ) -> None:
        samples = {dataset: conditions.sample(rows) for dataset, rows in datasets.items()}
        planned = {dataset: len(sample) for dataset, sample in samples.items()}
        super().__init__(conditions.settings({}) | _recording_settings(datasets), policies, planned)
        self._plays: dict[tuple[str, str, str], Callable[[], Result]] = {}
        for dataset, sample in samples.items():
            for name, player in players(datasets[dataset], policies, conditions).items():
                for position, row in enumerate(sample):
                    if player.can_play(row):
                        self.measurements.append(Measurement(dataset, name, row.question, position))
                        self._plays[self.measurements[-1].key] = partial(player.play, row)

    def _measure(
        self,
        pending: Sequence[Measurement],
        store: Callable[[Result], None],
        path: Path,
        stored: Sequence[Result],
        status: RunStatus,
        limits: RunLimits,
    ) -> None:
        async def measure(each: Measurement) -> None:
            result = self._plays[each.key]()
            store(result)
            status.spent = add_usage(status.spent, result["reasoning"]["usage"])

        prepare(path)
        run_jobs([partial(measure, each) for each in pending], status, limits)


def _recording_settings(datasets: Mapping[str, Sequence[Collected]]) -> Row:
    rows = [row for rows in datasets.values() for row in rows]
    candidates = recorded_candidates(rows)
    references = (row.reference_reply["candidate"] for row in rows if row.reference_reply)
    newer = {"candidates": candidates, "reference": next(references, None)}
    return {
        "model": ", ".join(candidates or sorted({row.model for row in rows if row.model})) or None,
        "datasets": {
            dataset: digest(
                [
                    [row.question.fingerprint(), [each.recorded_text for each in row.responses.values()]]
                    for row in rows
                ]
            )
            for dataset, rows in datasets.items()
        },
        "replay": True,
        **{name: value for name, value in newer.items() if value},
    }


def _spent(results: Sequence[Result]) -> Usage:
    """What the results cost to get: their own calls, the judge's, and each reference once."""
    references = {(each["dataset"], each["id"]): each["reference"] for each in results if "reference" in each}
    usages = [
        *(each["reasoning"]["usage"] for each in results),
        *(each["grade"]["usage"] for each in results if "grade" in each),
        *(each["usage"] for each in references.values()),
    ]
    return reduce(add_usage, usages, NO_USAGE)
