"""What a router knows of one model on one kind of question, and the decisions that follow from it."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, model_validator

from langgraph_metathinker.routing.signals import Sign
from langgraph_metathinker.vocabulary import Kind, Record, check_version, explain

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


VERSION = 1
Method = Literal["utility", "softmax"]
_REFIT = "Make it again with `metathinker fit`."


class RouterFile(Record):
    version: Literal[1]
    method: Method
    encoder: str = Field(min_length=1)
    dimensions: int = Field(gt=0)
    model: str | None
    """The model whose replies it was fitted on, if they named one."""
    styles: tuple[str, ...]
    cost_weight: Cost
    """Used unless `Router` is given another."""
    kinds: dict[Kind, Profile] = Field(min_length=1)
    softmax: dict[str, Line]
    """Each style's score in the paper's Algorithm 1. Empty for the method `utility`."""

    def ranked(self, kind: Kind, embedding: Vector, price: float) -> list[Forecast]:
        """The kind's styles, best first."""
        forecasts = self.kinds[kind].forecasts(embedding, price)
        scores = {style: line.at(embedding) for style, line in self.softmax.items()}
        return sorted(forecasts, key=lambda each: -scores.get(each.style, float("-inf")))

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if (self.method == "softmax") != bool(self.softmax):
            raise ValueError(f"`softmax` does not go with the method {self.method!r}")
        lines, fitted = list(self.softmax.values()), set[str]()
        for kind, profile in self.kinds.items():
            fitted |= set(profile.styles)
            lines += [line for style in profile.styles.values() for line in (style.accuracy, style.cost)]
            if any(not {*step.after, step.style} <= set(profile.styles) for step in profile.steps):
                raise ValueError(f"a step of {kind} names a style that has no profile")
        if fitted != set(self.styles) or not fitted >= set(self.softmax):
            raise ValueError(f"`styles` should list those that were fitted: {', '.join(sorted(fitted))}")
        if any(len(line.weights) not in (0, self.dimensions) for line in lines):
            raise ValueError(f"a list of weights does not have {self.dimensions} numbers")
        return self


def read_router(path: Path) -> RouterFile:
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"The router {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The router {path} is not whole JSON ({error}). {_REFIT}") from None
    version = stored.get("version") if isinstance(stored, dict) else None
    if version is None:
        raise ValueError(f"{path} is not a router: it has no `version`. Make one with `metathinker fit`.")
    check_version(f"The router {path}", version, VERSION)
    try:
        return RouterFile.model_validate(stored)
    except ValidationError as error:
        raise ValueError(f"The router {path} is damaged ({explain(error):.400}). {_REFIT}") from None


def write_router(router: RouterFile, path: Path) -> None:
    """A reader never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_text(router.model_dump_json() + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
