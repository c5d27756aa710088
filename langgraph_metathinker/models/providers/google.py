"""Gemini. Version 2.5 takes a thinking budget, and later versions a level."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.chat_format import CALL_EXTRAS
from langgraph_metathinker.models.providers.arguments import ToolChoice, from_extra_body
from langgraph_metathinker.models.providers.provider import LEVEL_BUDGETS, Changes, Provider, ending_with_user

# Where ChatGoogleGenerativeAI keeps each call's signature. Stored threads hold this key, so it is stable.
_SIGNATURES = "__gemini_function_call_thought_signatures__"

UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in signature for a call that Gemini did not make."""

_TAKES_PREFILL = re.compile(r"gemini-(2\.0|3-|3\.1-)|gemma")

# Arguments that ChatGoogleGenerativeAI reads before it builds the SDK's config.
_READ_BY_LANGCHAIN = (
    *("stop", "response_format", "generation_config", "timeout", "max_retries", "output_version"),
    *("reasoning_effort", "thinking_level", "thinking_budget", "include_thoughts"),
)


class Google(Provider):
    """ChatGoogleGenerativeAI."""

    sends_finish_reason = always_calls_in_parallel = needs_plain_format = True

    @property
    def _takes_only_a_budget(self) -> bool:
        return "gemini-2.5" in self.name and self.profile.get("reasoning_output") is not False

    @property
    def levels(self) -> Sequence[str] | None:
        if self._takes_only_a_budget:
            return [*LEVEL_BUDGETS] if "-pro" in self.name else ["none", *LEVEL_BUDGETS]
        # The aliases and some new models have a profile with no levels. None of them can stop thinking.
        if (listed := super().levels) or not re.search(r"gemini-(?!2|.*image)", self.name):
            return listed
        return ["minimal", *LEVEL_BUDGETS] if "flash" in self.name else [*LEVEL_BUDGETS]

    @property
    def default_level(self) -> str | None:
        return "minimal" if "flash-lite" in self.name else super().default_level

    @property
    def lowest_level(self) -> str | None:
        if self.levels:
            return self.safe_levels[0]
        return "low" if self.level == "on" else super().lowest_level

    @property
    def safe_levels(self) -> list[str]:
        is_unsure = not super().levels and "flash-lite" not in self.name  # not every Flash takes "minimal"
        return [level for level in super().safe_levels if not (is_unsure and level == "minimal")]

    def set_level(self, level: str) -> Changes:
        # A level beats a budget wherever either is set, so all the old ones have to go.
        changes: Changes = dict.fromkeys(("thinking_level", "reasoning_effort", "thinking_budget"))
        config = dict(self.settings.get("thinking_config") or {})
        changes["thinking_config"] = {key: config[key] for key in config if key not in changes} or None
        if generation := self.passed_on.get("generation_config"):
            changes["generation_config"] = {k: v for k, v in generation.items() if k != "thinking_config"}
        if level == "none":
            return changes | {"thinking_budget": 0}
        if self._takes_only_a_budget:
            return changes | {"thinking_budget": LEVEL_BUDGETS[level]}
        return changes | {"reasoning_effort": level}

    def set_cap(self, cap: int) -> Changes:
        changes = super().set_cap(cap)
        # A bound `generation_config` wins even where it holds None.
        if "generation_config" in changes:
            changes["generation_config"]["max_output_tokens"] = cap
        return changes

    def without_retries(self) -> Self:
        return self.changed({"max_retries": 1})  # it counts attempts

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        level = switches.get("thinking_level") or switches.get("reasoning_effort")
        is_refused = level and (self._takes_only_a_budget or level == "none")
        return not is_refused and all(map(self.takes, switches))

    def takes(self, name: str) -> bool:
        # The config's `store` and `cache_control` are not OpenAI's and Claude's.
        return name in _READ_BY_LANGCHAIN or name in _sdk_arguments() - {"store", "cache_control"}

    def translate(self, settings: dict[str, Any]) -> dict[str, Any]:
        arguments = super().translate(from_extra_body(settings, "top_k") | settings)
        if isinstance(arguments.get("logprobs"), bool):  # OpenAI's flag; Gemini's is a count
            del arguments["logprobs"]
        if arguments.get("service_tier") in ("auto", "default", "scale", "fast", "standard_only"):
            del arguments["service_tier"]
        return arguments

    def tool_arguments(self, tools: list[Any], choice: ToolChoice, given: dict[str, Any]) -> dict[str, Any]:
        if choice.mode == "required" and choice.names:
            return super().tool_arguments(tools, ToolChoice(), given) | {"tool_choice": list(choice.names)}
        return super().tool_arguments(tools, choice, given)

    def acceptable(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        # LangChain adds the stand-in signature by itself only if the model's name has a version.
        signed = [
            _signed(each, stand_in=self.name.endswith("-latest")) for each in super().acceptable(messages)
        ]
        return ending_with_user(signed, takes_prefill=bool(_TAKES_PREFILL.search(self.name)))


def signatures_of(message: AIMessage) -> dict[str, str]:
    """Gemini's signature of each tool call, by the call's id, whichever API it came through."""
    extras = message.additional_kwargs.get(CALL_EXTRAS, {})
    found = {id: extra.get("google", {}).get("thought_signature") for id, extra in extras.items()}
    return {id: each for id, each in (found | message.additional_kwargs.get(_SIGNATURES, {})).items() if each}


def _signed(message: BaseMessage, stand_in: bool) -> BaseMessage:
    if not (isinstance(message, AIMessage) and message.tool_calls):
        return message
    signatures = signatures_of(message)
    is_in_blocks = any(
        isinstance(block, dict) and block.get("type") == "tool_call" and block.get("extras")
        for block in message.content
    )
    if stand_in and not (signatures or is_in_blocks):
        signatures = {message.tool_calls[0]["id"] or "": UNSIGNED}
    if signatures == message.additional_kwargs.get(_SIGNATURES, {}):
        return message
    # LangChain decodes plain base64, and Google's SDK writes the bytes back in the URL-safe kind.
    signatures = {id: each.replace("-", "+").replace("_", "/") for id, each in signatures.items()}
    return message.model_copy(
        update={"additional_kwargs": message.additional_kwargs | {_SIGNATURES: signatures}}
    )


@cache
def _sdk_arguments() -> frozenset[str]:
    from google.genai.types import GenerateContentConfig

    return frozenset(GenerateContentConfig.model_fields)
