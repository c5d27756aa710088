"""One feature's verdict: `deploy`, `trial` or `keep`, with the figures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from langgraph_metathinker.tuning.loss import Loss, pair, second_scores
from langgraph_metathinker.tuning.rounds import Drop
from langgraph_metathinker.tuning.statistics import best_mix

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.fitting.fitter import Fit, Played

CONFIDENCE = 0.9
LEAST_SAVING = 0.01
LEAST_SELF_AGREEMENT = 0.5
"""Below this, the baseline's reply says too little about a request for agreement with it to mean much."""

Verdict = Literal["deploy", "trial", "keep"]
Doubt = Literal["partial", "unreliable baseline", "tool loop", "few rows"]


class Measured(NamedTuple):
    """An arm or a policy. The cost is a mean."""

    n: int
    accuracy: float
    cost: float
    seconds: list[float]
    """The median and the 95th percentile. Empty if no time was recorded."""
    loss: Loss


@dataclass(frozen=True)
class Assessment:
    """What the rows of one feature show. Accuracies run from 0 to 1, and losses are in points.

    Args:
        name: The feature.
        fit: Its policy, and how each row went.
        max_loss: The target.
        contenders: `Rounds.contenders`. The bound is wider the more there are.
        dropped: `Rounds.dropped`.
        is_tool_loop: The rows are an agent's steps, and not its outcomes.
        is_partial: The run stopped early, or many rows await a retry.
        requests: How many requests of this feature the log has. By default, as many as were measured.
    """

    name: str
    fit: "Fit"
    max_loss: float
    contenders: int = 1
    dropped: Mapping[str, Drop] = field(default_factory=dict)
    is_tool_loop: bool = False
    is_partial: bool = False
    requests: int | None = None

    @cached_property
    def verdict(self) -> Verdict:
        if self.is_unchanged or self.saving < LEAST_SAVING or self.policy.loss.value > self._target:
            return "keep"
        return "trial" if self.doubts else "deploy"

    @cached_property
    def doubts(self) -> list[Doubt]:
        """What stands between the policy and `deploy`, the gravest first."""
        # If the baseline itself gets almost nothing right, any model at all is within the target.
        is_unreliable = self.baseline.accuracy <= self._target or (
            self.self_agreement is not None and self.self_agreement < LEAST_SELF_AGREEMENT
        )
        found: dict[Doubt, bool] = {
            "partial": self.is_partial,
            "unreliable baseline": is_unreliable,
            "tool loop": self.is_tool_loop,
            "few rows": self.loss_bound / 100 > self._target,
        }
        return [doubt for doubt, holds in found.items() if holds]

    @property
    def rollout(self) -> float:
        return 1 if self.verdict == "deploy" else 0

    @property
    def is_unchanged(self) -> bool:
        """The best policy that was found is the baseline itself."""
        return self.fit.fixed == self.fit.baseline

    @property
    def held_out(self) -> list["Played"]:
        """The rows behind the loss. A router's were left out of its fit.

        One arm has nothing fitted but its being picked, which the bound allows for. Folds would mix in the
        rows of other arms, and make the verdict turn on the split.
        """
        return self.fit.alone[self.fit.fixed] if self.fit.fixed else self.fit.held_out

    @cached_property
    def policy(self) -> Measured:
        # The folds may choose other arms than the final fit, so only the loss is taken from them.
        return self._measure(self.held_out, self.fit.final)

    @cached_property
    def arms(self) -> dict[str, Measured]:
        """Each arm alone, on the rows that the baseline has too."""
        alone = {arm: self._paired(played) for arm, played in self.fit.alone.items()}
        return {arm: self._measure(played, played) for arm, played in alone.items() if played}

    @cached_property
    def baseline(self) -> Measured:
        """The baseline, on the policy's rows."""
        rows = {id(each.row) for each in self.held_out}
        played = [each for each in self.fit.alone[self.fit.baseline] if id(each.row) in rows]
        return self._measure(played, played)

    @property
    def proposal(self) -> Measured:
        """What the config will run. With `keep`, `policy` is what fell short."""
        return self.baseline if self.verdict == "keep" else self.policy

    @property
    def n(self) -> int:
        return self.policy.n

    @property
    def candidates(self) -> list[str]:
        return [self.baseline_name] if self.verdict == "keep" else list(self.fit.candidates)

    @property
    def baseline_name(self) -> str:
        return self.fit.alone[self.fit.baseline][0].row.responses[self.fit.baseline].candidate

    @property
    def accuracy(self) -> float:
        return self.proposal.accuracy

    @property
    def cost(self) -> float:
        return self.proposal.cost

    @property
    def baseline_accuracy(self) -> float:
        return self.baseline.accuracy

    @property
    def baseline_cost(self) -> float:
        return self.baseline.cost

    @property
    def saving(self) -> float:
        """The policy's, as a share of the baseline's cost."""
        return 1 - self.policy.cost / self.baseline.cost if self.baseline.cost else 0

    @property
    def loss(self) -> float:
        return 100 * self.policy.loss.value

    @cached_property
    def loss_bound(self) -> float:
        return 0 if self.is_unchanged else 100 * self.policy.loss.at_most(self._confidence)

    @cached_property
    def rows_needed(self) -> int | None:
        """About how many rows in all would bring the bound within the target, if they went as these did."""
        if self.verdict != "trial" or "few rows" not in self.doubts:
            return None
        return self.policy.loss.rows_to_show(self._target, self._confidence)

    @cached_property
    def second_scores(self) -> list[float]:
        return second_scores((each.row for each in self.fit.alone[self.fit.baseline]), self.fit.baseline)

    @property
    def self_agreement(self) -> float | None:
        return fmean(self.second_scores) if self.second_scores else None

    @cached_property
    def is_agreement(self) -> bool:
        """Some rows had no gold answer, so accuracy is agreement with the baseline."""
        return any(each.row.reference for each in self.held_out)

    @property
    def rivals(self) -> dict[str, Measured]:
        """The arms with enough rows to be set beside the policy."""
        return {arm: each for arm, each in self.arms.items() if 2 * each.n >= self.n}

    @cached_property
    def mix(self) -> tuple[dict[str, float], float]:
        """The shares of the best random mix of arms at the policy's cost, and its loss in points."""
        arms = self.rivals
        shares = best_mix(
            {arm: (each.cost, -each.loss.value) for arm, each in arms.items()}, self.policy.cost
        )
        return shares, 100 * sum(share * arms[arm].loss.value for arm, share in shares.items())

    @property
    def delays_streaming(self) -> bool:
        return self.verdict != "keep" and self.fit.delays_streaming

    def as_json(self) -> dict[str, Any]:
        """With `keep`, every figure is the baseline's."""
        names = "name", "n", "verdict", "candidates", "accuracy", "cost", "baseline_accuracy", "baseline_cost"
        more = "rows_needed", "self_agreement", "delays_streaming"
        is_kept, loss = self.verdict == "keep", self.proposal.loss
        median, slow = self.proposal.seconds or (None, None)
        return {name: getattr(self, name) for name in (*names, *more)} | {
            "loss": 0 if is_kept else self.loss,
            "loss_bound": 0 if is_kept else self.loss_bound,
            "wins": loss.wins,
            "losses": loss.losses,
            "excused": loss.excused,
            "mix": None if is_kept else dict(zip(("shares", "loss"), self.mix, strict=True)),
            "median_seconds": median,
            "slow_seconds": slow,
            "dropped": [{"candidate": arm, **drop._asdict()} for arm, drop in self.dropped.items()],
        }

    @property
    def _target(self) -> float:
        return self.max_loss / 100 + 1e-9

    @property
    def _confidence(self) -> float:
        return 1 - (1 - CONFIDENCE) / self.contenders

    def _paired(self, played: Sequence["Played"]) -> list["Played"]:
        return [each for each in played if self.fit.baseline in each.row.responses]

    def _measure(self, scored: Sequence["Played"], paid: Sequence["Played"]) -> Measured:
        scored, paid = self._paired(scored), self._paired(paid)
        pairs = [pair(each.row, self.fit.baseline, each.winner, each.score) for each in scored]
        loss = Loss(pairs)
        # Against its own earlier reply, the baseline scores what its second replies did.
        ceiling = fmean(self.second_scores or [1])
        own = [
            ceiling if each.row.reference == self.fit.baseline else one.baseline
            for each, one in zip(scored, pairs, strict=True)
        ]
        times = [each.seconds for each in paid if each.seconds]
        seconds = np.quantile(times, [0.5, 0.95]).tolist() if times else []
        accuracy = min(max(fmean(own) - loss.value, 0), 1)
        return Measured(loss.n, accuracy, fmean(each.cost for each in paid), seconds, loss)
