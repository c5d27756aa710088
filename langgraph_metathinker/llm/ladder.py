"""Load the first argument of `create_metathinker`: one model, or a list of candidates."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from langgraph_metathinker.candidates import LEVELS, Candidate, Rung
from langgraph_metathinker.llm.prices import dollars, is_priced, require_prices
from langgraph_metathinker.llm.thinking import at_lowest_level, thinks, with_level
from langgraph_metathinker.llm.wrappers import innermost, model_name, own_name, resolved
from langgraph_metathinker.models import ChatModel, load_as_named

# Words that follow an @ in real model names, as on Vertex AI.
_VERSION_WORDS = ("default", "latest", "stable")


@dataclass(frozen=True)
class Ladder:
    """Loaded candidates, in the order that the user gave them."""

    rungs: tuple[Rung, ...]
    plain: bool
    """The user gave one bare model: no list, `Candidate` or `@level`."""
    utility: Rung
    """The cheapest rung at its lowest thinking level, for calls that only choose, score or format."""

    @cached_property
    def by_name(self) -> Mapping[str, Rung]:
        return {rung.name: rung for rung in self.rungs}

    def utility_for(self, name: str | None) -> Rung:
        """The utility rung of a turn that may be confined to one candidate by `options.candidate`."""
        return self.utility if name is None else _as_utility(self.by_name[name])

    def require_prices(self) -> None:
        """Raise a ValueError if a rung has no price. `Budget(max_cost=...)` needs them all."""
        require_prices(self.rungs)


def load_ladder(models: Any) -> Ladder:
    """Load a model, a name, a `Candidate` or a list of those. A `Ladder` is returned as it is.

    This blocks: it may import a provider's package and the price list, or download a local model.

    Raises:
        ValueError: The list is empty, two candidates share a name, or a model cannot take its level.
    """
    if isinstance(models, Ladder):
        return models
    is_list = isinstance(models, list | tuple)
    given = list(models) if is_list else [models]
    if not given:
        raise ValueError("The list of candidates is empty: give at least one model, cheapest first.")
    load_named = cache(load_as_named)  # two levels of one local model share its weights
    rungs = tuple(
        _load(each if isinstance(each, Candidate) else Candidate(each), load_named) for each in given
    )
    name, count = Counter(rung.name for rung in rungs).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} candidates are named {name!r}: tell them apart with Candidate(model, name=...)."
        )
    plain = not (is_list or isinstance(models, Candidate) or rungs[0].reasoning_effort)
    return Ladder(rungs, plain, _as_utility(_cheapest(rungs)))


def as_rung(model: Rung | ChatModel) -> Rung:
    """A rung for a chat model as the user set it. Unlike `load_ladder`, this never blocks."""
    return model if isinstance(model, Rung) else Rung(model_name(model), model, thinks=thinks(model))


def split_level(text: str) -> tuple[str, str | None]:
    """Split `NAME@LEVEL`. An @ that no thinking level follows is part of the name."""
    name, _, level = text.strip().rpartition("@")
    return (name, level.lower()) if name and level.lower() in LEVELS else (text.strip(), None)


def _load(candidate: Candidate, load_named: Callable[[str], ChatModel]) -> Rung:
    level = candidate.reasoning_effort
    if isinstance(candidate.model, str):
        name = candidate.model.strip()
        model, named_level = _load_with_level(name, load_named)
        if level and named_level and level != named_level:
            raise ValueError(f"{name!r} names one thinking level and reasoning_effort={level!r} another.")
    else:
        model, named_level = load_as_named(candidate.model), None
        name = model_name(model)
    if level and not named_level:
        name = f"{name}@{level}"
    if level := level or named_level:
        model = with_level(model, level)
    # A configurable model takes its level only when a run picks it. Picking the default now checks it.
    default = resolved(model, {}) if level and all(map(own_name, innermost(model))) else model
    return Rung(candidate.name or name, model, candidate.style, level, candidate.price, thinks(default))


def _load_with_level(text: str, load_named: Callable[[str], ChatModel]) -> tuple[ChatModel, str | None]:
    name, level = split_level(text)
    base, _, word = name.rpartition("@")
    if base and not word:
        raise ValueError(f"{text!r} has no thinking level after its @: use one of {', '.join(LEVELS)}.")
    # After the name of a well-known model, any other word is a mistyped level, which `with_level` refuses.
    may_be_level = base and word.isalpha() and word not in _VERSION_WORDS and not base.startswith("local:")
    if may_be_level and not level and getattr(load_named(base), "profile", None):
        return load_named(base), word
    return load_named(name), level


def _cheapest(rungs: tuple[Rung, ...]) -> Rung:
    """The first rung, unless all prices are known and show that another is cheaper."""
    # Every rung is looked up, so that the price list loads now and not in the middle of a turn.
    if False in [is_priced(rung) for rung in rungs] or len(rungs) == 1:
        return rungs[0]
    return min(rungs, key=lambda rung: dollars(rung, input_tokens=1000, output_tokens=250) or 0)


def _as_utility(rung: Rung) -> Rung:
    model = at_lowest_level(rung.model)
    return replace(rung, model=model, style=None, reasoning_effort=None, thinks=thinks(model))
