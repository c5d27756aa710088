"""The router of version 1, which chooses among one model's styles: its file and its policy."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.policy import Policy, answer_numbers, next_style
from langgraph_metathinker.selection.routers.lines import Cost, Line, Number, Vector
from langgraph_metathinker.selection.routers.signals import Signal, read_signals
from langgraph_metathinker.selection.selectors import Auto
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.selection.view import Choice, TurnView
from langgraph_metathinker.vocabulary import Kind, Record

Support = Literal["winner", "agreed", "seconder", "rivals", "best_rival"]
Method = Literal["utility", "softmax"]


class StyleProfile(Record):
    """What was measured of one style on one kind of question."""

    mean_accuracy: Number
    accuracy: Line
    cost: Line
    """In priced tokens."""
    reliability: Number
    """The log-odds that an answer is right, before the question and the reply's signals move them."""
    signs: dict[Signal, Number]
    """The weight of each signal."""


class FollowUp(Record):
    """The effect of trying `style`, and any attempts after it, when the styles in `after` all disagree."""

    after: tuple[str, ...]
    style: str
    repairs: Number
    """The share of wrong answers that it corrects, less the right ones that it spoils."""
    cost: Cost


class Opinion(NamedTuple):
    """One style's answer, with the log-odds that it is right."""

    style: str
    answer: int
    """Equal answers have the same number."""
    reliability: float


class Forecast(NamedTuple):
    style: str
    accuracy: float
    cost: float


class Profile(Record):
    """What was measured on one kind of question."""

    questions: int = Field(gt=0)
    styles: dict[str, StyleProfile] = Field(min_length=1)
    confidence_bias: Number
    confidence: dict[Support, Number]
    steps: tuple[FollowUp, ...]

    def forecasts(self, embedding: Vector, price: float) -> list[Forecast]:
        """The styles, with the best expected utility first."""
        forecasts = [
            Forecast(name, min(1, max(0, style.accuracy.at(embedding))), max(0, style.cost.at(embedding)))
            for name, style in self.styles.items()
        ]
        return sorted(forecasts, key=lambda each: (price * each.cost - each.accuracy, each.cost))

    def opinion(
        self, style: str, answer: int, signals: Mapping[str, float], expected: float | None
    ) -> Opinion:
        """`expected` is the accuracy that was forecast for this question, if one was."""
        known = self.styles[style]
        lift = 0 if expected is None else _log_odds(expected) - _log_odds(known.mean_accuracy)
        return Opinion(style, answer, known.reliability + lift + _weighted(known.signs, signals))

    def chance(self, opinions: Sequence[Opinion]) -> float:
        """The probability that the winner of the vote is right."""
        log_odds = (
            opinions[0].reliability
            if len(opinions) == 1
            else self.confidence_bias + _weighted(self.confidence, support(opinions))
        )
        return (1 + math.tanh(log_odds / 2)) / 2

    def follow_up(self, opinions: Sequence[Opinion], tried: Collection[str], price: float) -> FollowUp | None:
        """The further attempt whose expected gain most exceeds its cost, if any does."""
        doubt, standing = 1 - self.chance(opinions), {opinion.style for opinion in opinions}

        def profit(step: FollowUp) -> float:
            return doubt * step.repairs - price * step.cost

        possible = (step for step in self.steps if set(step.after) == standing and step.style not in tried)
        return max((step for step in possible if profit(step) > 0), key=profit, default=None)


def winner(opinions: Sequence[Opinion]) -> Opinion:
    """The answer with the most votes, in its most reliable reply."""
    answers = [opinion.answer for opinion in opinions]
    return max(opinions, key=lambda opinion: (answers.count(opinion.answer), opinion.reliability))


def support(opinions: Sequence[Opinion]) -> dict[Support, float]:
    """The inputs of the confidence model: which other replies back the winner, and which oppose it."""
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
    """The accuracy is clipped first, because a linear forecast overshoots near 0 and 1."""
    bounded = min(0.95, max(0.05, accuracy))
    return math.log(bounded / (1 - bounded))


def _weighted(weights: Mapping[Any, float], values: Mapping[Any, float]) -> float:
    return sum(weight * values[name] for name, weight in weights.items())


class StyleRouterFile(Record):
    """A router of version 1."""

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


class StyleRouterPolicy(Policy):
    """Chooses among one model's styles. A kind that the file has no data for gets the default policy."""

    def __init__(
        self,
        file: StyleRouterFile,
        embed: Callable[[str], Vector],
        cost_weight: float,
        ladder: Ladder | None = None,
    ) -> None:
        super().__init__(Auto(), ladder)
        self.file, self.embed, self.cost_weight = file, embed, cost_weight

    def first_attempt(self, view: TurnView) -> Routine[Choice]:
        kind = view.likely_kind
        if not (view.guess.sure and self._profile(view, kind)):
            fallback = yield from super().first_attempt(view)
            if wants_prose(view) or not self._profile(view, kind := fallback.kind):
                return fallback
        embedding = yield function_job(partial(self.embed, view.problem.text))
        ranked = self.file.ranked(kind, embedding, price(self.cost_weight))
        best = ranked[0]
        return Choice(
            view.styles[best.style],
            kind,
            f"The router chose {best.style}: on {kind} like this it expects {best.accuracy:.0%} right "
            f"for {best.cost:.0f} priced tokens.",
            memo=[[forecast.style, forecast.accuracy] for forecast in ranked],
            as_written=True,
        )

    def follow_up(self, view: TurnView) -> Choice | None:
        kind, tried = view.likely_kind, {attempt["style"] for attempt in view.attempts}
        profile = self._profile(view, kind)
        if profile and (opinions := _opinions(profile, view)):
            step = profile.follow_up(opinions, tried, price(self.cost_weight, "high"))
            if step is None:
                return None
            chance = profile.chance(opinions)
            why = f"The best answer so far is {chance:.0%} likely, so {step.style} is worth its cost."
            return Choice(view.styles[step.style], kind, why, as_written=True)
        if profile and (untried := [name for name in _expected(view) if name not in tried]):
            return replace(next_style(view, view.styles[untried[0]]), as_written=True)
        return super().follow_up(view)

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        profile = self._profile(view, view.likely_kind)
        if not (profile and (opinions := _opinions(profile, view))):
            return super().vote(view)
        return answered(view.attempts)[opinions.index(winner(opinions))], round(profile.chance(opinions), 4)

    def _profile(self, view: TurnView, kind: Kind) -> Profile | None:
        """A puzzle that code can check is searched, whatever was measured."""
        return None if view.recognised or view.may_be_open or kind == "open" else self.file.kinds.get(kind)


def wants_prose(view: TurnView) -> bool:
    """Whether a terse style could fail the person who asks, however well it did on closed questions."""
    return view.likely_kind == "open" or view.may_be_open or (not view.guess.sure and view.needs_prose)


def _expected(view: TurnView) -> dict[str, float]:
    """Each style's forecast accuracy, best buy first. Empty if the request named its style."""
    return dict(view.memo or ())


def _opinions(profile: Profile, view: TurnView) -> list[Opinion]:
    """The answers that stand, or none if one of them is from a style that was not measured."""
    standing = answered(view.attempts)
    if any(attempt["style"] not in profile.styles for attempt in standing):
        return []
    answers, expected = [attempt["answer"] or "" for attempt in standing], _expected(view)
    return [
        profile.opinion(
            each["style"], number, read_signals(each["text"], answer), expected.get(each["style"])
        )
        for each, answer, number in zip(standing, answers, answer_numbers(answers), strict=True)
    ]
