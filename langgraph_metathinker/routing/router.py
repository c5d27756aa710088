"""The selector that is learned from data, and the policy that follows its file."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path

from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.llm import Ladder
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.routing.encoder import load_encoder
from langgraph_metathinker.routing.policy import Policy, answer_numbers, next_style
from langgraph_metathinker.routing.signals import read_signs
from langgraph_metathinker.routing.style_router import (
    Opinion,
    Profile,
    RouterFile,
    Vector,
    read_router,
    winner,
)
from langgraph_metathinker.selection.base import Choice, TurnView
from langgraph_metathinker.selection.selectors import Auto
from langgraph_metathinker.selection.table import checked_weight, price
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Kind


class Router:
    """Choose by what was measured on your own model. What it has no data for is left to `auto`.

    Args:
        path: A file from `metathinker fit`.
        cost_weight: The points of accuracy that 100 priced tokens have to buy. 0 ignores cost.
            By default it is the file's, which is 1 unless `fit` was given another.

    Example:
        create_metathinker(model, selector=Router("router.json", cost_weight=3))
    """

    def __init__(self, path: str | PathLike[str], cost_weight: float | None = None) -> None:
        self.path = Path(path)
        self._file = read_router(self.path)
        self.cost_weight = self._file.cost_weight if cost_weight is None else checked_weight(cost_weight)
        self._encoder = load_encoder(self._file.encoder)
        if (dimensions := len(self._encoder.embed("?"))) != self._file.dimensions:
            raise ValueError(
                f"The router {self.path} was fitted on {self._file.dimensions} dimensions, "
                f"but its encoder {self._file.encoder!r} gives {dimensions}."
            )

    def policy(self, styles: Mapping[str, Style], ladder: Ladder | None = None) -> Policy:
        """The policy that follows this router. Raises ValueError if a style that it needs is not on offer."""
        if missing := [name for name in self._file.styles if name not in styles]:
            raise ValueError(
                f"The router {self.path} needs styles that are not on offer: {', '.join(missing)}. "
                f"Add them to `styles`, or fit a router on those offered: {', '.join(styles)}."
            )
        return StyleRouterPolicy(self._file, lambda text: self._encoder.embed(text), self.cost_weight, ladder)


class StyleRouterPolicy(Policy):
    """Chooses among one model's styles. A kind that the file has no data for gets the default policy."""

    def __init__(
        self,
        file: RouterFile,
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
            if not self._profile(view, kind := fallback.kind):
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
        )

    def follow_up(self, view: TurnView) -> Choice | None:
        kind, tried = view.likely_kind, {attempt["style"] for attempt in view.attempts}
        profile = self._profile(view, kind)
        if profile and (opinions := _opinions(profile, view)):
            step = profile.next_step(opinions, tried, price(self.cost_weight, "high"))
            if step is None:
                return None
            chance = profile.chance(opinions)
            why = f"The best answer so far is {chance:.0%} likely, so {step.style} is worth its cost."
            return Choice(view.styles[step.style], kind, why)
        if profile and (untried := [name for name in _expected(view) if name not in tried]):
            return next_style(view, view.styles[untried[0]])
        return super().follow_up(view)

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        profile = self._profile(view, view.likely_kind)
        if not (profile and (opinions := _opinions(profile, view))):
            return super().vote(view)
        return answered(view.attempts)[opinions.index(winner(opinions))], round(profile.chance(opinions), 4)

    def _profile(self, view: TurnView, kind: Kind) -> Profile | None:
        """A puzzle that code can check is searched, whatever was measured."""
        return None if view.recognised or kind == "open" else self.file.kinds.get(kind)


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
        profile.opinion(each["style"], number, read_signs(each["text"], answer), expected.get(each["style"]))
        for each, answer, number in zip(standing, answers, answer_numbers(answers), strict=True)
    ]
