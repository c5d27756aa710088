"""Cap a model's output. No per-call argument does that for every provider, so the model is copied."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langgraph_metathinker.llm.thinking import thinking_room, thinking_within
from langgraph_metathinker.llm.wrappers import PASSED_ON, settings_of, with_each
from langgraph_metathinker.vocabulary import Step

CAP_FIELDS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens", "max_new_tokens")

# These end every whole stream with a finish reason, but insist on one only from their own servers.
_FINISHING_PACKAGES = ("langchain_openai", "langchain_anthropic", "langchain_google_genai")


def output_cap(model: Any, step: Step, visible_tokens: int) -> int:
    """The cap before the budget has its say. One that the user set on the model is never passed."""
    if isinstance(model, RunnableWithFallbacks):
        return max(output_cap(each, step, visible_tokens) for each in model.runnables)
    groups = list(settings_of(model))
    own = next((cap for group in groups for cap in _caps_in(group).values()), None)
    most = (groups[-1].get("profile") or {}).get("max_output_tokens")
    # ChatAnthropic fills an unset cap with the model's maximum.
    if own and own != most and step == "reason":
        return own
    wanted = visible_tokens + thinking_room(model)
    return min(wanted, own or most or wanted)


def capped(model: Any, cap: int) -> Any:
    """A copy that writes at most `cap` tokens, reports its usage and notices a cut stream."""
    if isinstance(model, RunnableBindingBase):
        kwargs = {**model.kwargs, **_lowered(model.kwargs, cap)}
        return model.model_copy(update={"bound": capped(model.bound, cap), "kwargs": kwargs})
    if isinstance(model, RunnableWithFallbacks):
        return with_each(model, lambda each: capped(each, cap))
    if not isinstance(model, BaseChatModel):
        return model
    fields = vars(model)
    update = {field: cap for field in CAP_FIELDS if field in fields} | _lowered(fields, cap)
    # With a custom base URL, ChatOpenAI leaves this unset and a streamed reply has no counts.
    if fields.get("stream_usage", False) is None:
        update["stream_usage"] = True
    if model.require_finish_signal is None and _sends_finish_reason(type(model)):
        update["require_finish_signal"] = True
    if not update:
        return model
    copy = model.model_copy(update=update)
    # A model that was called before has cached its settings, and LangChain's reply cache keys on them.
    vars(copy).pop("_serialized", None)
    return copy


def _lowered(settings: Mapping[str, Any], cap: int) -> dict[str, Any]:
    """The changes that keep a group of settings within the cap."""
    changes: dict[str, Any] = {field: min(own, cap) for field, own in _caps_in(settings).items()}
    if settings.get("thinking"):
        changes["thinking"] = thinking_within(settings["thinking"], min([cap, *changes.values()]))
    for name in PASSED_ON:
        if isinstance(group := settings.get(name), dict):
            # Ollama's `options` replace all of the model's own, its cap among them.
            added = {"num_predict": cap} if name == "options" else {}
            changes[name] = group | added | _lowered(group, cap)
    return changes


def _caps_in(settings: Mapping[str, Any]) -> dict[str, int]:
    return {field: cap for field in CAP_FIELDS if isinstance(cap := settings.get(field), int) and cap > 0}


@cache
def _sends_finish_reason(model_class: type) -> bool:
    return any(base.__module__.startswith(_FINISHING_PACKAGES) for base in model_class.__mro__)


# As OpenAI, vLLM, Anthropic and Text Generation Inference word it.
_OUTPUT_LIMIT = re.compile(r"(?:supports at most|max_tokens: \d+ >) (\d{1,9})(?: completion tokens|,)")
_CONTEXT_LIMIT = re.compile(
    r"(?:maximum context length is|exceed context limit: \d+ \+ \d+ >|`max_new_tokens` must be <=) (\d{1,9})"
)
_PROMPT_SIZE = re.compile(
    r"\((\d{1,9}) in the messages|(?:your request has|exceed context limit:|Given:|resulted in) (\d{1,9})"
)


def cap_that_fits(error: Exception, estimated_prompt: int) -> int | None:
    """The largest cap that a refusal leaves room for, or None if it names no limit."""
    text = str(error)
    if output := _OUTPUT_LIMIT.search(text):
        return int(output[1])
    if context := _CONTEXT_LIMIT.search(text):
        prompt = _PROMPT_SIZE.search(text)
        return int(context[1]) - (int(prompt[1] or prompt[2]) if prompt else estimated_prompt)
    return None
