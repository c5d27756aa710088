"""Load the first argument of `create_metathinker`: one model, or a list of candidates."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, cast

from langchain_core.language_models import BaseChatModel

from langgraph_metathinker.candidates import LEVELS, Candidate
from langgraph_metathinker.models.loading import ChatModel, load_as_named
from langgraph_metathinker.models.prices import dollars, is_priced, require_prices
from langgraph_metathinker.models.providers import provider_of, providers_of
from langgraph_metathinker.models.thinking import at_lowest_level, with_level
from langgraph_metathinker.models.wrappers import innermost, model_name, own_name, resolved

# Words that follow an @ in real model names, as on Vertex AI.
_VERSION_WORDS = ("default", "latest", "stable")

# Below this many billion parameters, a model's stated confidence is no evidence.
_MIN_BILLIONS = 4
_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(?:(?:\d+x)?(?P<billions>\d+(?:\.\d+)?)b|\d{3}m)(?![a-z\d])")


@dataclass(frozen=True)
class Ladder:
    """Loaded candidates, in the order that the user gave them."""

    rungs: tuple[Candidate, ...]
    utility: Candidate
    """The cheapest rung at its lowest thinking level, for calls that only choose, score or format."""

    @cached_property
    def by_name(self) -> Mapping[str, Candidate]:
        return {rung.name: rung for rung in self.rungs}

    def only(self, *names: str) -> "Ladder":
        """A ladder of these candidates alone, in this order."""
        rungs = tuple(self.by_name[name] for name in dict.fromkeys(names))
        return Ladder(rungs, _as_utility(_cheapest(rungs)))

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
    return Ladder(rungs, _as_utility(_cheapest(rungs)))


def load_model(model: str | ChatModel) -> ChatModel:
    """The chat model for `"provider:name"` or `"local:<hub id or folder>"`; a chat model is returned as is.

    Args:
        model: A name, which may end in a thinking level such as `@low`, or a chat model.

    Raises:
        ImportError: A package is missing. The one-line message names the remedy.
        ValueError: The name, its level, a key or the model's files are wrong. Likewise.
    """
    return model if isinstance(model, BaseChatModel) else cast(ChatModel, load_ladder(model).rungs[0].model)


def is_too_small_for_confidence(candidate: Candidate) -> bool:
    """True if the model's name gives a size under 4B parameters."""
    size = _SIZE_IN_NAME.search(model_name(candidate.model).lower())
    return size is not None and float(size["billions"] or 0) < _MIN_BILLIONS


def states_useful_confidence(candidate: Candidate) -> bool:
    """False for a model under 4B parameters, and for a self-hosted one whose name gives no size."""
    if _SIZE_IN_NAME.search(model_name(candidate.model).lower()):
        return not is_too_small_for_confidence(candidate)
    return not providers_of(candidate.model)[0].is_self_hosted


def as_rung(model: Candidate | ChatModel) -> Candidate:
    """A rung for a chat model as the user set it. Unlike `load_ladder`, this never blocks."""
    return model if isinstance(model, Candidate) else Candidate(model, name=model_name(model))


def split_level(text: str) -> tuple[str, str | None]:
    """Split `NAME@LEVEL`. An @ that no thinking level follows is part of the name."""
    name, _, level = text.strip().rpartition("@")
    return (name, level.lower()) if name and level.lower() in LEVELS else (text.strip(), None)


def _load(candidate: Candidate, load_named: Callable[..., ChatModel]) -> Candidate:
    level = candidate.reasoning_effort
    if isinstance(candidate.model, str):
        name = candidate.model.strip()
        connection = {"base_url": candidate.base_url, "api_key_env": candidate.api_key_env}
        model, named_level = _load_with_level(name, partial(load_named, **connection))
        if level and named_level and level != named_level:
            raise ValueError(f"{name!r} names one thinking level and reasoning_effort={level!r} another.")
    else:
        model, named_level = load_as_named(candidate.model), None
        name = model_name(model)
        if candidate.base_url and not (providers_of(model)[0].url or "").startswith(
            candidate.base_url.rstrip("/")
        ):
            raise ValueError(f"base_url is for a model that is given by name: set it on {name} itself.")
    if isinstance(model, BaseChatModel):  # this saves a copy on each call
        model = provider_of(model, {}).prepared().model
    if level and not named_level:
        name = f"{name}@{level}"
    if level := level or named_level:
        model = with_level(model, level)
    # A configurable model takes its level only when a run picks it. Picking the default now checks it.
    if level and all(map(own_name, innermost(model))):
        resolved(model, {})
    return replace(candidate, name=candidate.name or name, model=model, reasoning_effort=level)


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


def _cheapest(rungs: tuple[Candidate, ...]) -> Candidate:
    """The first rung, unless all prices are known and show that another is cheaper."""
    # Every rung is looked up, so that the price list loads now and not in the middle of a turn.
    if False in [is_priced(rung) for rung in rungs] or len(rungs) == 1:
        return rungs[0]
    return min(rungs, key=lambda rung: dollars(rung, input_tokens=1000, output_tokens=250) or 0)


def _as_utility(rung: Candidate) -> Candidate:
    model = at_lowest_level(rung.model)
    return replace(rung, model=model, style=None, reasoning_effort=None)
