"""Measure what one more attempt buys, after each set of styles that may have disagreed."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import sqrt
from statistics import fmean

from langgraph_metathinker.routing.style_router import Opinion, Profile, Step, winner
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.training.cases import Case
from langgraph_metathinker.training.reliability import MAX_OPINIONS, opinions_of

# Until the data says otherwise, another attempt is taken to repair one of three wrong answers.
_PRIOR_REPAIRED, _PRIOR_WRONG = 1, 3


def fit_steps(cases: Sequence[Case], profile: Profile) -> Profile:
    """The last attempts first: a second opinion is worth what the tie-breaker after it makes of it."""
    opinions = [opinions_of(case, profile) for case in cases]
    for size in range(MAX_OPINIONS - 1, 0, -1):
        steps = [
            _measure(cases, opinions, profile, after, style)
            for after in combinations(profile.styles, size)
            for style in profile.styles
            if style not in after
        ]
        profile = profile.model_copy(update={"steps": (*steps, *profile.steps)})
    return profile


def play_on(
    profile: Profile, opinions: Mapping[str, Opinion], tried: Sequence[str], token_price: float
) -> tuple[list[str], list[Opinion]]:
    """The styles tried and the answers standing once a turn at high effort has run its course."""
    standing = [opinions[style] for style in tried if style in opinions]
    undecided = len({opinion.answer for opinion in standing}) == len(standing) > 0
    if undecided and (step := profile.next_step(standing, tried, token_price)):
        return play_on(profile, opinions, [*tried, step.style], token_price)
    return list(tried), standing


def _measure(
    cases: Sequence[Case],
    opinions: Sequence[Mapping[str, Opinion]],
    profile: Profile,
    after: tuple[str, ...],
    style: str,
) -> Step:
    changes, wrong = [], float(_PRIOR_WRONG)
    costs = [fmean(case.trials[style].cost for case in cases)]
    for case, given in zip(cases, opinions, strict=True):
        before = [given[name] for name in after if name in given]
        if len({opinion.answer for opinion in before}) < len(after):
            continue
        tried, standing = play_on(profile, given, [*after, style], price(effort="high"))
        changes.append(
            case.trials[winner(standing).style].correct - case.trials[winner(before).style].correct
        )
        wrong += 1 - profile.chance(before)
        costs.append(sum(case.trials[name].cost for name in tried[len(after) :]))
    # A cheap style would be tried for any gain at all, so one within a standard error of none is none.
    gain, error = sum(changes), sqrt(sum(map(abs, changes)))
    repaired = _PRIOR_REPAIRED + (gain if gain > error else min(0, gain))
    return Step(after=after, style=style, repairs=round(repaired / wrong, 5), cost=round(fmean(costs), 1))
