"""Name candidates for the user: each thinking level of a model, a log's own model, and cheaper ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from langchain_core.messages.utils import count_tokens_approximately

from langgraph_metathinker.models.loading import KEY_VARIABLES, has_key, load_as_named
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.thinking import levels_of, thinks
from langgraph_metathinker.tuning.questions import Question

_PER_PROVIDER = 3
_CURRENT = timedelta(days=365)
"""A model is current if it came out at most this long before the newest one that is proposed."""
_USUAL_REPLY_TOKENS = 300

_MAKERS = {"openai": r"(ft:)?(gpt-\d|chatgpt|o\d)", "anthropic": "claude-", "google_genai": "gemini-"}
_GATEWAY_NAMES = {"gemini": "google_genai", "models": "google_genai", "ollama_chat": "ollama"}
_OTHER_PROVIDERS = ("ollama", "groq", "deepseek", "xai", "local", "azure_openai", "openrouter", "bedrock")
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|00\d|latest)$")
# The price list also has models for speech, pictures, embedding, code and single trades.
_SPECIAL = re.compile(
    r"audio|embed|realtime|live|tts|transcri|image|search|codex|health|law|cyber|robotics|\d{4}|:"
)


def expand_levels(names: Iterable[str]) -> list[str]:
    """Replace each `NAME@*` with that model at each of its thinking levels, lowest first."""
    return [
        each
        for name in map(str.strip, names)
        for each in (_at_each_level(name[:-2]) if name.endswith("@*") else [name])
    ]


def _at_each_level(name: str) -> list[str]:
    model = load_as_named(name)
    levels = levels_of(model)
    if not levels and thinks(model):  # the earlier reasoning models have no profile
        levels = ["minimal"] * bool(re.search(r"gpt-5(?!\.)", name)) + ["low", "medium", "high"]
    if not levels:
        raise ValueError(f"The thinking levels of {name} are not known. Name each one, as in {name}@low.")
    return [name] if levels == ["none"] else [f"{name}@{level}" for level in levels]


def logged_baseline(questions: Iterable[Question]) -> str | None:
    """The model that answered most of a log, as `provider:name`. None if the log does not show it."""
    names = Counter(row.logged.model for row in questions if row.logged and row.logged.model)
    if not names:
        return None
    provider, name = _split(names.most_common(1)[0][0])
    provider = provider or next((each for each, start in _MAKERS.items() if re.match(start, name)), None)
    return provider and f"{provider}:{name}"


def is_same_model(logged: str, candidate: str) -> bool:
    """Whether two names differ only in their provider, snapshot date or thinking level."""

    def bare(name: str) -> str:
        name = re.sub(r"@[a-z]+$", "", _split(name)[1].lower()).rpartition("/")[2]
        return _SNAPSHOT.sub("", name).replace(".", "-")

    return bare(logged) == bare(candidate)


def _split(name: str) -> tuple[str | None, str]:
    """The provider that a name starts with, as LangChain or LiteLLM writes it, and the rest."""
    prefix, *rest = re.split("[:/]", name.strip(), maxsplit=1)
    provider = _GATEWAY_NAMES.get(prefix, prefix)
    return (provider, rest[0]) if rest and provider in (*_MAKERS, *_OTHER_PROVIDERS) else (None, name.strip())


def shortlist(baseline: str, questions: Sequence[Question]) -> list[str]:
    """Current models that can take these requests for less than the baseline, cheapest first.

    Only providers whose keys are set are looked at, and nothing is sent to them.
    """
    sizes = [_tokens(question) for question in questions]
    mean = {key: sum(size[key] for size in sizes) // len(sizes) for key in sizes[0]}
    needs = {"text_outputs", *(need for question in questions for need in _needs(question))}
    longest = max(size["input_tokens"] for size in sizes)
    limit = dollars(re.sub(r"@[a-z]+$", "", baseline), **mean) or float("inf")

    costs: dict[str, float] = {}
    for provider in filter(has_key, KEY_VARIABLES):
        priced = {name: dollars(name, **mean) or 0.0 for name in _listed(provider)}
        cheaper = [name for name, cost in priced.items() if 0 < cost < limit]
        found = sorted(_newest(cheaper, needs, longest), key=priced.__getitem__)
        costs |= {name: priced[name] for name in found[:_PER_PROVIDER] if not is_same_model(name, baseline)}
    return sorted(costs, key=costs.__getitem__)


def _tokens(question: Question) -> dict[str, int]:
    usage = question.logged and question.logged.usage
    read = count_tokens_approximately(question.request.messages, tools=list(question.tools))
    if not usage:
        return {"input_tokens": read, "output_tokens": _USUAL_REPLY_TOKENS, "cache_read_tokens": 0}
    return {
        "input_tokens": usage["input_tokens"] or read,
        "output_tokens": usage["output_tokens"],
        "cache_read_tokens": usage.get("input_token_details", {}).get("cache_read", 0),
    }


def _needs(question: Question) -> Iterator[str]:
    """The keys of a model's profile that must be true for it to take this request."""
    if question.tools or any(message["role"] == "tool" for message in question.messages):
        yield "tool_calling"
    inputs = {"image_url": "image_inputs", "file": "pdf_inputs", "input_audio": "audio_inputs"}
    for message in question.messages:
        blocks = message["content"] if isinstance(message["content"], list) else ()
        yield from (inputs[block["type"]] for block in blocks if block["type"] in inputs)


def _listed(provider: str) -> list[str]:
    models = get_snapshot().find_provider(None, provider.removesuffix("_genai"), None).models
    ids = (model.id for model in models if not model.deprecated)
    return [f"{provider}:{id}" for id in ids if re.match(_MAKERS[provider], id) and not _SPECIAL.search(id)]


def _newest(names: Iterable[str], needs: set[str], tokens: int) -> list[str]:
    """Of each family, such as Claude Haiku, the latest model that is current and can take the requests."""
    families = defaultdict(list)
    for name in names:
        families[re.sub(r"[^a-z]|preview", "", name)].append(name)
    released = {}
    for family in families.values():
        for name in sorted(family, key=lambda name: list(map(int, re.findall(r"\d+", name))), reverse=True):
            profile = _profile(name)
            is_able = all(map(profile.get, needs)) and profile.get("max_input_tokens", 0) >= tokens
            if is_able and profile.get("release_date") and profile.get("status") != "deprecated":
                released[name] = date.fromisoformat(profile["release_date"])
                break
    return [name for name, day in released.items() if day >= max(released.values()) - _CURRENT]


def _profile(name: str) -> Mapping[str, Any]:
    try:
        return getattr(load_as_named(name), "profile", None) or {}
    except ImportError:  # the provider's key is set, but its package is not installed
        return {}
