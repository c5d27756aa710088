"""`tune`: measure each feature's arms in rounds, and fit and assess a policy for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import fmean

from langchain_core.messages import ToolMessage

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.features.grouping import OTHER
from langgraph_metathinker.models.ladder import is_too_small_for_confidence
from langgraph_metathinker.tuning import pricing
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.datasets import FeatureSample
from langgraph_metathinker.tuning.fitting.fitter import Fit, Target, fit
from langgraph_metathinker.tuning.policies import AUTO, NONE, Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.rounds import Rounds
from langgraph_metathinker.tuning.runner import Item, Job, Runner, items_of
from langgraph_metathinker.tuning.shortlist import is_same_model
from langgraph_metathinker.tuning.verdicts import CONFIDENCE, Assessment

_MOST_MISSING = 0.05
"""A feature with more of its rows awaiting a retry cannot be deployed."""
_ROWS_TO_COUNT = 30
"""Where the log has no token counts, the baseline is asked again this often, to tell what it costs."""


@dataclass
class Study:
    """One feature's rows, and the arms that are tried on them."""

    name: str
    sample: FeatureSample
    items: list[Item]
    arms: dict[str, PolicySpec]
    rounds: Rounds
    asked: int = 0
    """How many of the rows any arm has been asked on."""
    deferred: list[Item] = field(default_factory=list)
    """Logged rows on which the baseline is asked again only once some arm has a miss to excuse."""

    @property
    def is_idle(self) -> bool:
        return self.name == OTHER and len(self.arms) == 1

    def jobs(self, wanted: Mapping[str, int], done: Mapping[str, int]) -> list[tuple[int, Job]]:
        """What a round adds, each with its row's place."""
        self.asked = max([self.asked, *wanted.values()])
        return [
            (place, (self.items[place], [self.arms[arm]]))
            for arm in self.arms
            for place in range(done.get(arm, 0), wanted.get(arm, 0))
        ]

    def due_again(self) -> list[Item]:
        """After the first miss, the deferred rows that the rounds have passed. Later ones come in turn."""
        so_far = self.items[: self.asked]
        if all(each.correct for item in so_far for each in item.responses.values()):
            return []
        deferred, self.deferred = self.deferred, []
        for item in deferred:
            item.is_repeated = True
        return [item for item in so_far if item in deferred]


