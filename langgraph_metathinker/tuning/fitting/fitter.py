"""From one feature's rows and a target to a policy, and how it does on rows left out. Start here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

from langgraph_metathinker.selection.routers.cascade import RouterFile
from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER, load_encoder
from langgraph_metathinker.tuning.collected import Collected, recorded_candidates
from langgraph_metathinker.tuning.fitting.cases import (
    Case,
    arm_names,
    embed,
    make_cases,
    scores_of,
    template_of,
    tokens_of,
)
from langgraph_metathinker.tuning.fitting.choice import MIN_QUESTIONS, Chooser, Embedded, Method, Policy
from langgraph_metathinker.tuning.fitting.lineups import Target as Target
from langgraph_metathinker.tuning.fitting.policy_words import in_words
from langgraph_metathinker.tuning.fitting.validation import Played as Played
from langgraph_metathinker.tuning.fitting.validation import folds, play, play_alone
from langgraph_metathinker.tuning.loss import Loss, pair
from langgraph_metathinker.vocabulary import Effort, unknown

Unit = Literal["dollars", "priced tokens"]
_MIN_REPLIES = 20


@dataclass(frozen=True)
class Fit:
    """A fitted policy. Its figures are worked out when they are first read."""

    unit: Unit
    warnings: list[str]
    _policy: Policy
    _cases: Sequence[Case]
    _chooser: Chooser
    _recorded: Sequence[str]

    @property
    def fixed(self) -> str | None:
        """The arm, if the policy always uses one."""
        return self._policy if isinstance(self._policy, str) else None

    @property
    def baseline(self) -> str:
        return self._chooser.baseline

    @cached_property
    def router(self) -> RouterFile:
        """The file to write. There is one even for a fixed arm."""
        policy, chooser = self._policy, self._chooser
        router = chooser.always(self._cases, policy) if isinstance(policy, str) else policy
        arms, known = router.arms, {arm.candidate for arm in router.arms.values()}
        if chooser.keeps_spares and all(arm.style == name for name, arm in arms.items()):
            arms = {name: arm.model_copy(update={"candidate": None}) for name, arm in arms.items()}
        about = {
            "arms": arms,
            "token_dollars": chooser.unit if self.unit == "dollars" else None,
            "unmeasured": tuple(name for name in self._recorded if name not in known),
        }
        return router.model_copy(update=about)

    @property
    def candidates(self) -> tuple[str, ...]:
        """Those that the policy may call."""
        arms = [self.fixed] if self.fixed else [*self.router.cascade.caps, *self.router.single.caps]
        return tuple(dict.fromkeys(self.router.arms[arm].candidate or arm for arm in arms))

    @property
    def delays_streaming(self) -> bool:
        return self.router.cascade.climbs or any(self.router.cascade.caps.values())

    @cached_property
    def alone(self) -> dict[str, list[Played]]:
        """Each arm, on the rows that have its reply."""
        return {arm: play_alone(arm, self._cases) for arm in arm_names(self._cases)}

    @cached_property
    def final(self) -> list[Played]:
        """The policy itself, on every row. This tells its cost, and flatters its accuracy."""
        return self._play(self._policy, self._cases, "high")

    @cached_property
    def held_out(self) -> list[Played]:
        """Each row under a policy that was chosen and fitted without its conversation."""
        return self.held_out_at("high")

    def held_out_at(self, effort: Effort) -> list[Played]:
        place = {id(case.row): index for index, case in enumerate(self._cases)}
        played = (each for policy, test in self._folds for each in self._play(policy, test, effort))
        return sorted(played, key=lambda each: place[id(each.row)])

    @cached_property
    def words(self) -> str:
        """The policy, for a person to review."""
        arms = {(id(case.row), key): arm for case in self._cases for arm, key in case.keys.items()}
        return in_words(self.router, Counter(arms[id(each.row), each.tried[0]] for each in self.final))

    def within_bound(self, confidence: float) -> "Fit":
        """This fit, or a more careful one if only that has a bound on its loss within the target.

        A fit spends all the loss that it may, which leaves no room for the bound. Safety is not bought with
        more than half the saving.
        """
        limit = self._chooser.target.max_loss
        if limit is None or self.fixed == self.baseline:
            return self
        best, (loss, bound) = self, self._loss(confidence)
        room = limit - (bound - loss)
        # A smaller loss has a narrower bound, so a little more than the room is tried first.
        for aim in (room + (bound - loss) / 4, room) if bound > limit and room >= 0 else ():
            chooser = replace(self._chooser, target=Target(max_loss=aim))
            careful = replace(self, _policy=chooser.choose(self._cases), _chooser=chooser)
            if careful.fixed == self.baseline or (loss <= limit and 2 * careful._saving < self._saving):
                break
            estimate, narrower = careful._loss(confidence)
            if narrower <= limit:
                return careful
            best = careful if best is self and estimate <= limit < loss else best
        return best

    def _loss(self, confidence: float) -> tuple[float, float]:
        """In points, with its upper bound."""
        played = self.alone[self.fixed] if self.fixed else self.held_out
        paired = (each for each in played if self.baseline in each.row.responses)
        loss = Loss([pair(each.row, self.baseline, each.winner, each.score) for each in paired])
        return 100 * loss.value, 100 * loss.at_most(confidence)

    @property
    def _saving(self) -> float:
        return fmean(each.cost for each in self.alone[self.baseline]) - fmean(
            each.cost for each in self.final
        )

    @cached_property
    def _folds(self) -> list[tuple[Policy, Sequence[Case]]]:
        found: list[tuple[Policy, Sequence[Case]]] = []
        for train, test in folds(self._cases) if self.fixed != self.baseline else ():
            if not all(any(arm in case.replies for case in train) for arm in self.router.arms):
                continue
            # A fold that kept the baseline would count no loss, and so hide that of the policy which runs.
            if (policy := self._chooser.choose(train)) == self.baseline:
                policy = self.fixed or self._chooser.refit(train, self.router)
            found.append((policy, test))
        return found or [(self._policy, self._cases)]

    def _play(self, policy: Policy, cases: Sequence[Case], effort: Effort) -> list[Played]:
        if isinstance(policy, str):
            return play_alone(policy, cases)
        embedded = self._chooser.embedded() if policy.encoder else None
        return play(policy, cases, effort, embedded[1] if embedded else {})


def fit(
    rows: Sequence[Collected],
    target: Target,
    *,
    baseline: str | None = None,
    signature: dict[str, Any] | None = None,
    encoder: str | None = None,
    routing: bool = True,
    by_effort: Method | None = None,
) -> Fit:
    """Choose the policy that serves a target best: one arm, or a router if that is clearly better.

    Args:
        rows: One feature's requests with their graded replies. Rows may lack some arms.
        target: What to aim at.
        baseline: The arm or candidate that a loss is measured from. By default the most accurate.
        signature: The feature's template, so that only what varies is read. By default it is found here.
        encoder: A folder or a Hugging Face id. It is loaded only if an embedding might help.
        routing: False chooses one arm.
        by_effort: Fit one model's styles by this method, and leave the spending to `effort`.

    Raises:
        ValueError: No arm is cheap enough, the baseline is unknown, or only some candidates have prices.
    """
    cases, warnings = make_cases(rows, template_of(rows, signature) if routing else None), list[str]()
    is_priced = any(each.cost is not None for row in rows for each in row.responses.values())
    unit: Unit = "dollars" if is_priced else "priced tokens"
    named = _named_arm(cases, baseline) if baseline else None
    arms = _measured_arms(cases, named)
    if not named and (rare := [arm for arm in arm_names(cases) if arm not in arms]):
        warnings.append(f"Too few questions have a reply from {', '.join(rare)}, so it is left out.")
    cases = [case for case in cases if any(arm in case.replies for arm in arms)]
    costs = {arm: fmean(c.replies[arm].cost or 0 for c in cases if arm in c.replies) for arm in arms}
    _check_budget(target, costs, unit)
    # Among equals, a handful of rows is no reason to move down from the dearest.
    tie = 1 if len(cases) < MIN_QUESTIONS else -1
    reference = named or max(arms, key=lambda arm: (np.nanmean(scores_of(cases, arm)), tie * costs[arm]))

    @cache
    def embedded() -> Embedded | None:
        try:
            loaded = load_encoder(encoder or DEFAULT_ENCODER)
        except (ImportError, ValueError) as error:
            if encoder or by_effort == "softmax":
                raise
            lacks = "the `router` extra is not installed." if isinstance(error, ImportError) else str(error)
            warnings.append(f"The requests' meaning was not used, because there is no encoder: {lacks}")
            return None
        return loaded.name, embed(cases, loaded)

    if encoder:
        load_encoder(encoder)
    replies = [each for case in cases for each in case.replies.values()]
    token_cost = sum(each.cost or 0 for each in replies) / sum(map(tokens_of, replies)) or 1
    scaled = target if target.max_cost is None else Target(max_cost=target.max_cost / token_cost)
    chooser = Chooser(scaled, arms, reference, token_cost, embedded, not named, routing, by_effort)
    return Fit(unit, warnings, chooser.choose(cases), cases, chooser, recorded_candidates(rows))


def written_cost(cost: float, unit: Unit) -> str:
    """A mean cost a question, with three digits that count."""
    if unit == "priced tokens":
        return f"{cost:,.0f} priced tokens"
    return f"${np.format_float_positional(cost, precision=3, fractional=False, trim='-')}"


def _named_arm(cases: Sequence[Case], name: str) -> str:
    owners = {arm: each.candidate for case in cases for arm, each in case.replies.items()}
    if arm := name if name in owners else next((arm for arm in owners if owners[arm] == name), None):
        return arm
    raise unknown("baseline", name, owners)


def _measured_arms(cases: Sequence[Case], baseline: str | None) -> list[str]:
    """An arm with few replies could be chosen for its luck, and could not be tested on most rows."""
    counts = Counter(arm for case in cases for arm in case.replies)
    enough = min(_MIN_REPLIES, max(counts.values()) / 2)
    if baseline:
        enough = max((count for arm, count in counts.items() if arm != baseline), default=0) / 2
    return [arm for arm in arm_names(cases) if counts[arm] >= enough or arm == baseline]


def _check_budget(target: Target, costs: Mapping[str, float], unit: Unit) -> None:
    cheapest = min(costs, key=lambda arm: costs[arm])
    if target.max_cost is not None and costs[cheapest] > target.max_cost * (1 + 1e-9):
        raise ValueError(
            f"A mean cost of {written_cost(target.max_cost, unit)} a question cannot be met. The cheapest "
            f"choice, {cheapest}, costs {written_cost(costs[cheapest], unit)}: "
            f"give --max-cost {costs[cheapest] * 1.005:.3g} or more."
        )
