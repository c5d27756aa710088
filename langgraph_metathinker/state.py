"""The graph's input, output and working state. All but the messages is plain JSON, for checkpoints."""

from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.channels import EphemeralValue
from langgraph.graph import add_messages
from pydantic import Field
from typing_extensions import TypedDict

from langgraph_metathinker.budget import Budget, Usage
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.problem import MAX_CHOICES
from langgraph_metathinker.results import Attempt, Reasoning, answered
from langgraph_metathinker.vocabulary import Effort, Kind, Record, Stop

TURN_VERSION = 1


class Options(Record):
    """Settings for one turn. A budget replaces only the limits that it names."""

    style: str | None = None
    kind: Kind | None = None
    effort: Effort | None = None
    budget: Budget | None = None
    choices: list[str] | None = Field(default=None, max_length=MAX_CHOICES)


class Plan(TypedDict):
    """The attempt that is next, or was last."""

    style: str
    rationale: str
    definition: NotRequired[dict[str, Any]]


class Turn(TypedDict):
    """One question being answered. `respond` clears it."""

    version: int
    id: str
    """The id of the turn's last input message."""
    options: dict[str, Any]
    kind: Kind
    domain: int | None
    """The index of the domain that recognised the question."""
    start: Any
    plan: Plan
    memo: Any
    """The selector's own notes."""
    attempts: list[Attempt]
    checked: int
    """How many of the attempts `check` has seen."""
    usage: Usage
    done: bool
    stopped: Stop | None
    error: str | None
    unsolvable: bool
    streamed_id: str | None
    """The id of the message whose tokens went to `messages` mode."""


class Input(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    # These last one step, so that they cannot reach the next turn even if this one fails.
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]


class Output(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    reasoning: Reasoning
    structured_response: Any
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    """None after a turn that had options, which clears a parent graph's copy."""


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    turn: Any
    """A Turn, or None between turns."""
    reasoning: Reasoning
    structured_response: Any


def charged(turn: Turn, caller: Caller, answer_in_hand: bool = False) -> Turn:
    """The turn after a node's spending. A provider's fault is raised unless an answer would be lost."""
    if caller.fault and not (answer_in_hand or answered(turn["attempts"])):
        raise caller.fault
    return {
        **turn,
        "usage": caller.total,
        "stopped": caller.stopped or turn["stopped"],
        "error": describe(caller.fault) if caller.fault else turn["error"],
    }


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]
