"""Turn token counts into dollars, with the user's price or the one that `genai-prices` lists."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langgraph_metathinker.budget import COST_DIGITS
from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.providers import Provider, providers_of

# Only their makers sell these, so on any other server they are behind a proxy and keep their list price.
_CLOSED = re.compile(
    r"(ft:)?(gpt-\d|o\d|chatgpt|claude|gemini|grok-[3-9]|deepseek-(chat|reasoner)$|mistral-medium|.*stral.*-latest$)"
)

# The last of the list's tiers that a prompt passes sets the price of the whole call.
_Tiers = tuple[tuple[int, Price], ...]

# OpenAI, Anthropic and Vertex AI each add a tenth to keep a call in one region, for their newer models.
_REGIONAL_RATE = 1.1
_COSTS_MORE_IN_A_REGION = re.compile(r"gpt-(5\.[4-9]|[6-9])|claude-[a-z]+-(4-[5-9]|[5-9])")

# Google's rates are the same for all models, and the list has them for only a few.
_GEMINI_TIER_RATES = {"flex": 0.5, "priority": 1.8}


@dataclass(frozen=True)
class Tokens:
    """What a call is billed for. Cache reads and writes are part of `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """Those of the writes that last an hour."""

    def cost_at(self, price: Price) -> float:
        read = price.input if price.cached_input is None else price.cached_input
        write = price.input if price.cache_write is None else price.cache_write
        write_1h = write if price.cache_write_1h is None else price.cache_write_1h
        total = (
            (self.input_tokens - self.cache_read_tokens - self.cache_write_tokens) * price.input
            + self.cache_read_tokens * read
            + (self.cache_write_tokens - self.cache_write_1h_tokens) * write
            + self.cache_write_1h_tokens * write_1h
            + self.output_tokens * price.output
        )
        return round(total / 1_000_000, COST_DIGITS)


class _Terms(NamedTuple):
    """All that decides a list price, apart from the model."""

    seller: str
    """A word that the list knows a provider by, such as "openai" or "google". It holds if there is no URL."""
    url: str | None = None
    tier: str | None = None
    speed: str | None = None
    is_regional: bool = False


def dollars(model: Candidate | str, **tokens: int) -> float | None:
    """What these `Tokens` cost, or None if the price is unknown.

    Args:
        model: A loaded candidate, which costs as much as the dearest of its fallbacks. Or a name, as in
            `"gpt-4.1"` or `"groq:llama-3.3-70b-versatile"`, which is looked up and not loaded.
        **tokens: The fields of `Tokens`.
    """
    counts = Tokens(**tokens)
    if isinstance(model, str):
        price = list_price(model, counts.input_tokens)
        return counts.cost_at(price) if price else None
    costs = [cost_of(model, provider, counts, {}) for provider in providers_of(model.model)]
    return None if None in costs else max(cost or 0.0 for cost in costs)


def list_price(name: str, input_tokens: int = 0) -> Price | None:
    """The price of a model that is named as `provider:name`, or by its name alone."""
    seller, _, bare_name = name.partition(":")
    if seller in ("ollama", "local"):
        return None
    own_name = _listed(_Terms(""), name, input_tokens) if seller == "ft" or not bare_name else None
    return own_name or _listed(_Terms(seller), bare_name, input_tokens)


def cost_of(
    candidate: Candidate, provider: Provider, tokens: Tokens, reply_metadata: Mapping[str, Any]
) -> float | None:
    """The cost of a request to `provider`, which is the candidate's own model or one of its fallbacks.

    The user's price is for the candidate's own model, and for any fallback that is not listed.
    """
    price = candidate.price
    if not price or provider.name != providers_of(candidate.model)[0].name:
        price = _list_price_of(provider, tokens.input_tokens, reply_metadata) or price
    return tokens.cost_at(price) if price else None


def cost_by_name(tokens: Tokens, reply_metadata: Mapping[str, Any]) -> float | None:
    """The cost of a reply from a model that we know only by what the reply says."""
    seller = reply_metadata.get("model_provider") or ""
    if seller in ("ollama", "local"):
        return None
    # Any server may be behind OpenAI's client.
    terms = _Terms(seller, "unknown" if seller == "openai" else None, *_rate_of({}, reply_metadata))
    price = _listed(terms, reply_metadata.get("model_name"), tokens.input_tokens)
    return tokens.cost_at(price) if price else None


def quote(candidate: Candidate, prompt: Sequence[BaseMessage], input_tokens: int) -> tuple[float, float]:
    """The most that a prompt can cost, and the most that each token of the reply can.

    Raises:
        ValueError: The candidate has no price.
    """
    require_prices([candidate])
    # Writing to a prompt cache costs more than plain input. Claude does it if asked, and GPT by itself.
    providers = providers_of(candidate.model)
    blocks = (block for message in prompt if isinstance(message.content, list) for block in message.content)
    settings = (
        each for provider in providers for each in (*provider.groups, *provider.bound.get("tools", ()))
    )
    is_marked = any(isinstance(each, dict) and each.get("cache_control") for each in chain(blocks, settings))
    may_write = is_marked or not all("claude" in provider.name for provider in providers)
    written = {"cache_write_tokens": input_tokens, "cache_write_1h_tokens": input_tokens * is_marked}
    plain = dollars(candidate, input_tokens=input_tokens) or 0.0
    for_input = (
        max(plain, dollars(candidate, input_tokens=input_tokens, **written) or 0.0) if may_write else plain
    )
    with_reply = dollars(candidate, input_tokens=input_tokens, output_tokens=1_000_000) or 0.0
    return for_input, (with_reply - plain) / 1_000_000


def is_priced(candidate: Candidate) -> bool:
    """Whether the price of the candidate's model, and of each of its fallbacks, is known before a call."""
    return bool(candidate.price) or dollars(candidate) is not None


def require_prices(candidates: Iterable[Candidate]) -> None:
    """Raise a ValueError that names the candidates whose price is unknown."""
    if unpriced := [repr(each.name) for each in candidates if not is_priced(each)]:
        raise ValueError(
            f"max_cost needs a price for every model, and none is known for {', '.join(unpriced)}. "
            "Give one with Candidate(model, price=Price(input=..., output=...)), or with --price."
        )


def load_prices(candidate: Candidate) -> Routine[None]:
    """Import the price list off the event loop, if it may be needed. That takes a third of a second."""
    if not _price_list.cache_info().currsize and any(each.seller for each in providers_of(candidate.model)):
        yield function_job(_price_list)


@cache
def _price_list() -> Any:
    """The copy that ships in the package, which needs no network."""
    from genai_prices import data_snapshot

    return data_snapshot.get_snapshot()


def _list_price_of(provider: Provider, input_tokens: int, reply_metadata: Mapping[str, Any]) -> Price | None:
    if not provider.seller:
        return None
    settings = provider.passed_on.get("model_kwargs", {}) | provider.passed_on.get("extra_body", {})
    tier, speed, is_regional = _rate_of(provider.settings | settings | dict(provider.bound), reply_metadata)
    terms = _Terms(provider.seller, provider.url, tier, speed, is_regional or provider.is_regional)
    # Behind an alias or a deployment's name, only the reply tells which model answered.
    answered = _listed(terms, reply_metadata.get("model_name"), input_tokens)
    return answered or _listed(terms, provider.name, input_tokens)


def _rate_of(settings: Mapping[str, Any], reply: Mapping[str, Any]) -> tuple[str | None, str | None, bool]:
    """The service tier, the speed and whether it is regional. The reply knows better than the request."""
    groups = (reply, reply.get("usage") or {}, settings)

    def first(key: str) -> str | None:
        found = next((group[key] for group in groups if group.get(key)), None)
        return found and str(getattr(found, "value", found)).lower()

    return first("service_tier"), first("speed"), first("inference_geo") == "us"


def _listed(terms: _Terms, name: Any, input_tokens: int) -> Price | None:
    if not (name and isinstance(name, str)):
        return None
    tiers = _tiers(terms, name.lower(), int(time.time() // 900))  # some prices change with the time of day
    return next((price for start, price in reversed(tiers) if input_tokens > start), None)


@lru_cache(maxsize=1024)
def _tiers(terms: _Terms, name: str, quarter_hour: int) -> _Tiers:
    """A listed price as plain numbers, since the list's own arithmetic is too slow for every request."""
    if not (model := _find(terms.seller, terms.url, name)):
        return ()
    listed = {variant.when.get("service_tier") for variant in model.price_variants or ()}
    tier = "fast" if terms.tier == "priority" and "priority" not in listed else terms.tier  # its new name
    rate = _GEMINI_TIER_RATES.get(terms.tier or "", 1) if "gemini" in model.id and tier not in listed else 1
    rate *= _REGIONAL_RATE if terms.is_regional and _COSTS_MORE_IN_A_REGION.match(model.id) else 1
    when = datetime.fromtimestamp(quarter_hour * 900 + 1, UTC)
    prices = model.get_prices(when, {"service_tier": tier, "speed": terms.speed})
    units = {"input": "input", "output": "output", "cached_input": "cache_read"}
    units |= {"cache_write": "cache_write", "cache_write_1h": "cache_write_1h"}
    found = {field: getattr(prices, f"{unit}_mtok") for field, unit in units.items()}

    def price_above(start: int) -> Price:
        numbers = {"input": 0.0, "output": 0.0}
        for field, each in found.items():
            passed = [tier.price for tier in getattr(each, "tiers", ()) if tier.start <= start]
            if each is not None:
                numbers[field] = rate * float(passed[-1] if passed else getattr(each, "base", each))
        return Price(**numbers)

    starts = {-1, *(tier.start for each in found.values() for tier in getattr(each, "tiers", ()))}
    return tuple((start, price_above(start)) for start in sorted(starts))


@lru_cache(maxsize=1024)
def _find(seller: str, url: str | None, name: str) -> Any:
    """The seller's own entry for a model, or else its maker's if the seller can only be passing it on."""
    bare_name = name.rpartition("/")[2]  # as in "anthropic/claude-haiku-4.5" or "models/gemini-3.6-flash"
    places = [(None if url else seller, url, each) for each in (name, bare_name)]
    if _CLOSED.match(bare_name) or not (url or _is_listed_seller(seller)):
        places += [(None, None, bare_name), ("openrouter", None, name)]
    for provider_id, api_url, model in places:
        try:
            return _price_list().find_provider_model(model, None, provider_id, api_url)[1]
        except LookupError:
            continue
    return None


def _is_listed_seller(seller: str) -> bool:
    try:
        return bool(_price_list().find_provider(None, seller, None))
    except LookupError:
        return False
