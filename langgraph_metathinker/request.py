"""What comes in. The chat model, the middleware, the graph, the server and a log all make a `Request`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from pydantic import Field

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.problem import MAX_CHOICES
from langgraph_metathinker.vocabulary import Effort, Kind, Record

Group = Literal["tuned", "control"]
"""The two sides of a rollout: a feature's tuned policy, and the baseline."""


class Options(Record):
    """Our settings for one turn. A budget replaces only the limits that it names."""

    style: str | None = None
    kind: Kind | None = None
    effort: Effort | None = None
    budget: Budget | None = None
    choices: list[str] | None = Field(default=None, max_length=MAX_CHOICES)
    candidate: str | None = None
    confidence: bool | None = None
    max_output_tokens: int | None = Field(default=None, gt=0, lt=2**63)


@dataclass(frozen=True)
class Request:
    """One call to a chat model, as the app made it.

    Args:
        messages: The conversation, with its system prompt.
        tools: Anything that `bind_tools` takes.
        settings: Every other argument of the call, under OpenAI's names: `tool_choice`, `strict`,
            `response_format`, `temperature`, `max_tokens`, `stop` and so on. `structured_output` holds the
            arguments of `with_structured_output`, which each provider turns into a request of its own.
        options: Our own settings for this turn, with the keys of `Options`.
        feature: The feature's name, if the app gave it.
        conversation: The conversation's id, if the app gave it.
    """

    messages: Sequence[BaseMessage]
    tools: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    feature: str | None = None
    conversation: str | None = None

    @property
    def has_schema(self) -> bool:
        given = self.settings.get("response_format")
        return "structured_output" in self.settings or bool(given and given != {"type": "text"})

    @cached_property
    def is_bare(self) -> bool:
        """It is only a question: no system prompt, tools, tool messages or schema."""
        is_framed = any(isinstance(message, SystemMessage | ToolMessage) for message in self.messages)
        return not (is_framed or self.tools or self.has_schema)
