"""How to read and change the settings of any LangChain chat model. Subclasses add a provider's quirks."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableBinding, RunnableSequence

from langgraph_metathinker.candidates import LEVELS
from langgraph_metathinker.models.providers.arguments import (
    ToolChoice,
    Unsupported,
    as_response_format,
    json_schema_of,
)
from langgraph_metathinker.models.wrappers import own_name, with_arguments
from langgraph_metathinker.problem import is_blank, with_speaker

Changes: TypeAlias = dict[str, Any]
"""New values for a model's settings. None unsets one."""

CAP_FIELDS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens", "max_new_tokens")
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")

NAME_IS_NEEDED = "metathinker_name_is_needed"
"""Set in the `additional_kwargs` of a message that was written for OpenAI, where a model sees its `name`."""

_URL_FIELDS = ("base_url", "anthropic_api_url", "groq_api_base", "endpoint")

# What a level means for a model that takes only a number of thinking tokens.
LEVEL_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 16_000}

# Anthropic's smallest thinking budget, which holds at the gateways to it too.
MIN_BUDGET = 1_024

# Settings that go into the request as they are, and win over the model's fields.
_PASSED_ON = ("extra_body", "additional_model_request_fields", "generation_config", "options", "model_kwargs")

# Settings that turn thinking on or off. Each holds a level, a flag, a budget, or a dict of those.
SWITCHES = (
    *("thinking_level", "effort", "reasoning_effort", "thinking_budget", "thinking_config"),
    *("thinking", "reasoning", "reasoning_config", "enable_thinking", "chat_template_kwargs"),
)
_IN_A_SWITCH = (
    *("effort", "thinking_level", "enabled", "enable_thinking"),
    *("type", "thinking_budget", "max_tokens"),
)

THINKING_OFF = {"type": "disabled"}

# Where a thinking budget is kept, and what turns that thinking off.
_BUDGETS = {
    ("thinking", "budget_tokens"): THINKING_OFF,  # Anthropic, also on Bedrock
    ("reasoning_config", "budget_tokens"): THINKING_OFF,  # Bedrock
    ("reasoning", "max_tokens"): {"effort": "none"},  # OpenRouter
}

# Arguments that only one provider's API has. A reply without them is still the reply that was asked for.
_OPENAI_HINTS = (
    *("store", "metadata", "user", "safety_identifier", "service_tier", "verbosity", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "modalities", "moderation"),
    *("include", "truncation", "text", "extra_body"),
)
OTHER_HINTS = (
    *("cache_control", "betas", "inference_geo", "speed", "output_config", "container", "mcp_servers"),
    *("safety_settings", "labels", "include_thoughts", "keep_alive", "options", "cached_content"),
)

# Without one of these, the reply would answer another request.
_ESSENTIAL = (
    *("audio", "web_search_options", "functions", "response_format"),
    *("previous_response_id", "cached_content", "mcp_servers", "container"),
)


