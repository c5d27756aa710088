"""Middleware that chooses an agent's model, thinking level and style for each turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, Budget, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Job, Routine, adrive, drive
from langgraph_metathinker.models.binding import cut_off_reply, for_agent
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.models.history import CANDIDATE_KEY, author_marks, hand_over, turn_start
from langgraph_metathinker.models.ladder import as_rung, load_ladder
from langgraph_metathinker.models.prices import load_prices
from langgraph_metathinker.models.replies import Reply, usage_of
from langgraph_metathinker.models.thinking import thinks
from langgraph_metathinker.selection.choosing import SelectorLike, create_policy
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.selection.stuck import choose, climb, next_up
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Kind

_INSTRUCTIONS_KEY = "metathinker_instructions"
_GUIDANCE = "How to reason about {}: {}\nUse tools and word your final reply as you would anyway."
_INVALID_CALL = "The arguments of this call were not valid JSON, so it was not run."


class ReasoningStyle(TypedDict):
    """What the middleware chose for the current turn, and what the turn has cost."""

    kind: Kind
    style: str
    rationale: str
    instructions: str
    usage: Usage
    """What the choice alone cost."""
    candidate: str
    """The one that made the latest call."""
    climbs: list[str]
    """A sentence for each time that a higher candidate took over."""
    turn_usage: Usage
    """The choice and all of the agent's model calls."""
    cost: float | None
    """The dollars in `turn_usage`, or None if a price is unknown."""


class StyledState(AgentState[Any]):
    reasoning_style: NotRequired[Annotated[ReasoningStyle | None, OmitFromInput]]


