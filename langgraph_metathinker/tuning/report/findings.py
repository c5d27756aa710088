"""What a data set's results show: each policy beside another on the same questions, and the conclusion."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.tuning.figures import dollars
from langgraph_metathinker.tuning.report.comparison import Comparison, by_policy
from langgraph_metathinker.tuning.runs import BASELINE, ORACLE, REFERENCE, Result, bare_name, score
from langgraph_metathinker.tuning.statistics import Estimate, mean_cost, paired_difference
from langgraph_metathinker.tuning.summary import ALL, Summary

_WIDEST_MATCH = 0.1
"""A policy that may be this much worse is not said to match another: there are too few questions to tell."""
_MOST_NAMED = 4


@dataclass(frozen=True)
class Pairing:
    """One policy beside another, on the questions that both have.

    Args:
        n: The number of those questions.
        gain: The difference in accuracy, from -1 to 1, with its 95% interval.
        wins: How many only this policy got right.
        losses: How many only the other got right.
        cost_ratio: This policy's cost as a multiple of the other's, if that is known.
    """

    n: int
    gain: Estimate
    wins: int
    losses: int
    cost_ratio: float | None

    @property
    def direction(self) -> str:
        """Is "better" or "worse" if the interval leaves out zero, and otherwise "same"."""
        return "better" if self.gain.low > 0 else "worse" if self.gain.high < 0 else "same"

    @property
    def is_cheaper(self) -> bool:
        return self.cost_ratio is not None and self.cost_ratio < 1

    @property
    def points(self) -> str:
        return f"{_signed(self.gain.value)} points"

    @property
    def interval(self) -> str:
        return f"{_signed(self.gain.low)} to {_signed(self.gain.high)}"


class Section:
    """The policies on one data set, or on all of them pooled.

    Args:
        rows: A summary for each policy.
        results: The results behind them.

    Attributes:
        against: The policy that the others are compared with: cot, or else the most accurate.
    """

    def __init__(self, rows: Sequence[Summary], results: Sequence[Result]) -> None:
        self.rows, self._results = rows, by_policy(results)
        self.name = "All data sets" if rows[0]["dataset"] == ALL else rows[0]["dataset"]
        self.choices = [row for row in rows if bare_name(row["policy"]) not in (ORACLE, BASELINE, REFERENCE)]
        self.in_dollars = all(row["cost"] is not None for row in self.choices or rows) and any(
            row["cost"] for row in rows
        )
        self.reference = next((row["agreement_with"] for row in rows if row["agreement_with"]), None)
        self.measure = f"Agreement with {self.reference}" if self.reference else "Accuracy"
        # A policy that was scored on only a few questions may lead by luck.
        most = max(row["n"] for row in self.choices or rows)
        scored = [row for row in self.choices or rows if 2 * row["n"] >= most]
        self.best = max(scored, key=lambda row: (row["accuracy"], -(self.cost(row) or 0)))
        usual = (row["policy"] for row in scored if bare_name(row["policy"]) == "cot")
        self.against = next(usual, self.best["policy"])

    def cost(self, row: Summary) -> float | None:
        """The mean for a question, in dollars if every policy has a price, and otherwise in priced tokens."""
        return row["cost"] if self.in_dollars else row["priced_tokens"]

    def cost_text(self, row: Summary) -> str:
        if not self.in_dollars:
            return f"{'~' * row['estimated']}{row['priced_tokens']:,.0f} priced tokens a question"
        return (
            "an unknown price" if row["cost"] is None else f"{dollars(1000 * row['cost'])} per 1,000 requests"
        )

    def pairing(self, policy: str, other: str) -> Pairing | None:
        """None if they are one policy, or have no question in common."""
        theirs = {(each["dataset"], each["id"]): each for each in self._results.get(other, ())}
        ours = [each for each in self._results.get(policy, ()) if (each["dataset"], each["id"]) in theirs]
        if policy == other or not ours:
            return None
        others = [theirs[each["dataset"], each["id"]] for each in ours]
        gains = [a["correct"] - b["correct"] for a, b in zip(ours, others, strict=True)]
        scores = ([score(each) for each in side] for side in (ours, others))
        cost, other_cost = self._mean_cost(ours), self._mean_cost(others)
        ratio = cost / other_cost if cost is not None and other_cost else None
        return Pairing(len(ours), paired_difference(*scores), gains.count(1), gains.count(-1), ratio)

    def _mean_cost(self, results: Sequence[Result]) -> float | None:
        usages = [result["reasoning"]["usage"] for result in results]
        if not self.in_dollars:
            return fmean(priced_tokens(usage["input_tokens"], usage["output_tokens"]) for usage in usages)
        return mean_cost([usage["cost"] for usage in usages])

    def conclusion(self) -> list[str]:
        """A headline, and then the sentences that support it."""
        best, name = self.best, self.best["policy"]
        figure = f"{best['accuracy']:.1%} of {best['n']:,} questions, at {self.cost_text(best)}"
        pairs = {row["policy"]: pair for row in self.choices if (pair := self.pairing(row["policy"], name))}
        if not pairs:
            verb = f"agrees with {self.reference} on" if self.reference else "is right on"
            return [f"{name} {verb} {figure}.", "No other policy ran on the same questions."]

        leads = f"agrees most with {self.reference}" if self.reference else "is the most accurate"
        lines = [f"{name} {leads}: {figure}."]
        cheaper = {policy: pair for policy, pair in pairs.items() if pair.is_cheaper}
        close = sorted(
            (pair.cost_ratio, policy) for policy, pair in cheaper.items() if pair.direction != "worse"
        )
        matching = [policy for _, policy in close if pairs[policy].gain.low > -_WIDEST_MATCH]
        worse = [policy for policy, pair in pairs.items() if pair.direction == "worse"]
        if matching:
            cost = cost_ratio(pairs[matching[0]].cost_ratio)
            headline = f"{matching[0]} is within noise of {name}, at {cost}."
        elif close or (not worse and all(pair.gain.low <= -_WIDEST_MATCH for pair in pairs.values())):
            rival = close[0][1] if close else next(iter(pairs))
            headline = f"There are too few questions to tell {name} from {rival}."
        elif cheaper:
            headline = f"{name} {leads}. Every cheaper policy is worse, beyond noise."
        else:
            headline = f"{name} {leads}, and no other policy costs less."

        rivals = [*matching[:1], *(policy for _, policy in close[:1]), self.against]
        for policy in dict.fromkeys(rivals if len(pairs) > _MOST_NAMED else [*rivals, *pairs]):
            if pair := pairs.get(policy):
                noise = "within noise" if pair.direction == "same" else f"{pair.direction} beyond noise"
                lines.append(
                    f"Against it, {policy} scores {pair.points}, at {cost_ratio(pair.cost_ratio)}. "
                    f"That is {noise} (95% interval {pair.interval}, paired n = {pair.n:,})."
                )
        if len(pairs) > _MOST_NAMED and worse:
            lines.append(f"Worse than it beyond noise: {len(worse)} of the other {len(pairs)} policies.")
        return [headline, *lines]


def sections(comparison: Comparison) -> list[Section]:
    """A section for each data set. The pooled one, if there is one, comes first."""
    rows, results = defaultdict(list), defaultdict(list)
    for row in comparison.summaries:
        rows[row["dataset"]].append(row)
    for result in comparison.results:
        results[result["dataset"]].append(result)
    return [Section(own, results.get(name) or comparison.results) for name, own in rows.items()]


def cost_ratio(ratio: float | None) -> str:
    """As in "25% of the cost" or "3.0 times the cost"."""
    if ratio is None:
        return "an unknown cost"
    if ratio >= 2:
        return f"{ratio:,.1f} times the cost"
    return f"{'<1%' if 0 < ratio < 0.005 else f'{ratio:.0%}'} of the cost"


def _signed(share: float) -> str:
    return f"{100 * share:+.1f}".replace("-", "−")
