"""Every policy on every question, live or replayed, with each result appended to a run file."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

from langgraph_metathinker.evaluation.collected import Collected, recorded_styles
from langgraph_metathinker.evaluation.conditions import Asker, Conditions
from langgraph_metathinker.evaluation.files import Row
from langgraph_metathinker.evaluation.journal import Journal, digest
from langgraph_metathinker.evaluation.policies import Policy
from langgraph_metathinker.evaluation.questions import Question
from langgraph_metathinker.evaluation.replay import Player, baseline
from langgraph_metathinker.evaluation.results import BASELINE, ORACLE, Result, graded
from langgraph_metathinker.evaluation.run_file import read_run
from langgraph_metathinker.evaluation.workers import Pace, Tally, work_through

# Policies take turns in rounds of this many questions. A run that is stopped early still has pairs to
# compare, and within a round a server can reuse the prompt that it has cached.
ROUND = 10


@dataclass(frozen=True)
class Trial:
    dataset: str
    policy: str
    id: str
    position: int
    run: Callable[[], Awaitable[Result]]


@dataclass(frozen=True)
class Experiment:
    settings: Row
    trials: list[Trial]
    prepare: Callable[[], None] = lambda: None
    """Loads the model. It is called only if there is work to do."""

    def run(self, path: Path, pace: Pace) -> tuple[list[Result], Tally]:
        """Run the trials that the file lacks, and return the results of all that are done."""
        journal = Journal(path, "run", self.settings)
        stored = [] if journal.is_empty else read_run(path).results
        results = {(each["dataset"], each["policy"], each["id"]): each for each in stored}
        pending = [each for each in self.trials if (each.dataset, each.policy, each.id) not in results]
        pending.sort(key=lambda trial: trial.position // ROUND)
        tally = Tally(len(self.trials), len(self.trials) - len(pending), sum(map(_tokens, stored)))

        async def run_trial(trial: Trial) -> int:
            result = await trial.run()
            if journal.is_empty:  # not earlier, or a misspelt model would claim the file
                journal.append(journal.stamp)
            journal.append(result)
            results[trial.dataset, trial.policy, trial.id] = result
            return _tokens(result)

        if pending:
            self.prepare()
            journal.prepare()
            work_through([partial(run_trial, trial) for trial in pending], tally, pace)
        keys = ((trial.dataset, trial.policy, trial.id) for trial in self.trials)
        return [results[key] for key in keys if key in results], tally


def live_experiment(
    datasets: Mapping[str, Sequence[Question]], policies: Sequence[Policy], conditions: Conditions
) -> Experiment:
    askers: dict[str, Asker] = {}

    def prepare() -> None:
        askers.update({policy.name: Asker(policy, conditions) for policy in policies})

    async def ask(dataset: str, policy: Policy, question: Question) -> Result:
        return graded(dataset, question, policy.name, policy.effort, await askers[policy.name].ask(question))

    trials = [
        Trial(dataset, policy.name, question.id, position, partial(ask, dataset, policy, question))
        for dataset, questions in datasets.items()
        for policy in policies
        for position, question in enumerate(conditions.sample(questions))
    ]
    contents = {
        dataset: digest([astuple(each) for each in questions]) for dataset, questions in datasets.items()
    }
    return Experiment(_settings(conditions, contents, policies) | {"replay": False}, trials, prepare)


def replay_experiment(
    datasets: Mapping[str, Sequence[Collected]], policies: Sequence[Policy], conditions: Conditions
) -> Experiment:
    """The baseline and the oracle are added to the policies."""

    async def play(player: Callable[[Collected], Result], row: Collected) -> Result:
        return player(row)

    trials = [
        Trial(dataset, name, row.question.id, position, partial(play, player, row))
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
    return Experiment(_settings(conditions, contents, policies) | recording, trials)


def _players(
    recorded: Sequence[str], policies: Sequence[Policy], conditions: Conditions
) -> dict[str, Callable[[Collected], Result]]:
    def player(policy: Policy) -> Player:
        own = list(conditions.known_styles.values())
        return Player(policy, recorded, own, conditions.budget, conditions.max_output_tokens)

    players: dict[str, Callable[[Collected], Result]] = {each.name: player(each).play for each in policies}
    if "cot" in recorded:
        players[BASELINE] = baseline
    oracle = player(Policy(ORACLE, effort="low"))
    return players | {ORACLE: lambda row: oracle.play(row, row.label(among=recorded))}


def _settings(conditions: Conditions, contents: Mapping[str, str], policies: Sequence[Policy]) -> Row:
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
