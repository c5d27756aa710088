"""The graph's input, output and working state. All but the messages is plain JSON, for checkpoints."""

from typing import Annotated, Any

from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES
from langgraph_metathinker.results import Reasoning

REFUSED_COUNT = "refused_messages"


def add_within_limit(thread: Any, new: Any) -> Any:
    """`add_messages`, but too many are noted and kept out of the thread, which could never be used again."""
    if isinstance(new, list) and len(new) > MAX_HISTORY_MESSAGES:
        note = f"[A history of {len(new):,} messages was refused as too long.]"
        new = HumanMessage(note, response_metadata={REFUSED_COUNT: len(new)})
    return add_messages(thread, new)


class Input(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_within_limit]
    # These last one step, so that they cannot reach the next turn even if this one fails.
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]


class Output(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_within_limit]
    reasoning: Reasoning
    structured_response: Any
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    """None after a turn that had options, which clears a parent graph's copy."""


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_within_limit]
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    turn: Any
    """A Turn, or None between turns."""
    reasoning: Reasoning
    structured_response: Any
    to_raise: Annotated[Any, UntrackedValue]
    """It is never checkpointed, so a run that is resumed goes on without it."""
