"""How to read and change the settings of any LangChain chat model. Subclasses add a provider's quirks."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.candidates import LEVELS
from langgraph_metathinker.models.wrappers import own_name, with_arguments

Changes: TypeAlias = dict[str, Any]
"""New values for a model's settings. None unsets one."""

CAP_FIELDS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens", "max_new_tokens")
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")

# What a level means for a model that takes only a number of thinking tokens.
LEVEL_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 16_000}

# Anthropic's smallest thinking budget, which holds at the gateways to it too.
MIN_BUDGET = 1_024

# Settings that go into the request as they are, and win over the model's fields.
_PASSED_ON = ("extra_body", "additional_model_request_fields", "generation_config", "options", "model_kwargs")

# Settings that turn thinking on or off. Each holds a level, a flag, a budget, or a dict of those.
_SWITCHES = (
    *("thinking_level", "reasoning_effort", "thinking_budget", "thinking_config"),
    *("thinking", "reasoning", "reasoning_config", "enable_thinking", "chat_template_kwargs"),
)

# Where a thinking budget is kept, and what turns that thinking off.
_BUDGETS = {
    ("thinking", "budget_tokens"): {"type": "disabled"},  # Anthropic, also on Bedrock
    ("reasoning_config", "budget_tokens"): {"type": "disabled"},  # Bedrock
    ("reasoning", "max_tokens"): {"effort": "none"},  # OpenRouter
}


class Provider:
    """A view of one unwrapped model and the arguments bound to it. It never changes the model."""

    sends_finish_reason = False
    """Every whole stream ends with a finish reason, so a stream without one was cut."""

    def __init__(self, model: Any, bound: Mapping[str, Any]) -> None:
        self.model, self.bound = model, bound
        self.fields: Mapping[str, Any] = vars(model) if isinstance(model, BaseChatModel) else {}
        self.settings = {**self.fields, **bound}
        self.name = own_name(model) or ""
        self.profile: Mapping[str, Any] = self.fields.get("profile") or {}
        self.passed_on = {key: dict(self.settings[key]) for key in _PASSED_ON if self.settings.get(key)}

    def copy_with(self, changes: Changes) -> Any:
        """A copy with these changes. One that is not a field of the model is bound as an argument."""
        model = self.model
        if fields := {key: value for key, value in changes.items() if key in self.fields}:
            model = model.model_copy(update=fields)
            # A model that was called has cached its settings, and LangChain's reply cache keys on them.
            vars(model).pop("_serialized", None)
        kept = {key: value for key, value in self.bound.items() if key not in changes}
        added = {key: value for key, value in changes.items() if key in self.bound or key not in fields}
        return with_arguments(model, kept | {key: value for key, value in added.items() if value is not None})

    @property
    def groups(self) -> list[Mapping[str, Any]]:
        """Every group of settings, with those that win first."""
        return [self.bound, *self.passed_on.values(), self.fields]

    # Thinking

    @property
    def levels(self) -> Sequence[str] | None:
        """The thinking levels that the model takes, or None if that is unknown."""
        if self.profile.get("reasoning_output") is False:
            return ["none"]
        return self.profile.get("reasoning_effort_levels")

    @property
    def level(self) -> str | None:
        """The level that the settings ask for: "on" if they name none, and None if they are silent."""
        found = (_level_in(group[switch]) for group in self.groups for switch in _SWITCHES if switch in group)
        levels = list(filter(None, found))
        if levels[:1] == ["on"]:  # another setting may say how much
            return next((level for level in levels if level not in ("on", "none")), "on")
        return next(iter(levels), None)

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
        # These classes insist on a finish reason only from their own provider's servers.
        if self.sends_finish_reason and self.fields.get("require_finish_signal") is None:
            changes["require_finish_signal"] = True
        return changes

    # Everything else

    def set_sampling(self, sampling: Mapping[str, Any]) -> Changes:
        """Those of the sampling settings that the model takes. Every chat model takes `stop`."""
        refused = SAMPLING_FIELDS if self.profile.get("temperature") is False else ()
        taken = {*self.fields, "stop"}.difference(refused)
        return {key: value for key, value in sampling.items() if key in taken}

    def allow_tools(self) -> Changes:
        """What has to change before the model takes tools."""
        return {}

    def check_prompt(self, prompt: Sequence[BaseMessage]) -> None:
        """Raise if the provider would damage this prompt without saying so."""

    def check_reply(self, prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
        """Raise if the reply shows a fault that the provider did not report."""


def with_effort(reasoning: Mapping[str, Any], level: str) -> dict[str, Any]:
    """A `reasoning` dict at this level, without the keys that would compete with it."""
    kept = {key: value for key, value in reasoning.items() if key not in ("max_tokens", "enabled")}
    return kept | {"effort": level}


def _level_in(switch: Any) -> str | None:
    if isinstance(switch, Mapping):
        keys = (
            "effort",
            "thinking_level",
            "enabled",
            "enable_thinking",
            "type",
            "thinking_budget",
            "max_tokens",
        )
        return next(filter(None, (_level_in(switch.get(key)) for key in keys)), None)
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
    changes: Changes = {field: min(own, cap) for field, own in _caps_in(settings).items()}
    # A thinking budget must be below the cap. One that is not gets half of it, and the reply the rest.
    for (switch, key), off in _BUDGETS.items():
        if _number_at(settings, (switch, key)) >= cap:
            changes[switch] = {**settings[switch], key: cap // 2} if cap // 2 >= MIN_BUDGET else off
    return changes
