"""Turn token counts into dollars, with the user's price or the one that `genai-prices` lists."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_metathinker.budget import COST_DIGITS
from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.providers import providers_of
from langgraph_metathinker.models.wrappers import innermost, own_name

# These run on the user's own machine, where a hosted model of the same name says nothing of the cost.
_SELF_HOSTED = ("langchain_ollama", "langgraph_metathinker")


@dataclass(frozen=True)
class Tokens:
    """What a call is billed for. The names are those of `genai_prices.Usage`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0


def cost_of(rung: Candidate, model: Any, tokens: Tokens, reply_metadata: Mapping[str, Any]) -> float | None:
    """The cost of a request that `model` answered: the rung's own model or one of its fallbacks.

    The user's price is for the rung's own model, and for any fallback that is not listed.
    """
    models = innermost(rung.model)
    is_fallback = len(models) > 1 and own_name(model) != own_name(models[0])
    if rung.price and not is_fallback:
        return _at_price(rung.price, tokens)
    # Behind an alias, a deployment's name or a chain, only the reply tells which model answered.
    if listed := _listing(model, own_name(model)) or _listing(model, reply_metadata.get("model_name")):
        return _at_list_price(listed, tokens, reply_metadata.get("service_tier"))
    return _at_price(rung.price, tokens) if rung.price else None


def dollars(rung: Candidate, **tokens: int) -> float | None:
    """The most that these tokens can cost on a rung, whichever of its fallbacks answers."""
    costs = [
        cost_of(rung, model, Tokens(**tokens), {"service_tier": vars(model).get("service_tier")})
        for model in innermost(rung.model)
    ]
    return None if None in costs else max(cost or 0.0 for cost in costs)


def quote(rung: Candidate, prompt: Sequence[BaseMessage], input_tokens: int) -> tuple[float, float]:
    """The most that a prompt can cost, and the most that each token of the reply can.

    Raises:
        ValueError: The rung has no price.
    """
    require_prices([rung])
    # Writing to a prompt cache costs more than plain input.
    blocks = (block for message in prompt if isinstance(message.content, list) for block in message.content)
    settings = (group for provider in providers_of(rung.model) for group in provider.groups)
    is_cached = any(isinstance(each, dict) and each.get("cache_control") for each in chain(blocks, settings))
    written = input_tokens if is_cached else 0
    tokens = {"input_tokens": input_tokens, "cache_write_tokens": written, "cache_write_1h_tokens": written}
    for_input = dollars(rung, **tokens) or 0.0
    return for_input, ((dollars(rung, **tokens, output_tokens=1_000_000) or 0.0) - for_input) / 1_000_000


def is_priced(rung: Candidate) -> bool:
    """Whether the price of the rung's model, and of each of its fallbacks, is known before a call."""
    return bool(rung.price) or all(_listing(model, own_name(model)) for model in innermost(rung.model))


def require_prices(rungs: Iterable[Candidate]) -> None:
    """Raise a ValueError that names the rungs whose price is unknown."""
    if unpriced := [repr(rung.name) for rung in rungs if not is_priced(rung)]:
        raise ValueError(
            f"max_cost needs a price for every model, and none is known for {', '.join(unpriced)}. "
            "Give one with Candidate(model, price=Price(input=..., output=...)), or with --price."
        )


def load_prices(rung: Candidate) -> Routine[None]:
    """Import the price list off the event loop, if the rung may need it. That takes a third of a second."""
    if not _price_list.cache_info().currsize and not all(map(_is_never_listed, innermost(rung.model))):
        yield function_job(_price_list)


@cache
def _price_list() -> Any:
    """The copy that ships in the package, which needs no network."""
    from genai_prices import data_snapshot

    return data_snapshot.get_snapshot()


def _is_never_listed(model: Any) -> bool:
    return type(model).__module__.startswith(_SELF_HOSTED)


def _listing(model: Any, name: str | None) -> tuple[Any, Any] | None:
    if not name or _is_never_listed(model):
        return None
    # The list knows providers by words such as "openai", "google" and "aws", as their packages do.
    return _find(type(model).__module__.partition(".")[0].removeprefix("langchain_"), name)


@lru_cache(maxsize=1024)
def _find(provider: str, name: str) -> tuple[Any, Any] | None:
    """The listed provider and model. The name decides when the class is only a client, as ChatOpenAI is."""
    vendor, _, bare_name = name.rpartition("/")
    places: list[tuple[str | None, str]] = [(provider, name), (None, name)]
    if vendor:  # as in "anthropic/claude-haiku-4.5" at a gateway, or "models/gemini-2.5-flash"
        places += [("openrouter", name), (None, bare_name)]
    for provider_id, model in places:
        try:
            listed: tuple[Any, Any] = _price_list().find_provider_model(model, None, provider_id, None)
        except LookupError:
            continue
        return listed
    return None


def _at_list_price(listed: tuple[Any, Any], tokens: Tokens, service_tier: str | None) -> float:
    from genai_prices import Usage

    provider, model = listed
    context = {"service_tier": service_tier} if service_tier else None
    price = model.calc_price(Usage(**asdict(tokens)), provider, price_context=context)
    return round(float(price.total_price), COST_DIGITS)


def _at_price(price: Price, tokens: Tokens) -> float:
    cached_price = price.input if price.cached_input is None else price.cached_input
    total = (
        (tokens.input_tokens - tokens.cache_read_tokens) * price.input
        + tokens.cache_read_tokens * cached_price
        + tokens.output_tokens * price.output
    )
    return round(total / 1_000_000, COST_DIGITS)
