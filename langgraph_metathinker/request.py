"""What comes in. The chat model, the middleware, the graph, the server and a log all make a `Request`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from pydantic import Field

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.problem import MAX_CHOICES
from langgraph_metathinker.vocabulary import Effort, Kind, Record

CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")
CAP_SETTINGS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict")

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

    @classmethod
    def of_call(cls, messages: Sequence[BaseMessage], config: RunnableConfig, **given: Any) -> "Request":
        """A request with the feature and the conversation that a run's config names."""
        named = {**config.get("configurable", {}), **config.get("metadata", {})}
        feature = config.get("metadata", {}).get("feature")
        conversation = next(filter(None, map(named.get, CONVERSATION_KEYS)), None)
        return cls(
            messages,
            feature=str(feature) if feature else None,
            conversation=str(conversation) if conversation else None,
            **given,
        )

    @property
    def has_schema(self) -> bool:
        given = self.settings.get("response_format")
        return "structured_output" in self.settings or bool(given and given != {"type": "text"})

    @cached_property
    def loop_start(self) -> int:
        """The index after the user's last message, where any tool loop begins."""
        asked = (
            i for i in range(len(self.messages), 0, -1) if isinstance(self.messages[i - 1], HumanMessage)
        )
        return next(asked, 0)

    @cached_property
    def last_reply_in_loop(self) -> AIMessage | None:
        """The model's latest reply since the user's last message, if a tool loop is under way."""
        loop = self.messages[self.loop_start :]
        return next((message for message in reversed(loop) if isinstance(message, AIMessage)), None)

    @property
    def max_tokens(self) -> int | None:
        return next(filter(None, map(self.settings.get, CAP_SETTINGS)), None)

    @cached_property
    def is_bare(self) -> bool:
        """It is only a question: no system prompt, tools, tool messages or schema."""
        is_framed = any(isinstance(message, SystemMessage | ToolMessage) for message in self.messages)
        return not (is_framed or self.tools or self.has_schema)
