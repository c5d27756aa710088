"""Turn a router of version 1 or 2 into today's format, so that one policy runs them all."""

import math
from itertools import combinations
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from langgraph_metathinker.selection.routers.cascade import (
    SIZE_FEATURES,
    Arm,
    Cascade,
    Move,
    RouterFile,
    SignalWeight,
    Stage,
)
from langgraph_metathinker.selection.routers.lines import Cost, Line, Number
from langgraph_metathinker.selection.routers.signals import Signal
from langgraph_metathinker.selection.table import HIGH_EFFORT_DISCOUNT
from langgraph_metathinker.vocabulary import Kind, Record

# Version 1 did not scale its signals. With this spread none of them is clipped.
_SPREAD = 3


class _Style(Record):
    mean_accuracy: Number
    accuracy: Line
    cost: Line
    reliability: Number
    signs: dict[Signal, Number]

    @property
    def log_odds(self) -> float:
        accuracy = min(0.95, max(0.05, self.mean_accuracy))
        return math.log(accuracy / (1 - accuracy))


class _Step(Record):
    after: tuple[str, ...]
    style: str
    repairs: Number
    cost: Cost


class _Profile(Record):
    questions: int = Field(gt=0)
    styles: dict[str, _Style] = Field(min_length=1)
    confidence_bias: Number
    confidence: dict[Literal["winner", "agreed", "seconder", "rivals", "best_rival"], Number]
    steps: tuple[_Step, ...]


class _Version1(Record):
    """It chose among one model's styles, with a profile for each kind of question."""

    version: Literal[1]
    method: Literal["utility", "softmax"]
    encoder: str = Field(min_length=1)
    dimensions: int = Field(gt=0)
    model: str | None
    styles: tuple[str, ...]
    cost_weight: Cost
    kinds: dict[Kind, _Profile] = Field(min_length=1)
    softmax: dict[str, Line]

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
        if fitted != set(self.styles):
            raise ValueError(f"`styles` should list those that were fitted: {', '.join(sorted(fitted))}")
        if any(len(line.weights) not in (0, self.dimensions) for line in lines):
            raise ValueError(f"a list of weights does not have {self.dimensions} numbers")
        return self


def upgraded(stored: dict[str, Any]) -> RouterFile:
    """Raises pydantic's ValidationError if the file is damaged."""
    if stored["version"] == 1:
        old = _Version1.model_validate(stored)
        by_kind = {kind: _from_profile(old, profile) for kind, profile in old.kinds.items()}
        arms = {name: arm for each in by_kind.values() for name, arm in each.arms.items()}
        return next(iter(by_kind.values())).model_copy(update={"arms": arms, "by_kind": by_kind})
    file = RouterFile.model_validate({**stored, "version": 3})
    if stored["version"] == 3:
        return file
    arms = {
        name: arm.model_copy(update={"asks_confidence": "confidence" in arm.signals})
        for name, arm in file.arms.items()
    }
    return file.model_copy(update={"arms": arms, "seen_open": "open" in file.kinds, "climbs_on_open": False})


def _from_profile(old: _Version1, profile: _Profile) -> RouterFile:
    def padded(line: Line) -> Line:
        return Line(bias=line.bias, weights=(*(line.weights or [0] * old.dimensions), *[0] * SIZE_FEATURES))

    def arm(name: str, style: _Style) -> Arm:
        signals = {
            str(signal): SignalWeight(mean=0, spread=_SPREAD, weight=_SPREAD * weight)
            for signal, weight in style.signs.items()
        }
        signals["expected_accuracy"] = SignalWeight(mean=style.log_odds, spread=_SPREAD, weight=_SPREAD)
        return Arm(
            candidate=None,
            style=name,
            seen_open=False,
            longest_output=0,
            accuracy=padded(style.accuracy),
            log_cost=padded(style.cost),
            reliability=style.reliability,
            signals=signals,
        )

    names = sorted({name for step in profile.steps for name in (*step.after, step.style)})
    subsets = (tried for size in range(len(names)) for tried in combinations(names, size + 1))
    return RouterFile(
        encoder=old.encoder,
        dimensions=old.dimensions,
        model=old.model,
        kinds={kind: each.questions for kind, each in old.kinds.items()},
        arms={name: arm(name, style) for name, style in profile.styles.items()},
        cascade=Cascade(
            caps=dict.fromkeys(names or profile.styles),
            cost_weight=HIGH_EFFORT_DISCOUNT * old.cost_weight,
            stages=tuple(_stage(profile, tried, names) for tried in subsets),
        ),
        single=Cascade(caps=dict.fromkeys(profile.styles), cost_weight=old.cost_weight),
        by_effort=True,
        softmax={name: padded(line) for name, line in old.softmax.items() if name in profile.styles},
        majority={"bias": profile.confidence_bias, **{str(k): v for k, v in profile.confidence.items()}},
    )


def _stage(profile: _Profile, tried: tuple[str, ...], names: list[str]) -> Stage:
    """A step's gain was the doubt times the share that it repaired. The doubt is a move's first feature."""
    untried = [name for name in names if name not in tried]
    steps = {step.style: step for step in profile.steps if set(step.after) == set(tried)}
    zeros, moves = (0,) * (3 + len(tried) + 3 * len(untried)), {}
    for name in untried:
        repairs, cost = (steps[name].repairs, steps[name].cost) if name in steps else (-1, 0)
        moves[name] = Move(
            gain=Line(bias=0, weights=(repairs, *zeros)), cost=Line(bias=cost, weights=(0, *zeros))
        )
    return Stage(tried=tried, vote=(0,) * (4 * len(tried) + 2), moves=moves)
