"""What a router is predicted to achieve, beside each single arm and the best fixed mix at the same cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from langgraph_metathinker.tuning.fitting.validation import ENOUGH_QUESTIONS, Figures, Played, figures
from langgraph_metathinker.tuning.statistics import Estimate, accuracy_summary, paired_difference

Unit = Literal["dollars", "priced tokens"]
Shares = Mapping[str, float]


@dataclass(frozen=True)
class Prediction:
    """The results of a router on held-out questions."""

    unit: Unit
    outcomes: Sequence[Played]
    """The router's, at `medium` or `high` effort."""
    low_outcomes: Sequence[Played]
    alone: Mapping[str, Sequence[Played]]
    """Each arm's results on the questions that it replied to."""
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def router(self) -> Figures:
        return figures("router", self.outcomes)

    @cached_property
    def singles(self) -> list[Figures]:
        return [figures(name, played) for name, played in self.alone.items()]

    @property
    def best(self) -> Figures:
        """The most accurate single arm."""
        return most_accurate(self.singles)

    @cached_property
    def shares(self) -> Shares:
        """How the best fixed mix divides the questions."""
        return best_mix(self.singles, self.router["cost"])

    @property
    def mix(self) -> Figures:
        """The most accurate random mix of arms that costs no more than the router."""
        parts = [
            (each, self.shares[each["policy"]]) for each in self.singles if each["policy"] in self.shares
        ]

        def mean(key: Literal["accuracy", "cost", "output_tokens", "priced_tokens"]) -> float:
            return sum(share * each[key] for each, share in parts)

        return Figures(
            policy="best fixed mix",
            **accuracy_summary([mean("accuracy")] * min(each["n"] for each, _ in parts)),
            cost=mean("cost"),
            output_tokens=mean("output_tokens"),
            priced_tokens=mean("priced_tokens"),
            attempts=1,
            calibration_error=None,
        )

    @property
    def policies(self) -> list[Figures]:
        low = [figures("router@low", self.low_outcomes)] if self.low_outcomes else []
        return [self.router, *low, self.mix, *self.singles]

    @property
    def gain_over_best(self) -> Estimate:
        return self._gain({self.best["policy"]: 1})

    @property
    def gain_over_mix(self) -> Estimate:
        return self._gain(self.shares)

    @property
    def enough(self) -> bool:
        """Whether there are enough questions for the figures to mean much."""
        return len(self.outcomes) >= ENOUGH_QUESTIONS

    @property
    def conclusion(self) -> str:
        """The router against the best single arm and the best fixed mix, in two sentences."""
        best, cost = self.best, self.router["cost"]
        share = f", at {cost / best['cost']:.0%} of its cost" if best["cost"] else ""
        against_best = (
            f"Against always using {best['policy']}, the router {_in_words(self.gain_over_best)}{share}."
        )
        if list(self.shares) == [best["policy"]]:
            return against_best
        mix = " and ".join(f"{part:.0%} {name}" for name, part in self.shares.items())
        against_mix = f"Against the best fixed mix at its cost ({mix}), it {_in_words(self.gain_over_mix)}."
        return f"{against_best} {against_mix}"

    def paired(self, shares: Shares) -> list[tuple[float, float]]:
        """The router's score and a mix's, on each question that has both."""
        scores = [
            {id(each.row): each.score * share for each in self.alone[name]} for name, share in shares.items()
        ]
        both = (each for each in self.outcomes if all(id(each.row) in part for part in scores))
        return [(each.score, sum(part[id(each.row)] for part in scores)) for each in both]

    def _gain(self, shares: Shares) -> Estimate:
        pairs = self.paired(shares)
        return paired_difference(*zip(*pairs, strict=True)) if pairs else Estimate(0, -1, 1)


def most_accurate(singles: Sequence[Figures]) -> Figures:
    return max(singles, key=lambda each: (each["accuracy"], -each["cost"]))


def best_mix(singles: Sequence[Figures], cost: float) -> Shares:
    """The shares of the one or two arms whose random mix is the most accurate at this mean cost, or less."""
    cost = max(cost, min(each["cost"] for each in singles))
    mixes = [
        {each["policy"]: 1.0}
        for each in sorted(singles, key=lambda each: each["cost"])
        if each["cost"] <= cost
    ]
    for cheap, dear in product(singles, singles):
        if cheap["cost"] < cost < dear["cost"]:
            share = (cost - cheap["cost"]) / (dear["cost"] - cheap["cost"])
            mixes.append({cheap["policy"]: 1 - share, dear["policy"]: share})
    accuracies = {each["policy"]: each["accuracy"] for each in singles}
    return max(mixes, key=lambda mix: round(sum(accuracies[name] * share for name, share in mix.items()), 9))


def written_cost(cost: float, unit: Unit) -> str:
    """A mean cost a question, with three digits that count."""
    if unit == "priced tokens":
        return f"{cost:,.0f} priced tokens"
    return f"${np.format_float_positional(cost, precision=3, fractional=False, trim='-')}"


def _in_words(gain: Estimate) -> str:
    points, low, high = (100 * each for each in gain)
    change = (
        "is as accurate"
        if abs(points) < 0.05
        else f"{'gains' if points > 0 else 'loses'} {abs(points):.1f} points"
    )
    return f"{change} ({low:+.1f} to {high:+.1f}{', within noise' if low <= 0 <= high else ''})"