@dataclass(frozen=True)
class Tuner:
    """What a run tries, and what it aims at.

    Args:
        conditions: The candidates and the baseline.
        target: What the policy may lose or cost.
        styles: Each candidate is also tried in these.
        encoder: For the fitter.
        exhaustive: Ask every arm on every row, with no rounds.
    """

    conditions: Conditions
    target: Target
    styles: Sequence[str] = ()
    encoder: str | None = None
    exhaustive: bool = False

    @property
    def is_agent(self) -> bool:
        """A row is a whole run of an agent, so one candidate must answer all of it."""
        return bool(self.conditions.agent)

    @property
    def baseline(self) -> PolicySpec:
        return _arm(self.conditions.baseline_name, NONE)

    def studies(self, features: Mapping[str, FeatureSample]) -> list[Study]:
        items = items_of({name: sample.questions for name, sample in features.items()})
        # No request is recognised as `other`, so nothing is spent on it unless it is all that there is.
        names = dict.fromkeys(features, self.conditions.names)
        if len(features) > 1 and OTHER in features and not features[OTHER].signature:
            names[OTHER] = [self.conditions.baseline_name]
        return [self._study(name, sample, items[name], names[name]) for name, sample in features.items()]

    def measure(self, runner: Runner, studies: Sequence[Study]) -> None:
        """All features go through their rounds together, so that a run which stops early has some of each."""
        for study in studies:
            logged = [item for item in study.items if item.is_repeated and runner.is_logged(item)]
            needed = [item for item in logged if not runner.is_counted(item)][:_ROWS_TO_COUNT]
            study.deferred = [item for item in logged if item not in needed]
            for item in study.deferred:
                item.is_repeated = False
        done: list[dict[str, int]] = [{} for _ in studies]
        while True:
            wanted = [study.rounds.next(self._rows(runner, study)) for study in studies]
            jobs = [
                job for each in zip(studies, wanted, done, strict=True) for job in each[0].jobs(*each[1:])
            ]
            if not jobs:
                break
            runner.measure(_in_order(jobs))
            runner.measure([(item, [self.baseline]) for study in studies for item in study.due_again()])
            done = [before | now for before, now in zip(done, wanted, strict=True)]
            if runner.status.is_stopped:
                return
        jobs = [job for study in studies for job in study.jobs(self._add_confident_arms(runner, study), {})]
        runner.measure(_in_order(jobs))

    def assess(self, runner: Runner, study: Study) -> Assessment | None:
        """None if the baseline has no graded reply."""
        if not (rows := [row for row in self._rows(runner, study) if self.baseline.name in row.responses]):
            return None
        fitted = self.fit(rows, study).within_bound(1 - (1 - CONFIDENCE) / study.rounds.contenders)
        is_unfinished = study.asked < len(study.items) and fitted.fixed != fitted.baseline
        assessment = Assessment(
            study.name,
            fitted,
            1 if self.target.max_loss is None else self.target.max_loss,
            contenders=study.rounds.contenders,
            dropped=study.rounds.dropped,
            is_tool_loop=not self.is_agent and any(map(_is_step, study.sample.questions)),
            is_partial=len(fitted.final) < (1 - _MOST_MISSING) * study.asked
            or (runner.status.is_stopped and is_unfinished),
            requests=study.sample.count,
        )
        if self.target.max_loss is None:  # whoever sets a cost accepts the loss that it brings
            return replace(assessment, max_loss=max(1, ceil(assessment.loss + 1)))
        return assessment

    def fit(self, rows: Sequence[Collected], study: Study) -> Fit:
        return fit(
            rows,
            Target() if study.is_idle else self.target,
            baseline=self.baseline.name,
            signature=study.sample.signature,
            encoder=self.encoder,
            routing=not self.is_agent,
        )

    def estimate(self, runner: Runner, studies: Sequence[Study]) -> tuple[Usage, Usage]:
        """What the candidates and the judge would still spend if no arm were dropped."""
        replies, verdicts = NO_USAGE, NO_USAGE
        for study in studies:
            calls = Counter(
                str(arm.candidate)
                for arm in study.arms.values()
                for item in study.items
                if not runner.has(item, arm)
            )
            calls[self.conditions.baseline_name] += len(study.deferred)
            more = pricing.estimate(study.sample.questions, calls, self.conditions)
            replies, verdicts = add_usage(replies, more[0]), add_usage(verdicts, more[1])
        return replies, verdicts

    def warnings(self, runner: Runner, studies: Sequence[Study]) -> list[str]:
        """What would make the figures mislead."""
        items = [item for study in studies for item in study.items[: study.asked]]
        baseline, answered = self.conditions.baseline_name, {key for item in items for key in item.responses}
        lines = [
            f"{arm} gave no reply that could be graded: {' '.join(str(fault).split()):.300}"
            for arm, fault in runner.last_faults.items()
            if arm not in answered
        ]
        lines += [
            f"{study.name} has no verdict, because the baseline has no graded reply to it."
            for study in studies
            if not any(baseline in item.responses for item in study.items)
        ]
        lines += [
            f"The {study.sample.count:,} requests in `{OTHER}` share no template, so their like will go to "
            "the baseline. To tune them, give them a `feature` in the log and in the app."
            for study in studies
            if study.name == OTHER and not study.sample.signature
        ]
        logged = Counter(each.model for item in items if (each := item.question.logged) and each.model)
        model = self.conditions.by_name[baseline].model
        if logged and not any(is_same_model(name, model) for name in logged):
            lines.append(
                f"The log was answered by {logged.most_common(1)[0][0]}, but the savings are against "
                f"{baseline}. Name the model that the app uses with --baseline."
            )
        is_limited = self.conditions.max_output_tokens or self.conditions.budget
        if is_limited and (
            cut := sum(not each.finished for item in items for each in item.responses.values())
        ):
            lines.append(
                f"{cut:,} replies were cut off under this run's limits, which the config does not set."
            )
        return lines

    def _study(self, name: str, sample: FeatureSample, items: list[Item], names: Sequence[str]) -> Study:
        is_bare = not self.is_agent and all(
            each.request.is_bare and not each.logged for each in sample.questions
        )
        styles = dict.fromkeys([NONE, *([AUTO] if is_bare else []), *self.styles])
        tried = [
            _arm(candidate, style, confidence=style != NONE and len(self.conditions.names) > 1)
            for candidate in names
            for style in styles
        ]
        rounds = Rounds(
            [each.name for each in tried],
            self.baseline.name,
            len(items),
            max_loss=self.target.max_loss,
            cascades=not self.is_agent,
            exhaustive=self.exhaustive,
        )
        return Study(name, sample, items, {each.name: each for each in tried}, rounds)

    def _add_confident_arms(self, runner: Runner, study: Study) -> dict[str, int]:
        """Where a cheap candidate falls short alone, try it again with a confidence, which may tell when."""
        requests = (each.request for each in study.sample.questions)
        if self.is_agent or study.is_idle or any(each.tools or each.has_schema for each in requests):
            return {}
        rows = [row for row in self._rows(runner, study) if self.baseline.name in row.responses]
        if not rows:
            return {}
        fixed = fit(rows, self.target, baseline=self.baseline.name, routing=False)
        costs = {arm: fmean(each.cost for each in played) for arm, played in fixed.alone.items()}
        scores = {arm: fmean(each.score or 0 for each in played) for arm, played in fixed.alone.items()}
        chosen = costs[fixed.fixed or fixed.baseline]
        cheaper = [
            arm
            for arm in study.rounds.survivors
            if study.arms[arm].style == NONE and arm != fixed.baseline and costs.get(arm, chosen) < chosen
            if not is_too_small_for_confidence(self.conditions.rung(arm))
        ]
        if not cheaper:
            return {}
        picked = {min(cheaper, key=costs.__getitem__), max(cheaper, key=scores.__getitem__)}
        arms = [_arm(arm, NONE, confidence=True) for arm in sorted(picked)]
        study.arms |= {each.name: each for each in arms}
        return {each.name: study.asked for each in arms}

    def _rows(self, runner: Runner, study: Study) -> list[Collected]:
        """The rows so far, with each reply at what it would cost in the app."""
        items = study.items[: study.asked]
        baseline = self.baseline.name
        # Where the log has no token counts, the baseline's second replies tell how far off our estimates are.
        pairs = [
            (item.responses[baseline], runner.logged_reply(item.question))
            for item in items
            if baseline in item.responses
            and not item.shown[baseline].get("logged")
            and runner.is_logged(item)
            and not runner.is_counted(item)
        ]

        def priced(item: Item, key: str, reply: Response) -> Response:
            rung = self.conditions.rung(reply.candidate)
            if not item.shown[key].get("logged"):
                return pricing.in_the_app(reply, rung, item.question)
            return pricing.calibrated(reply, rung, pairs) if reply.estimated else reply

        return [
            replace(row, responses={key: priced(item, key, each) for key, each in row.responses.items()})
            for item in items
            for row in [item.collected]
        ]


def _arm(candidate: str, style: str, *, confidence: bool = False) -> PolicySpec:
    name = f"{candidate}/{style}" if style != NONE else candidate + "+confidence" * confidence
    named = None if style == AUTO else style
    return PolicySpec(name, effort="low", style=named, candidate=candidate, confidence=confidence)


def _in_order(jobs: Sequence[tuple[int, Job]]) -> list[Job]:
    """Row by row, so that a run which stops early leaves whole rows."""
    return [job for _, job in sorted(jobs, key=lambda each: each[0])]


def _is_step(question: Question) -> bool:
    """Whether a request is a step of a tool loop. A tool that the app forces is only a way to get JSON."""
    request = question.request
    is_forced = isinstance(request.settings.get("tool_choice"), dict)
    return any(isinstance(each, ToolMessage) for each in request.messages) or bool(
        request.tools and not is_forced
    )
