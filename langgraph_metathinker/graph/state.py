"""The graph's input, output and working state. All but the messages is plain JSON, for checkpoints."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, cast

from langchain_core.messages import AnyMessage
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, Usage, upgrade_usage
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES
from langgraph_metathinker.results import Attempt, Plan, Reasoning, answered, upgrade_attempt
from langgraph_metathinker.vocabulary import Kind, Stop, check_version

TURN_VERSION = 2


class Turn(TypedDict):
    """One question being answered. `respond` clears it."""

    version: int
    id: str
    """The id of the turn's last input message."""
    options: dict[str, Any]
    kind: Kind
    may_be_open: bool
    """The selector could not tell whether the request has a definite answer, so the reply will."""
    domain: int | None
    """The index of the domain that recognised the question."""
    start: Any
    """That domain's starting state."""

    plan: Plan
    """The attempt that is next, or was last. The three keys below belong to it too."""
    output_limit: int | None
    ask_confidence: bool
    as_written: bool

    memo: Any
    """The policy's own notes."""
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
    tool_request: dict[str, Any] | None
    """A message in which the model called its own bound tools. It becomes the reply."""
    has_fallback: NotRequired[bool]
    """Set inside an engine: another candidate takes over if this one's provider is down."""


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
    sent_messages: Annotated[int, EphemeralValue]
    """How many messages this turn's input had. If none, all of them are from earlier turns."""
    has_input: Annotated[bool, UntrackedValue]
    """Never checkpointed, so it is absent when a run resumes."""


INPUT_NOTES = ("sent_messages", "has_input")


def with_input_notes(writes: Sequence[tuple[str, Any]] | None) -> list[tuple[str, Any]]:
    """The input's writes and the notes on it. Too many messages are counted but kept out of the thread."""
    messages = dict(writes or ()).get("messages")
    count = len(messages) if isinstance(messages, list) else int(bool(messages))
    kept = [write for write in writes or () if write[0] != "messages" or count <= MAX_HISTORY_MESSAGES]
    return [*kept, ("sent_messages", count), ("has_input", True)]


def new_turn(message_id: str) -> Turn:
    return Turn(
        version=TURN_VERSION,
        id=message_id,
        options={},
        kind="open",
        may_be_open=False,
        domain=None,
        start=None,
        plan=Plan(arm="direct", candidate=None, reasoning_effort=None, style="direct", rationale=""),
        output_limit=None,
        ask_confidence=False,
        as_written=False,
        memo=None,
        attempts=[],
        checked=0,
        usage=NO_USAGE,
        done=False,
        stopped=None,
        error=None,
        unsolvable=False,
        streamed_id=None,
        tool_request=None,
    )


def turn_of(state: State) -> Turn:
    """The turn that is under way, in today's format even if an earlier release stored it."""
    turn: Turn = state["turn"]
    check_version("This thread's checkpoint", turn["version"], TURN_VERSION)
    if turn["version"] == TURN_VERSION:
        return turn
    upgraded = {
        "version": TURN_VERSION,
        "plan": {**new_turn("")["plan"], "arm": turn["plan"]["style"], **turn["plan"]},
        "attempts": [upgrade_attempt(attempt) for attempt in turn["attempts"]],
        "usage": upgrade_usage(turn["usage"]),
    }
    return cast(Turn, {**new_turn(turn["id"]), **turn, **upgraded})


def charged(turn: Turn, caller: Caller, answer_in_hand: bool = False) -> Turn:
    """The turn after a node's spending. A provider's fault is raised, unless the turn can still answer."""
    if caller.fault and not (answer_in_hand or answered(turn["attempts"]) or turn.get("has_fallback")):
        raise caller.fault
    return {
        **turn,
        "usage": caller.total,
        "stopped": caller.stopped or turn["stopped"],
        "error": describe(caller.fault) if caller.fault else turn["error"],
    }


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]
