"""Middleware that tells an agent how to think about each request."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import SystemMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, Budget, Usage
from langgraph_metathinker.jobs import Routine, adrive, drive
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.problem import read_problem
from langgraph_metathinker.routing import SelectorLike, create_policy
from langgraph_metathinker.selection.base import Choice, TurnView, by_table
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Kind

_GUIDANCE = "How to reason about this request: {}\nUse tools and word your final reply as you would anyway."


class ReasoningStyle(TypedDict):
    kind: Kind
    style: str
    rationale: str
    instructions: str
    usage: Usage
    """What the choice cost."""


class StyledState(AgentState[Any]):
    reasoning_style: NotRequired[Annotated[ReasoningStyle | None, OmitFromInput]]


class MetaThinkerMiddleware(AgentMiddleware[StyledState, Any, Any]):
    """Choose a linear style once a turn, and add its instructions to the agent's system prompt.

    The choice is in the state as `reasoning_style`. An open request gets no instructions.

    Args:
        styles: Names and Style objects, none of them a search. The default: cot, cod, sot, tot_prompt.
        selector: As in `create_metathinker`. One that needs a model asks the agent's.

    Example:
        agent = create_agent("openai:gpt-5.4-mini", middleware=[MetaThinkerMiddleware()])
    """

    state_schema = StyledState

    def __init__(
        self, *, styles: Sequence[str | Style] | None = None, selector: SelectorLike = "auto"
    ) -> None:
        offer = resolve_styles(styles)
        if styles is not None and (searches := [name for name, style in offer.items() if style.search]):
            raise ValueError(
                f"Middleware cannot run a search ({', '.join(searches)}). Use create_reasoning_tool for that."
            )
        self.styles = {name: style for name, style in offer.items() if not style.search}
        self.policy = create_policy(selector, self.styles, BUILT_IN if styles is None else self.styles)

    # The choice itself waits for the first model call, which is where the agent's model can be seen.
    def before_agent(self, state: StyledState, runtime: Runtime[Any]) -> dict[str, Any]:
        return {"reasoning_style": None}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        chosen = drive(self._style_for(request))
        return _recorded(handler(_guided(request, chosen)), chosen)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        chosen = await adrive(self._style_for(request))
        return _recorded(await handler(_guided(request, chosen)), chosen)

    def _style_for(self, request: ModelRequest[Any]) -> Routine[ReasoningStyle]:
        if chosen := cast(StyledState, request.state).get("reasoning_style"):
            return chosen
        caller = Caller(request.model, Budget(), NO_USAGE, get_config())
        choice = yield from self._choose(request, caller)
        style = DIRECT if choice.kind == "open" else choice.style
        return ReasoningStyle(
            kind=choice.kind,
            style=style.name,
            rationale=choice.rationale if style == choice.style else "The request is open.",
            instructions=style.notation(choice.kind).instructions,
            usage=caller.usage,
        )

    def _choose(self, request: ModelRequest[Any], caller: Caller) -> Routine[Choice]:
        try:
            view = TurnView(read_problem(request.messages), self.styles, caller)
        except ValueError as error:  # an agent may run on input that is no question
            return Choice(DIRECT, "open", str(error))
        choice = yield from self.policy.first_attempt(view)
        if choice.style.search:
            return by_table(view, choice.kind, f"{choice.style.name} is a search, so the kind decides")
        return choice


def _guided(request: ModelRequest[Any], chosen: ReasoningStyle) -> ModelRequest[Any]:
    if not chosen["instructions"]:
        return request
    guidance = _GUIDANCE.format(chosen["instructions"])
    own = request.system_message or SystemMessage("")
    # Blocks stay blocks, with any cache markers on them.
    content = (
        f"{own.content}\n\n{guidance}".removeprefix("\n\n")
        if isinstance(own.content, str)
        else [*own.content, {"type": "text", "text": f"\n\n{guidance}"}]
    )
    return request.override(system_message=own.model_copy(update={"content": content}))


def _recorded(response: ModelResponse[Any], chosen: ReasoningStyle) -> ExtendedModelResponse[Any]:
    return ExtendedModelResponse(response, Command(update={"reasoning_style": chosen}))
