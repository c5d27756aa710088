"""Ollama, and the models that run in this process."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.models.providers.arguments import ToolChoice, Unsupported
from langgraph_metathinker.models.providers.provider import Changes, Provider

# No version of Ollama has a smaller context by default.
_SMALLEST_CONTEXT = 2_048

# ChatOllama takes these only as fields, or else in `options`.
_OPTIONS = ("temperature", "top_p", "top_k", "seed", "stop", "num_predict", "num_ctx", "repeat_penalty")
_ARGUMENTS = ("options", "format", "response_format", "keep_alive", "logprobs", "top_logprobs", "reasoning")

_REMEDY = "Raise num_ctx on the model or OLLAMA_CONTEXT_LENGTH on the server, or shorten the conversation."


class Ollama(Provider):
    """ChatOllama. Bound `options` replace all of the model's own, so a change has to go there too."""

    always_calls_in_parallel = needs_plain_format = True
    is_sold = False

    @property
    def is_self_hosted(self) -> bool:
        return not (self.name.endswith((":cloud", "-cloud")) or "//ollama.com" in (self.url or ""))

    @property
    def _is_gpt_oss(self) -> bool:
        return "gpt-oss" in self.name

    @property
    def levels(self) -> Sequence[str] | None:
        return ["low", "medium", "high"] if self._is_gpt_oss else None

    @property
    def safe_levels(self) -> list[str]:
        # Ollama refuses a level for a model that cannot think.
        cannot_think = self.name.startswith(("llama", "gemma2", "gemma3", "qwen2", "mistral", "smollm2"))
        return list(self.levels or (["none"] if cannot_think else ["none", "low", "medium", "high"]))

    @property
    def default_level(self) -> str | None:
        return "medium" if self._is_gpt_oss else super().default_level

    @property
    def lowest_level(self) -> str | None:
        # Any model accepts "none". A family that thinks by default is named for it here.
        may_think = self.level or self.name.startswith(("qwen3", "deepseek-r1", "magistral"))
        return "low" if self._is_gpt_oss else "none" if may_think else None

    def set_level(self, level: str) -> Changes:
        return {"reasoning": False if level == "none" else level}

    def set_cap(self, cap: int) -> Changes:
        return super().set_cap(cap) | self._in_options({"num_predict": cap})

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        return set(switches) == {"reasoning"} and not isinstance(switches["reasoning"], dict)

    def takes(self, name: str) -> bool:
        return name in _OPTIONS or name in _ARGUMENTS

    def with_settings(self, arguments: dict[str, Any]) -> Self:
        options = {key: value for key, value in arguments.items() if key in _OPTIONS}
        provider = self.given({key: value for key, value in arguments.items() if key not in options})
        changed = provider.changed(options | provider._in_options(options))
        return type(self)(
            changed.model, {key: value for key, value in changed.bound.items() if key not in options}
        )

    def tool_arguments(self, tools: list[Any], choice: ToolChoice, given: dict[str, Any]) -> dict[str, Any]:
        # ChatOllama ignores a forced choice, and `create_agent` counts on that. OpenAI's clients do not.
        written = given.get("tool_choice")
        if choice.mode == "required" and (written == "required" or isinstance(written, dict)):
            raise Unsupported("tool_choice", self.name, "Ollama cannot force a call")
        return super().tool_arguments([] if choice.mode == "none" else tools, choice, given)

    def own_tool(self, tool: Any) -> Any:
        if isinstance(tool, dict) and tool.get("type") not in (None, "function", "object"):
            raise Unsupported("tools", self.name, f"it has no {tool['type']!r}")
        return super().own_tool(tool)

    def check_prompt(self, prompt: Sequence[BaseMessage]) -> None:
        context = self.bound.get("options", self.fields).get("num_ctx")
        if context and (size := _fewest_tokens(prompt)) > context:
            raise ContextOverflowError(
                f"The prompt has at least {size:,} tokens and num_ctx is {context:,}, "
                f"so Ollama would drop part of it. {_REMEDY}"
            )

    def check_reply(self, prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
        # `require_finish_signal` does not know Ollama's name for a finish reason.
        must_finish = self.fields.get("require_finish_signal") is not False
        if must_finish and not reply.response_metadata.get("done_reason"):
            raise IncompleteStreamError(raw_message=reply)
        check_nothing_dropped(prompt, reply)

    def _in_options(self, changes: Changes) -> Changes:
        return {"options": {**self.bound["options"], **changes}} if "options" in self.bound else {}


class Local(Provider):
    """LocalChatModel, whose profile says whether its chat template can think."""

    needs_plain_format = True
    is_sold = False

    @property
    def has_default_cap(self) -> bool:
        # The default leaves no room to think. For a model that does not think, it bounds a slow reply.
        return self.thinks and "max_tokens" not in self.model.model_fields_set

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        return set(switches) == {"reasoning_effort"}

    def takes(self, name: str) -> bool:
        return name in ("temperature", "stop", "reasoning_effort", "response_format")


def check_nothing_dropped(prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
    """Ollama drops old messages that do not fit its context. The only sign is a low count of input tokens."""
    read = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
    if read and (size := _fewest_tokens(prompt)) > max(read, _SMALLEST_CONTEXT):
        raise ContextOverflowError(
            f"Ollama read only {read:,} tokens of a prompt that has at least {size:,}: "
            f"the rest did not fit its context. {_REMEDY}"
        )


def _fewest_tokens(prompt: Sequence[BaseMessage]) -> int:
    """A floor and not an estimate, as too high a count would fail a good reply. No token spans two words."""
    texts = [message.text for message in prompt]
    # Scripts that are written without spaces take at least a token for every three characters.
    return sum(
        len(word) // 3 if not word.isascii() and len(word) > 30 else 1 for t in texts for word in t.split()
    )
