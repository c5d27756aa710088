"""Claude, directly and on Bedrock. A model takes either an effort or a thinking budget, by its age."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Self

from langchain_core.messages import BaseMessage, SystemMessage

from langgraph_metathinker.models.providers.arguments import (
    ToolChoice,
    Unsupported,
    as_response_format,
    from_extra_body,
    is_function,
    json_schema_of,
)
from langgraph_metathinker.models.providers.provider import (
    LEVEL_BUDGETS,
    SAMPLING_FIELDS,
    THINKING_OFF,
    Changes,
    Provider,
    ending_with_user,
    with_needed_name,
)
from langgraph_metathinker.models.wrappers import AskedForJson

_BUDGET_ONLY = re.compile(r"claude-(3-7|haiku-4-5|sonnet-4-5|(sonnet|opus)-4-(0|1|2025))")
_ON_BY_DEFAULT = re.compile(r"claude-(fable|mythos|(opus|sonnet|haiku)-[5-9])")
_ALWAYS_ON = re.compile(r"claude-(fable|mythos|(opus|sonnet)-5-[5-9])")
_NEVER_FORCED = re.compile(r"claude-((fable|mythos)-5-[1-9]|(opus|sonnet)-5-[5-9])")
_NO_PREFILL = re.compile(r"claude-(fable|mythos|[a-z]+-(4-[6-9]|[5-9]))")

# Arguments that ChatAnthropic reads or renames before its SDK sees them.
_READ_BY_LANGCHAIN = (
    *("temperature", "top_p", "top_k", "stop", "effort", "reasoning_effort"),
    *("response_format", "stream_usage", "output_version"),
)

_SWITCHES = {"thinking", "effort", "reasoning_effort"}
_BODY_FIELDS = ("top_k", "thinking", "output_config", "context_management", "inference_geo", "speed")


class Anthropic(Provider):
    """ChatAnthropic."""

    sends_finish_reason = needs_plain_format = True

    @property
    def levels(self) -> Sequence[str] | None:
        if _BUDGET_ONLY.search(self.name):
            return ["none", *LEVEL_BUDGETS]
        listed = self.profile.get("reasoning_effort_levels")
        if _ALWAYS_ON.search(self.name):
            return listed or ["low", "medium", "high", "xhigh", "max"]
        # Thinking is turned off by another setting than the effort, so no profile lists "none".
        return ["none", *listed] if listed else super().levels

    @cached_property
    def level(self) -> str | None:
        switch = (self.fields.get("thinking") or self.bound.get("thinking") or {}).get("type")
        if switch == "disabled":
            return "none"
        effort = self.bound.get("effort") or self.settings.get("reasoning_effort")
        # Before Claude 4.7, the first to list "xhigh", an effort alone does not turn thinking on.
        if not switch and self.levels and "xhigh" not in self.levels:
            return None
        return effort or super().level

    @property
    def default_level(self) -> str | None:
        return "on" if _ON_BY_DEFAULT.search(self.name) else "none" if self.levels else None

    @property
    def lowest_level(self) -> str | None:
        return "none" if self.level and not self.levels else super().lowest_level

    def set_level(self, level: str) -> Changes:
        output_config = dict(self.settings.get("output_config") or {})
        output_config.pop("effort", None)
        changes: Changes = {"effort": None, "reasoning_effort": None, "output_config": output_config or None}
        if level == "none":
            return changes | {"thinking": THINKING_OFF}
        # Claude refuses these while it thinks.
        changes |= {"temperature": None, "top_k": None, "top_p": None}
        if _BUDGET_ONLY.search(self.name):
            return changes | {"thinking": _budget_for(level)}
        # With `thinking` unset, ChatAnthropic turns adaptive thinking on, but only from Claude 4.7.
        own = self.settings.get("thinking") or {}
        takes_budget = "xhigh" not in (self.levels or ())
        is_kept = own.get("type") == "adaptive" or (own.get("type") == "enabled" and takes_budget)
        switch = None
        if self.levels and takes_budget:  # Opus 4.5 has an effort, but no adaptive thinking
            switch = {"type": "adaptive"} if "max" in self.levels else _budget_for(level)
        return changes | {"reasoning_effort": level, "thinking": own if is_kept else switch}

    def set_lowest_level(self) -> Changes:
        changes = super().set_lowest_level()
        # An effort also shortens a reply that is written without thinking.
        return (
            changes | {"reasoning_effort": "low"} if self.profile.get("reasoning_effort_levels") else changes
        )

    @property
    def has_default_cap(self) -> bool:
        # ChatAnthropic fills in an unset cap before pydantic notes what was set. The only trace is that
        # the number is the library's own object, and not just equal to it.
        default = self.model.set_default_max_tokens({"model": self.name})["max_tokens"]
        return self.fields["max_tokens"] is default

    def without_retries(self) -> Self:
        copy = self.changed({"max_retries": 0})
        for key, value in list(vars(copy.model).items()):
            if hasattr(value, "with_options"):  # an SDK client that the model was given or has made
                vars(copy.model)[key] = value.with_options(max_retries=0)
        return type(self)(copy.model, copy.bound)

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        kind = (switches.get("thinking") or {}).get("type")
        effort = switches.get("effort") or switches.get("reasoning_effort")
        if not switches.keys() <= _SWITCHES or effort in ("none", "minimal"):
            return False
        if _BUDGET_ONLY.search(self.name):
            return not effort and kind != "adaptive"
        return kind != "enabled" or "xhigh" not in (self.levels or ())

    def takes(self, name: str) -> bool:
        if name in SAMPLING_FIELDS and self.thinks:
            return False
        return name in _sdk_arguments() or name in _READ_BY_LANGCHAIN

    def translate(self, settings: dict[str, Any]) -> dict[str, Any]:
        # Claude refuses a field that it does not know, so `extra_body` is sifted like the rest.
        settings = from_extra_body(settings, *_BODY_FIELDS) | settings
        view = self.given({key: settings[key] for key in _SWITCHES & settings.keys()})
        arguments = Provider.translate(view, settings)
        arguments.pop("extra_body", None)
        # OpenAI has arguments of these names, with other values.
        if set(metadata := arguments.pop("metadata", ())) == {"user_id"}:  # LangChain takes it for its own
            arguments["extra_body"] = self.passed_on.get("extra_body", {}) | {"metadata": metadata}
        if arguments.get("service_tier") not in ("auto", "standard_only"):
            arguments.pop("service_tier", None)
        if not isinstance(arguments.get("context_management"), dict):
            arguments.pop("context_management", None)
        # Claude takes one of these two at a time, and no temperature above 1.
        if "temperature" in arguments:
            arguments["temperature"] = min(arguments["temperature"], 1)
        if arguments.keys() & {"temperature", "top_p"}:
            arguments["top_p" if "temperature" in arguments else "temperature"] = None
        return arguments

    def allow_forced_choice(self) -> Changes:
        if _NEVER_FORCED.search(self.name):
            raise Unsupported("tool_choice", self.name, "it cannot be made to call a tool")
        return super().allow_forced_choice() | (without_thinking(self) if self.level else {})

    def tool_arguments(self, tools: list[Any], choice: ToolChoice, given: dict[str, Any]) -> dict[str, Any]:
        arguments = super().tool_arguments(tools, choice, given)
        if choice.mode == "none":
            arguments.pop("parallel_tool_calls", None)
            arguments["tool_choice"] = {"type": "none"}
        return arguments

    def own_tool(self, tool: Any) -> Any:
        function = {**tool, **tool["function"]} if is_function(tool) else None
        if not function or ("parameters" in function and "cache_control" not in function):
            return tool
        # ChatAnthropic would lose the marker, and fail on a function with no parameters.
        schema = function.get("parameters") or {"type": "object", "properties": {}}
        kept = ("name", "description", "strict", "cache_control")
        return {key: function[key] for key in kept if function.get(key)} | {"input_schema": schema}

    def holds_to(self, response_format: Any) -> bool:
        """Claude's formats close every object, so an open one could only be `{}`."""
        schema = json_schema_of(response_format)
        return schema is None or (bool(schema) and not _has_open_object(schema))

    def finished(self) -> Any:
        if self.holds_to(response_format := self.bound.get("response_format")):
            return super().finished()
        schema = json_schema_of(response_format)
        shape = f" that fits this schema: {json.dumps(schema, ensure_ascii=False)}" if schema else "."
        instruction = f"Write your reply with no code fence, as nothing but a JSON object{shape}"
        return AskedForJson(bound=self.changed({"response_format": None}).runnable(), instruction=instruction)

    def structured(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # ChatAnthropic would force a call without noticing that an effort has turned thinking on.
        thinks_by_effort = self.level and not self.fields.get("thinking") and self.thinks
        if arguments.get("method") not in ("json_schema", "json_mode") and not thinks_by_effort:
            return super().structured(arguments)
        response_format = as_response_format(json_schema_of(arguments["schema"]) or {})
        if self.holds_to(response_format):
            return super().structured(arguments | {"method": "json_schema"})
        return {"response_format": response_format}

    def acceptable(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        kept = list(map(with_needed_name, messages))
        if not self.profile.get("mid_conversation_system_messages"):  # older models take them only first
            kept.sort(key=lambda message: not isinstance(message, SystemMessage))
        return ending_with_user(kept, takes_prefill=not (self.thinks or _NO_PREFILL.search(self.name)))


class Bedrock(Provider):
    """ChatBedrockConverse, which passes thinking settings to the model in a dict of its own."""

    @property
    def levels(self) -> Sequence[str] | None:
        return ["none", *LEVEL_BUDGETS] if _BUDGET_ONLY.search(self.name) else super().levels

    @property
    def default_level(self) -> str | None:
        return "on" if _ON_BY_DEFAULT.search(self.name) else None

    @property
    def lowest_level(self) -> str | None:
        return "none" if self.thinking_budget else super().lowest_level

    def set_level(self, level: str) -> Changes:
        extra = dict(self.passed_on.get("additional_model_request_fields", {}))
        if "claude" not in self.name and not self.thinking_budget:
            return {"additional_model_request_fields": extra | {"reasoning_effort": level}}
        takes_budget = _BUDGET_ONLY.search(self.name) or self.thinking_budget
        extra.pop("reasoning_config", None)
        if level == "none":
            return {"additional_model_request_fields": extra | {"thinking": THINKING_OFF}}
        if takes_budget and level in LEVEL_BUDGETS:
            extra["thinking"] = _budget_for(level)
        else:
            extra |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        return {"additional_model_request_fields": extra, "temperature": None, "top_p": None}

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        return False

    def takes(self, name: str) -> bool:
        if name in SAMPLING_FIELDS and self.thinks and "claude" in self.name:
            return False
        return name in ("stop", "response_format", "cache_control") or (
            name in self.fields and name != "metadata"
        )

    def allow_forced_choice(self) -> Changes:
        return super().allow_forced_choice() | without_thinking(self)


def without_thinking(provider: Provider) -> Changes:
    """The changes that stop Claude's thinking. None for other models, or one that always thinks."""
    is_claude = isinstance(provider, Anthropic) or (
        isinstance(provider, Bedrock) and "claude" in provider.name
    )
    if not (is_claude and provider.thinks) or "none" not in (provider.levels or ["none"]):
        return {}
    # The effort still says how much work goes into a reply, but the highest ones need thinking.
    keeps_effort = isinstance(provider, Anthropic) and provider.level not in ("xhigh", "max")
    return {"thinking": THINKING_OFF} if keeps_effort else provider.set_level("none")


def _has_open_object(schema: Any) -> bool:
    """Whether a schema has an object that names no properties, as a `dict` field does."""
    if isinstance(schema, list):
        return any(map(_has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    is_object = "object" in (kind if isinstance(kind := schema.get("type"), list) else [kind])
    is_open = is_object and not schema.get("properties") and schema.get("additionalProperties") is not False
    return is_open or any(map(_has_open_object, schema.values()))


@cache
def _sdk_arguments() -> frozenset[str]:
    from anthropic.resources.beta.messages import Messages

    return frozenset(inspect.signature(Messages.create).parameters)


def _budget_for(level: str) -> dict[str, Any]:
    return {"type": "enabled", "budget_tokens": LEVEL_BUDGETS[level]}
