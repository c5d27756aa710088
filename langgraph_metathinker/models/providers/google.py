"""Gemini. Version 2.5 takes a thinking budget, and later versions a level."""

from collections.abc import Sequence

from langgraph_metathinker.models.providers.provider import LEVEL_BUDGETS, Changes, Provider


class Google(Provider):
    """ChatGoogleGenerativeAI."""

    sends_finish_reason = True

    @property
    def _takes_only_a_budget(self) -> bool:
        return "gemini-2.5" in self.name and self.profile.get("reasoning_output") is not False

    @property
    def levels(self) -> Sequence[str] | None:
        if self._takes_only_a_budget:
            return [*LEVEL_BUDGETS] if "-pro" in self.name else ["none", *LEVEL_BUDGETS]
        return super().levels

    @property
    def default_level(self) -> str | None:
        return "minimal" if "flash-lite" in self.name else super().default_level

    @property
    def lowest_level(self) -> str | None:
        # An alias such as gemini-flash-latest has a profile with no levels.
        if not self.levels and "gemini" in self.name and "image" not in self.name and self.default_level:
            return "minimal" if "flash-lite" in self.name else "low"
        return "low" if self.level == "on" and not self.levels else super().lowest_level

    def set_level(self, level: str) -> Changes:
        # A level beats a budget wherever either is set, so all the old ones have to go.
        config = dict(self.settings.get("thinking_config") or {})
        config = {
            key: value for key, value in config.items() if key not in ("thinking_level", "thinking_budget")
        }
        changes: Changes = dict.fromkeys(("thinking_level", "reasoning_effort", "thinking_budget"))
        changes["thinking_config"] = config or None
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
