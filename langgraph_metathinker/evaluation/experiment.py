"""Every policy on every question, live or replayed, with each result appended to a run file."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

from langgraph_metathinker.evaluation.collected import Collected, recorded_styles
from langgraph_metathinker.evaluation.files import Row
from langgraph_metathinker.evaluation.journal import Journal, digest
from langgraph_metathinker.evaluation.policies import Conditions, LivePolicy, PolicySpec
from langgraph_metathinker.evaluation.questions import Question
from langgraph_metathinker.evaluation.replay import Player, baseline
from langgraph_metathinker.evaluation.results import BASELINE, ORACLE, Result, graded, read_run
from langgraph_metathinker.evaluation.workers import RunLimits, RunStatus, run_jobs

# Policies take turns in rounds of this many questions. A run that is stopped early still has pairs to
# compare, and within a round a server can reuse the prompt that it has cached.
ROUND = 10


@dataclass(frozen=True)
class Measurement:
    dataset: str
    policy: str
    id: str
    position: int
    run: Callable[[], Awaitable[Result]]


@dataclass(frozen=True)
class Experiment:
    settings: Row
    measurements: list[Measurement]
    prepare: Callable[[], None] = lambda: None
    """Loads the model. It is called only if there is work to do."""

    def run(self, path: Path, limits: RunLimits) -> tuple[list[Result], RunStatus]:
        """Run the measurements that the file lacks, and return the results of all that are done."""
        journal = Journal(path, "run", self.settings)
        stored = [] if journal.is_empty else read_run(path).results
        results = {(each["dataset"], each["policy"], each["id"]): each for each in stored}
        pending = [each for each in self.measurements if (each.dataset, each.policy, each.id) not in results]
        pending.sort(key=lambda measurement: measurement.position // ROUND)
        status = RunStatus(
            len(self.measurements), len(self.measurements) - len(pending), sum(map(_tokens, stored))
        )

        async def measure(measurement: Measurement) -> int:
            result = await measurement.run()
            if (
                journal.is_empty
            ):  # written late, so that a run that never got a reply leaves no settings behind
                journal.append(journal.stamp)
            journal.append(result)
            results[measurement.dataset, measurement.policy, measurement.id] = result
            return _tokens(result)

        if pending:
            self.prepare()
            journal.prepare()
            run_jobs([partial(measure, measurement) for measurement in pending], status, limits)
        keys = (
            (measurement.dataset, measurement.policy, measurement.id) for measurement in self.measurements
        )
        return [results[key] for key in keys if key in results], status


def live_experiment(
    datasets: Mapping[str, Sequence[Question]], policies: Sequence[PolicySpec], conditions: Conditions
) -> Experiment:
    live: dict[str, LivePolicy] = {}

    def prepare() -> None:
        live.update({policy.name: LivePolicy(policy, conditions) for policy in policies})

    async def ask(dataset: str, policy: PolicySpec, question: Question) -> Result:
        return graded(dataset, question, policy.name, policy.effort, await live[policy.name].ask(question))

    measurements = [
        Measurement(dataset, policy.name, question.id, position, partial(ask, dataset, policy, question))
        for dataset, questions in datasets.items()
        for policy in policies
        for position, question in enumerate(conditions.sample(questions))
    ]
    contents = {
        dataset: digest([astuple(each) for each in questions]) for dataset, questions in datasets.items()
    }
    return Experiment(_settings(conditions, contents, policies) | {"replay": False}, measurements, prepare)


def replay_experiment(
    datasets: Mapping[str, Sequence[Collected]], policies: Sequence[PolicySpec], conditions: Conditions
) -> Experiment:
    """The baseline and the oracle are added to the policies."""

    async def play(player: Callable[[Collected], Result], row: Collected) -> Result:
        return player(row)

    measurements = [
        Measurement(dataset, name, row.question.id, position, partial(play, player, row))
        for dataset, rows in datasets.items()
        for name, player in _players(recorded_styles(rows), policies, conditions).items()
        for position, row in enumerate(conditions.sample(rows))
    ]
    contents = {
        dataset: digest(
            [[astuple(row.question), [each.text for each in row.responses.values()]] for row in rows]
        )
        for dataset, rows in datasets.items()
    }
    models = sorted({row.model for rows in datasets.values() for row in rows if row.model})
    recording = {"model": ", ".join(models) or None, "replay": True}
    return Experiment(_settings(conditions, contents, policies) | recording, measurements)


def _players(
    recorded: Sequence[str], policies: Sequence[PolicySpec], conditions: Conditions
) -> dict[str, Callable[[Collected], Result]]:
    def player(policy: PolicySpec) -> Player:
        own = list(conditions.known_styles.values())
        return Player(policy, recorded, own, conditions.budget, conditions.max_output_tokens)

    players: dict[str, Callable[[Collected], Result]] = {each.name: player(each).play for each in policies}
    if "cot" in recorded:
        players[BASELINE] = baseline
    oracle = player(PolicySpec(ORACLE, effort="low"))
    return players | {ORACLE: lambda row: oracle.play(row, row.label(among=recorded))}


def _settings(conditions: Conditions, contents: Mapping[str, str], policies: Sequence[PolicySpec]) -> Row:
    routers = {each.name: each.selector for each in policies if isinstance(each.selector, Path)}
    return {
        **conditions.settings(),
        "datasets": contents,
        "policies": {policy.name: policy.effort for policy in policies},
        "routers": {name: digest(path.read_bytes().hex()) for name, path in routers.items()},
    }


def _tokens(result: Result) -> int:
    usage = result["reasoning"]["usage"]
    return usage["input_tokens"] + usage["output_tokens"]
