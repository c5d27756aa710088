"""Claude, directly and on Bedrock. A model takes either an effort or a thinking budget, by its age."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph_metathinker.models.providers.provider import LEVEL_BUDGETS, SAMPLING_FIELDS, Changes, Provider

_BUDGET_ONLY = re.compile(r"claude-(3-7|haiku-4-5|sonnet-4-5|(sonnet|opus)-4-(0|1|2025))")
_ON_BY_DEFAULT = re.compile(r"claude-(fable|mythos|(opus|sonnet)-[5-9])")
_ALWAYS_ON = re.compile(r"claude-(fable|mythos|(opus|sonnet)-5-[5-9])")

_OFF = {"type": "disabled"}


class Anthropic(Provider):
    """ChatAnthropic."""

    sends_finish_reason = True

    @property
    def levels(self) -> Sequence[str] | None:
        if _BUDGET_ONLY.search(self.name):
            return ["none", *LEVEL_BUDGETS]
        listed = self.profile.get("reasoning_effort_levels")
        if _ALWAYS_ON.search(self.name):
            return listed or ["low", "medium", "high", "xhigh", "max"]
        # Thinking is turned off by another setting than the effort, so no profile lists "none".
        return ["none", *listed] if listed else super().levels

    @property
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
            return changes | {"thinking": _OFF}
        # Claude refuses these while it thinks.
        changes |= {"temperature": None, "top_k": None, "top_p": None}
        if _BUDGET_ONLY.search(self.name):
            return changes | {"thinking": _budget_for(level)}
        # With `thinking` unset, ChatAnthropic turns adaptive thinking on for the models that have it.
        own = self.settings.get("thinking") or {}
        takes_budget = "xhigh" not in (self.levels or ())
        is_kept = own.get("type") == "adaptive" or (own.get("type") == "enabled" and takes_budget)
        return changes | {"reasoning_effort": level, "thinking": own if is_kept else None}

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

    def set_sampling(self, sampling: Mapping[str, Any]) -> Changes:
        changes = super().set_sampling(sampling)
        if (self.level or self.default_level or "none") != "none":
            return {key: value for key, value in changes.items() if key not in SAMPLING_FIELDS}
        # Claude takes one of these two at a time, and no temperature above 1.
        if "temperature" in changes:
            return changes | {"temperature": min(changes["temperature"], 1), "top_p": None}
        return changes | {"temperature": None} if "top_p" in changes else changes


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
            return {"additional_model_request_fields": extra | {"thinking": _OFF}}
        if takes_budget and level in LEVEL_BUDGETS:
            extra["thinking"] = _budget_for(level)
        else:
            extra |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        return {"additional_model_request_fields": extra, "temperature": None, "top_p": None}


def _budget_for(level: str) -> dict[str, Any]:
    return {"type": "enabled", "budget_tokens": LEVEL_BUDGETS[level]}