class MetaThinkerMiddleware(AgentMiddleware[StyledState, Any, Any]):
    """Choose an agent's model, thinking level and style once a turn, and climb when the agent is stuck.

    The choice and the turn's cost are in the agent's state as `reasoning_style`.

    Args:
        candidates: A ladder as in `create_metathinker`, cheapest first, which replaces the agent's model.
            It takes a router or a selector to start below the last one. By default the model is left alone.
        styles: Names and Style objects, none of them a search. The default: cot, cod, sot, tot_prompt.
        selector: As in `create_metathinker`. One that needs a model asks the cheapest candidate, or else
            the agent's model.

    Example:
        ladder = ["openai:gpt-5.4-nano", "openai:gpt-5.4-mini@low"]
        middleware = MetaThinkerMiddleware(candidates=ladder, selector=Path("router.json"))
        agent = create_agent("openai:gpt-5.4-mini", tools, middleware=[middleware])
    """

    state_schema = StyledState

    def __init__(
        self,
        *,
        candidates: Sequence[str | Runnable[Any, Any] | Candidate] | None = None,
        styles: Sequence[str | Style] | None = None,
        selector: SelectorLike = "auto",
    ) -> None:
        offer = resolve_styles(styles)
        _refuse_searches([] if styles is None else list(offer.values()))
        self.styles = {name: style for name, style in offer.items() if not style.search}
        self.ladder = None if candidates is None else load_ladder(candidates)
        nameable = BUILT_IN if styles is None else self.styles
        self.policy = create_policy(selector, self.styles, nameable, self.ladder)
        _refuse_searches([rung.style for rung in self.policy.rungs.values() if isinstance(rung.style, Style)])

    # The choice itself waits for the first model call, which is where the agent's model can be seen.
    def before_agent(self, state: StyledState, runtime: Runtime[Any]) -> dict[str, Any]:
        return {"reasoning_style": None}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return drive(self._respond(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return await adrive(self._respond(request, handler))

    def _respond(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Routine[ExtendedModelResponse[Any]]:
        """Call the model. A reply that would end the agent's turn by mistake is asked for again."""
        turn = cast(StyledState, request.state).get("reasoning_style")
        # A checkpoint from an earlier release has no candidate, and one from another ladder has a stranger.
        if not (turn and "candidate" in turn and (not self.ladder or turn["candidate"] in self.policy.rungs)):
            turn = yield from self._start_turn(request)
        retried: list[AnyMessage] = []
        while True:
            messages = [*request.messages, *retried]
            turn = self._climbed(turn, messages)
            rung = self.policy.rungs.get(turn["candidate"]) or as_rung(request.model)
            sent, started = self._request_for(rung, request, messages, turn["instructions"]), monotonic()
            response = yield _catching(handler, sent)
            may_retry = next_up(self.policy, rung.name) is not None
            if isinstance(response, Exception):
                if not (may_retry and (partial := cut_off_reply(response))):
                    raise response
                response = ModelResponse([partial])
            reply, *results = response.result
            turn = _charged(turn, {**usage_of(rung, reply, sent.messages), "seconds": monotonic() - started})
            reply = _marked(reply, rung, messages, turn["instructions"])
            if may_retry and not Reply.of(reply).finished:
                turn = self._climbed(turn, [*messages, reply])
            elif may_retry and reply.invalid_tool_calls and not reply.tool_calls:
                retried += [reply, *_refusals(reply)]
            else:
                response = replace(response, result=[*retried, reply, *results])
                return ExtendedModelResponse(response, Command(update={"reasoning_style": turn}))

    def _start_turn(self, request: ModelRequest[Any]) -> Routine[ReasoningStyle]:
        utility = self.ladder.utility if self.ladder else as_rung(request.model)
        caller = Caller(utility, Budget(), NO_USAGE, get_config())
        choice = yield from choose(self.policy, self.styles, request.messages, caller)
        rung = self.policy.rungs.get(choice.candidate or "", utility)
        yield from load_prices(rung)
        # The built-in styles shape a visible chain of thought toward one definite answer.
        is_unneeded = choice.style.name in BUILT_IN and (thinks(rung.model) or choice.may_be_open)
        style = DIRECT if is_unneeded and not choice.as_written else choice.style
        why = "" if style == choice.style else f" The agent needs no {choice.style.name} instructions."
        return ReasoningStyle(
            kind=choice.kind,
            style=style.name,
            rationale=choice.rationale + why,
            instructions=style.notation(choice.kind).instructions,
            usage=caller.usage,
            candidate=rung.name,
            climbs=[],
            turn_usage=caller.usage,
            cost=caller.usage["cost"],
        )

    def _climbed(self, turn: ReasoningStyle, messages: Sequence[AnyMessage]) -> ReasoningStyle:
        """Only the current candidate's replies count, so a trimmed history cannot undo or repeat a climb."""
        loop = messages[turn_start(messages) :]
        own = (
            i for i, each in enumerate(loop) if each.response_metadata.get(CANDIDATE_KEY) == turn["candidate"]
        )
        candidate, climbs = climb(self.policy, turn["candidate"], loop[next(own, len(loop)) :])
        return {**turn, "candidate": candidate, "climbs": [*turn["climbs"], *climbs]}

    def _request_for(
        self, rung: Candidate, request: ModelRequest[Any], messages: Sequence[AnyMessage], instructions: str
    ) -> ModelRequest[Any]:
        system, guided = _guided(request.system_message, messages, instructions)
        if not self.ladder:
            return request.override(system_message=system, messages=guided)
        model, history = hand_over(rung, guided)
        return request.override(model=for_agent(model), system_message=system, messages=history)


def _refuse_searches(styles: Sequence[Style]) -> None:
    if searches := [style.name for style in styles if style.search]:
        raise ValueError(
            f"Middleware cannot run a search ({', '.join(searches)}). Use create_reasoning_tool for that."
        )


def _catching(handler: Callable[[ModelRequest[Any]], Any], request: ModelRequest[Any]) -> Job:
    """A job that gives the handler's response, or the exception that it raised."""

    def run() -> Any:
        try:
            return handler(request)
        except Exception as error:
            return error

    async def arun() -> Any:
        try:
            return await handler(request)
        except Exception as error:
            return error

    return Job(run, arun)


def _charged(turn: ReasoningStyle, usage: Usage) -> ReasoningStyle:
    total = add_usage(turn["turn_usage"], usage)
    return {**turn, "turn_usage": total, "cost": total["cost"]}


def _refusals(reply: AIMessage) -> list[ToolMessage]:
    return [
        ToolMessage(_INVALID_CALL, tool_call_id=call["id"], name=call["name"], status="error")
        for call in reply.invalid_tool_calls
        if call["id"]
    ]


def _marked(reply: AIMessage, rung: Candidate, before: Sequence[AnyMessage], instructions: str) -> AIMessage:
    """A reply notes its author, and a turn's first reply the instructions, for the calls that follow.

    They are kept in the message, and not in the state, so that they last without a checkpointer.
    """
    marks = author_marks(rung)
    if _noted_instructions(before[turn_start(before) :]) is None:
        marks[_INSTRUCTIONS_KEY] = instructions
    return reply.model_copy(update={"response_metadata": reply.response_metadata | marks})


def _noted_instructions(replies: Sequence[AnyMessage]) -> str | None:
    noted = (message.response_metadata.get(_INSTRUCTIONS_KEY) for message in replies)
    return next((each for each in noted if each is not None), None)


def _guided(
    system: SystemMessage | None, messages: Sequence[AnyMessage], current: str
) -> tuple[SystemMessage | None, list[AnyMessage]]:
    """The prompt with every turn's guidance where it was first sent.

    The first turn's is in the system prompt, and a later turn's with its message. Any change to what was sent
    would lose the prompt cache, and Claude refuses a change before a thinking block.
    """
    guided = list(messages)
    asked = [index for index, message in enumerate(messages) if isinstance(message, HumanMessage)]
    first_reply = next((i for i, each in enumerate(messages) if isinstance(each, AIMessage)), len(messages))
    for index, end in zip(asked, [*asked[1:], len(messages)], strict=False):
        noted = _noted_instructions(messages[index:end])
        instructions = current if noted is None and index == asked[-1] else noted
        if instructions and index < first_reply:
            guidance = _GUIDANCE.format("the first request only", instructions)
            system = _appended(system or SystemMessage(""), guidance)
        elif instructions:
            guided[index] = _appended(messages[index], _GUIDANCE.format("this request only", instructions))
    return system, guided


def _appended(message: Any, text: str) -> Any:
    """Blocks stay blocks, with any cache markers on them."""
    added = f"\n\n{text}" if message.content else text
    content = message.content + (
        added if isinstance(message.content, str) else [{"type": "text", "text": added}]
    )
    return message.model_copy(update={"content": content})
