"""What a router knows of one model on one kind of question, and the decisions that follow from it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from langgraph_metathinker.selection.router.signs import Sign
from langgraph_metathinker.vocabulary import Record

Number = Annotated[float, Field(strict=True, ge=-1e12, le=1e12)]
Cost = Annotated[Number, Field(ge=0)]
Vector = NDArray[np.float64]
Support = Literal["winner", "agreed", "seconder", "rivals", "best_rival"]
Name = TypeVar("Name", bound=str)


class Line(Record):
    """A linear function of the question's embedding. With no weights it is a constant."""

    bias: Number
    weights: tuple[Number, ...] = ()

    def at(self, embedding: Vector) -> float:
        return self.bias + (float(embedding @ self.weights) if self.weights else 0)


class StyleProfile(Record):
    mean_accuracy: Number
    accuracy: Line
    cost: Line
    """In priced tokens."""
    reliability: Number
    """The log-odds that an answer is right, before the question and the reply's signs move them."""
    signs: dict[Sign, Number]


class Step(Record):
    """What comes of trying `style`, and going on from there, when the styles in `after` all disagree."""

    after: tuple[str, ...]
    style: str
    repairs: Number
    """The share of wrong answers put right, less those that it spoils."""
    cost: Cost


class Opinion(NamedTuple):
    style: str
    answer: int
    """Equal answers have the same number."""
    reliability: float


class Forecast(NamedTuple):
    style: str
    accuracy: float
    cost: float


class Profile(Record):
    questions: int = Field(gt=0)
    styles: dict[str, StyleProfile] = Field(min_length=1)
    confidence_bias: Number
    confidence: dict[Support, Number]
    steps: tuple[Step, ...]

    def forecasts(self, embedding: Vector, price: float) -> list[Forecast]:
        """The styles, with the best expected utility first."""
        forecasts = [
            Forecast(name, min(1, max(0, style.accuracy.at(embedding))), max(0, style.cost.at(embedding)))
            for name, style in self.styles.items()
        ]
        return sorted(forecasts, key=lambda each: (price * each.cost - each.accuracy, each.cost))

    def opinion(
        self, style: str, answer: int, signs: Mapping[Sign, float], expected: float | None
    ) -> Opinion:
        """`expected` is the accuracy that was forecast for this question, if one was."""
        known = self.styles[style]
        lift = 0 if expected is None else _log_odds(expected) - _log_odds(known.mean_accuracy)
        return Opinion(style, answer, known.reliability + lift + _weighted(known.signs, signs))

    def chance(self, opinions: Sequence[Opinion]) -> float:
        """The probability that the winner of the vote is right."""
        log_odds = (
            opinions[0].reliability
            if len(opinions) == 1
            else self.confidence_bias + _weighted(self.confidence, support(opinions))
        )
        return (1 + math.tanh(log_odds / 2)) / 2

    def next_step(self, opinions: Sequence[Opinion], tried: Collection[str], price: float) -> Step | None:
        return best_step(self.steps, opinions, tried, 1 - self.chance(opinions), price)


def best_step(
    steps: Iterable[Step], opinions: Sequence[Opinion], tried: Collection[str], doubt: float, price: float
) -> Step | None:
    """The attempt whose expected gain exceeds its cost by the most, if any does."""

    def profit(step: Step) -> float:
        return doubt * step.repairs - price * step.cost

    standing = {opinion.style for opinion in opinions}
    possible = (step for step in steps if set(step.after) == standing and step.style not in tried)
    return max((step for step in possible if profit(step) > 0), key=profit, default=None)


def winner(opinions: Sequence[Opinion]) -> Opinion:
    """The answer with the most votes, in its most reliable reply."""
    answers = [opinion.answer for opinion in opinions]
    return max(opinions, key=lambda opinion: (answers.count(opinion.answer), opinion.reliability))


def support(opinions: Sequence[Opinion]) -> dict[Support, float]:
    """How the other replies bear on the winner."""
    best = winner(opinions)
    seconders = [each.reliability for each in opinions if each.answer == best.answer and each is not best]
    rivals = [each.reliability for each in opinions if each.answer != best.answer]
    return {
        "winner": best.reliability,
        "agreed": bool(seconders),
        "seconder": max(seconders, default=0),
        "rivals": len(rivals),
        "best_rival": max(rivals, default=0),
    }


def _log_odds(accuracy: float) -> float:
    """A straight line overshoots near 0 and 1, so it is not believed there."""
    bounded = min(0.95, max(0.05, accuracy))
    return math.log(bounded / (1 - bounded))


def _weighted(weights: Mapping[Name, float], values: Mapping[Name, float]) -> float:
    return sum(weight * values[name] for name, weight in weights.items())