class Provider:
    """A view of one unwrapped model and the arguments bound to it. It never changes the model."""

    sends_finish_reason = False
    """Every whole stream ends with a finish reason, so a stream without one was cut."""
    always_calls_in_parallel = False
    """It has no setting that limits a reply to one tool call."""
    is_sold = True
    needs_plain_format = False
    """It takes a `response_format` only in OpenAI's form, and not as a class or a bare schema."""

    def __init__(self, model: Any, bound: Mapping[str, Any]) -> None:
        self.model, self.bound = model, bound
        self.fields: Mapping[str, Any] = vars(model) if isinstance(model, BaseChatModel) else {}
        self.settings = {**self.fields, **bound}
        self.name = own_name(model) or ""
        self.profile: Mapping[str, Any] = self.fields.get("profile") or {}
        self.passed_on = {key: dict(self.settings[key]) for key in _PASSED_ON if self.settings.get(key)}
        package = type(model).__module__.partition(".")[0]
        self.seller = package.removeprefix("langchain_") if self.is_sold else None
        """The word that the price list knows its provider by."""
        urls = map(self.fields.get, _URL_FIELDS)
        self.url = next((url for url in urls if url and isinstance(url, str)), None)
        self.is_regional = self.fields.get("location") not in (None, "global")  # on Vertex AI
        """Its address keeps calls in one region, at a higher price."""

    def given(self, arguments: Mapping[str, Any]) -> Self:
        """The view with more arguments bound."""
        return type(self)(self.model, {**self.bound, **arguments}) if arguments else self

    def changed(self, changes: Changes) -> Self:
        """The view of a copy with these changes. One that is not a field is bound as an argument."""
        if not changes:
            return self
        model = self.model
        if fields := {key: value for key, value in changes.items() if key in self.fields}:
            model = model.model_copy(update=fields)
            # A model that was called has cached its settings, and LangChain's reply cache keys on them.
            for key, value in list(vars(model).items()):
                if type(value) is dict and isinstance(getattr(type(model), key, None), cached_property):
                    del vars(model)[key]
        kept = {key: value for key, value in self.bound.items() if key not in changes}
        added = {key: value for key, value in changes.items() if key in self.bound or key not in fields}
        return type(self)(model, kept | {key: value for key, value in added.items() if value is not None})

    def runnable(self) -> Any:
        """The model with its arguments bound."""
        return with_arguments(self.model, self.bound)

    def prepared(self) -> Self:
        """The view of a model whose streams report their usage, and raise if they are cut."""
        # These classes insist on a finish reason only from their own provider's servers.
        is_unset = self.sends_finish_reason and self.fields.get("require_finish_signal", False) is None
        return self.changed({"require_finish_signal": True} if is_unset else {})

    def without_retries(self) -> Self:
        return self.changed({"max_retries": 0} if self.fields.get("max_retries") else {})

    @property
    def groups(self) -> list[Mapping[str, Any]]:
        """Every group of settings, with those that win first."""
        return [self.bound, *self.passed_on.values(), self.fields]

    @property
    def is_self_hosted(self) -> bool:
        return self.seller is None

    # Thinking

    @property
    def levels(self) -> Sequence[str] | None:
        """The thinking levels that the model takes, or None if that is unknown."""
        if self.profile.get("reasoning_output") is False:
            return ["none"]
        return self.profile.get("reasoning_effort_levels")

    @property
    def safe_levels(self) -> list[str]:
        """The levels that a request which was written for another model may ask of this one."""
        return [level for level in LEVELS if level in (self.levels or LEVELS)]

    @cached_property
    def level(self) -> str | None:
        """The level that the settings ask for: "on" if they name none, and None if they are silent."""
        return level_in(*self.groups)

    @property
    def thinks(self) -> bool:
        return (self.level or self.default_level or "none") != "none"

    @property
    def default_level(self) -> str | None:
        """The level when the settings are silent, or None if that is unknown."""
        if default := self.profile.get("reasoning_effort_default"):
            return str(default)
        return "on" if self.profile.get("reasoning_output") else None

    @property
    def lowest_level(self) -> str | None:
        """The lowest level that is safe to ask for, or None to leave the model as it is."""
        if self.levels:
            return next((level for level in LEVELS if level in self.levels), None)
        return None if self.level in (None, "none", "minimal", "low") else "low"

    @property
    def thinking_budget(self) -> int:
        """The most thinking tokens that the settings name, or 0."""
        paths = [*_BUDGETS, ("thinking_config", "thinking_budget"), ("thinking_budget",)]
        return max(_number_at(group, path) for group in self.groups for path in paths)

    def set_level(self, level: str) -> Changes:
        if not self.fields:
            raise ValueError(
                f"Cannot set a thinking level on a {type(self.model).__name__}: "
                "set it on the chat model inside, and leave the level out here."
            )
        if isinstance(self.settings.get("reasoning"), dict):
            return {"reasoning": with_effort(self.settings["reasoning"], level)}
        return {"reasoning_effort": level}

    def set_lowest_level(self) -> Changes:
        lowest = self.lowest_level
        return self.set_level(lowest) if lowest and lowest != self.level and self.levels != ["none"] else {}

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        """Whether these thinking settings of a request are in this provider's own words."""
        return not self.fields or "reasoning_effort" in switches or switches.keys() <= self.fields.keys()

    # Output caps

    @property
    def own_cap(self) -> int | None:
        """The output cap that the user set, if any."""
        groups = [group for group in self.groups if not (group is self.fields and self.has_default_cap)]
        return next((cap for group in groups for cap in _caps_in(group).values()), None)

    @property
    def has_default_cap(self) -> bool:
        """The cap in the model's field is one that its class filled in."""
        return False

    def set_cap(self, cap: int) -> Changes:
        """Limit the whole output to `cap` tokens."""
        if not self.fields:
            return _within(self.bound, cap)
        changes = _within(self.settings, cap) | {field: cap for field in CAP_FIELDS if field in self.fields}
        changes |= {key: group | _within(group, cap) for key, group in self.passed_on.items()}
        return changes

    # A request

    def takes(self, name: str) -> bool:
        """Whether a call may have this argument. A class that we do not know gets all but hints."""
        is_hint = name in _OPENAI_HINTS or name in OTHER_HINTS
        return bool(self.fields) and (not is_hint or (name in self.fields and name != "metadata"))

    def translate(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A request's settings under this provider's names and within its limits, less those it refuses."""
        refused = SAMPLING_FIELDS if self.profile.get("temperature") is False else ()
        arguments = {key: value for key, value in settings.items() if self.takes(key) and key not in refused}
        if missing := next((key for key in _ESSENTIAL if key in settings and key not in arguments), None):
            raise Unsupported(missing, self.name)
        if self.fields and (caps := _caps_in(settings)):  # a chain takes no arguments
            arguments = {key: value for key, value in arguments.items() if key not in caps}
            name, cap = next(iter(caps.items()))
            arguments[self.cap_argument(name)] = min(cap, self.profile.get("max_output_tokens") or cap)
        return arguments

    def cap_argument(self, given: str) -> str:
        """What this provider calls the output cap."""
        return next((name for name in (given, *CAP_FIELDS) if name in self.fields), given)

    def with_settings(self, arguments: dict[str, Any]) -> Self:
        """The view with translated settings applied."""
        cap = min(_caps_in(arguments).values(), default=None)
        provider = self.given(arguments)
        return provider.changed(_budgets_within(provider.settings, cap)) if cap else provider

    def allow_tools(self) -> Changes:
        """What has to change before the model takes tools."""
        return {}

    def allow_forced_choice(self) -> Changes:
        """What has to change before the model can be made to call a tool."""
        if self.profile.get("tool_choice") is False:
            raise Unsupported("tool_choice", self.name, "it cannot be made to call a tool")
        return {}

    def tool_arguments(self, tools: list[Any], choice: ToolChoice, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `bind_tools`, from the request's own."""
        arguments = {key: value for key, value in given.items() if key != "response_format"}
        if choice.mode:
            mode = "any" if choice.mode == "required" else choice.mode
            arguments["tool_choice"] = choice.forced_name or mode
        return arguments | {"tools": [self.own_tool(tool) for tool in choice.allowed(tools)]}

    def own_tool(self, tool: Any) -> Any:
        """A tool as this provider's `bind_tools` takes it."""
        return without_marker(tool)

    def structured(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the model's own `with_structured_output` binds, without the parser that follows it."""
        chain = self.model.with_structured_output(**arguments)
        while isinstance(chain, RunnableSequence):
            chain = chain.first
        if not isinstance(chain, RunnableBinding):
            raise Unsupported("response_format", self.name, "its structured output is not one call")
        return dict(chain.kwargs)

    def holds_to(self, response_format: Any) -> bool:
        """Whether the provider's own way of taking this format gives a reply that fits it."""
        return True

    def finished(self) -> Any:
        """The model to call, once the whole request is bound."""
        if not (self.needs_plain_format and "response_format" in self.bound):
            return self.runnable()
        schema = json_schema_of(self.bound["response_format"])
        plain = None if schema is None else as_response_format(schema)
        return self.changed({"response_format": plain}).runnable()

    def acceptable(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The same messages, but for what this provider would refuse."""
        return [_without_markers(with_needed_name(message)) for message in messages]

    def check_prompt(self, prompt: Sequence[BaseMessage]) -> None:
        """Raise if the provider would damage this prompt without saying so."""

    def check_reply(self, prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
        """Raise if the reply shows a fault that the provider did not report."""


def with_effort(reasoning: Mapping[str, Any], level: str) -> dict[str, Any]:
    """A `reasoning` dict at this level, without the keys that would compete with it."""
    kept = {key: value for key, value in reasoning.items() if key not in ("max_tokens", "enabled")}
    return kept | {"effort": level}


def level_in(*groups: Mapping[str, Any]) -> str | None:
    """The level that the first of these settings asks for."""
    switches = (group[name] for group in groups for name in SWITCHES if group.get(name) is not None)
    levels = list(filter(None, map(_level_in, switches)))
    if levels[:1] == ["on"]:  # another setting may say how much
        return next((level for level in levels if level not in ("on", "none")), "on")
    return next(iter(levels), None)


def without_marker(part: Any) -> Any:
    """A block or a tool without Claude's `cache_control`."""
    is_marked = isinstance(part, dict) and "cache_control" in part
    return {key: value for key, value in part.items() if key != "cache_control"} if is_marked else part


def ending_with_user(messages: list[BaseMessage], takes_prefill: bool) -> list[BaseMessage]:
    """OpenAI answers blank text, a lone system prompt or its own last message. Claude and Gemini do not."""
    messages = [
        HumanMessage("(empty)") if each.type == "human" and is_blank(each) else each for each in messages
    ]
    if messages and all(isinstance(message, SystemMessage) for message in messages):
        return [*messages[:-1], HumanMessage(messages[-1].content)]
    if messages and isinstance(messages[-1], AIMessage) and not takes_prefill:
        return [*messages, HumanMessage("Continue.")]
    return messages


def with_needed_name(message: BaseMessage) -> BaseMessage:
    return with_speaker(message) if message.additional_kwargs.get(NAME_IS_NEEDED) else message


def _without_markers(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message
    content = [without_marker(block) for block in message.content]
    return message if content == message.content else message.model_copy(update={"content": content})


def _level_in(switch: Any) -> str | None:
    if isinstance(switch, Mapping):
        return next(filter(None, (_level_in(switch.get(key)) for key in _IN_A_SWITCH)), None)
    if switch is None:
        return None
    word = str(getattr(switch, "value", switch)).lower()
    return "none" if word in ("false", "0", "disabled") else word if word in LEVELS else "on"


def _number_at(settings: Any, path: Sequence[str]) -> int:
    for key in path:
        settings = settings.get(key) if isinstance(settings, Mapping) else None
    return settings if isinstance(settings, int) else 0


def _caps_in(settings: Mapping[str, Any]) -> dict[str, int]:
    return {field: cap for field in CAP_FIELDS if isinstance(cap := settings.get(field), int) and cap > 0}


def _within(settings: Mapping[str, Any], cap: int) -> Changes:
    """The changes that keep one group of settings within the cap."""
    lowered = {field: min(own, cap) for field, own in _caps_in(settings).items()}
    return lowered | _budgets_within(settings, cap)


def _budgets_within(settings: Mapping[str, Any], cap: int) -> Changes:
    """A thinking budget must be below the cap. One that is not gets half of it, and the reply the rest."""
    changes: Changes = {}
    for (switch, key), off in _BUDGETS.items():
        if _number_at(settings, (switch, key)) >= cap:
            changes[switch] = {**settings[switch], key: cap // 2} if cap // 2 >= MIN_BUDGET else off
    return changes
