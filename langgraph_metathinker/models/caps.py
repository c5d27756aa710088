"""Cap a model's output. No argument does that at every provider, so the model is copied."""

import re
from dataclasses import dataclass
from typing import Any

from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Provider, with_each

MIN_OUTPUT_TOKENS = 16

# How OpenAI, vLLM, Anthropic and Text Generation Inference word a refusal of the cap.
_OUTPUT_LIMIT = re.compile(r"(?:supports at most|max_tokens: \d+ >) (\d{1,9})(?: completion tokens|,)")
_CONTEXT_LIMIT = re.compile(
    r"(?:maximum context length is |exceed context limit: \d+ \+ \d+ > |`max_new_tokens` must be <= "
    r"|cannot be greater than max_model_len[^\d.]{1,24})(\d{1,9})"
)
_PROMPT_SIZE = re.compile(
    r"\((\d{1,9}) in the messages|(?:your request has|exceed context limit:|Given:|resulted in) (\d{1,9})"
)


@dataclass(frozen=True)
class ServerLimit:
    """A limit that a server named when it refused a cap."""

    tokens: int
    includes_prompt: bool
    prompt_tokens: int | None = None
    """The size of the refused prompt, if the server gave it."""

    @classmethod
    def named_in(cls, error: Exception) -> "ServerLimit | None":
        text = str(error)
        if output := _OUTPUT_LIMIT.search(text):
            return cls(int(output[1]), includes_prompt=False)
        if context := _CONTEXT_LIMIT.search(text):
            prompt = _PROMPT_SIZE.search(text)
            return cls(int(context[1]), True, int(prompt[1] or prompt[2]) if prompt else None)
        return None

    def cap_for(self, prompt_tokens: int) -> int:
        """The largest cap that the server accepts with a prompt of this size."""
        return self.tokens - prompt_tokens if self.includes_prompt else self.tokens


def capped(model: Any, cap: int) -> ChatModel:
    """A copy that writes at most `cap` tokens, reports its usage and notices a cut stream."""

    def with_cap(provider: Provider) -> Provider:
        return provider.prepared().changed(provider.set_cap(min(cap, highest_cap(provider) or cap)))

    return with_each(model, with_cap)


def highest_cap(provider: Provider) -> int | None:
    """The cap that the user set on the model, or else the most that it can write."""
    return provider.own_cap or provider.profile.get("max_output_tokens")
