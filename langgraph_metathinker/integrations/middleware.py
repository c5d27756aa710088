"""Middleware that puts each of an agent's model calls through the loop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Annotated, Any, NotRequired, cast
from weakref import WeakValueDictionary

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import set_config_context
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command
from typing_extensions import TypedDict

from langgraph_metathinker.budget import Budget, Usage, add_usage, subtract_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.graph import loop
from langgraph_metathinker.graph.plain import INSTRUCTIONS_KEY
from langgraph_metathinker.graph.respond import labels
from langgraph_metathinker.jobs import Job, Routine, adrive, drive, function_job
from langgraph_metathinker.models.binding import adapt_settings, for_agent, own_settings
from langgraph_metathinker.models.ladder import Ladder, as_rung
from langgraph_metathinker.models.providers import providers_of
from langgraph_metathinker.models.relay import label_run
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.selection.choosing import SelectorLike, resolve_selector
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.settings import Settings, load_settings
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, Kind

_OWN = "is_own"

# The steps that every candidate failed, by their state. A fallback middleware around ours sends such a step
# again with its spare, which we must not replace with the dead candidates.
_failed_steps: WeakValueDictionary[int, ModelRequest[Any]] = WeakValueDictionary()


class ReasoningStyle(TypedDict):
    """What the middleware chose for the current turn, and what the turn has cost."""

    id: str
    """The latest call's record, for feedback."""
    feature: str
    kind: Kind
    style: str
    rationale: str
    instructions: str
    usage: Usage
    """What the choice alone cost."""
    candidate: str
    """The one that made the latest call."""
    climbs: list[str]
    """A sentence for each time that another candidate took over."""
    turn_usage: Usage
    """The choice and all of the agent's model calls."""
    cost: float | None
    """The dollars in `turn_usage`, or None if a price is unknown."""


def _keep_own(current: Any, update: Any) -> Any:
    """A tool that runs a subagent may copy that one's state into its parent's, and that write is ignored."""
    if update is None or _OWN in update:
        return update and {key: value for key, value in update.items() if key != _OWN}
    return current


class StyledState(AgentState[Any]):
    reasoning_style: NotRequired[Annotated[dict[str, Any], OmitFromInput, _keep_own]]


class MetaThinkerMiddleware(AgentMiddleware[StyledState, Any, Any]):
    """Choose an agent's model and thinking level once a turn, and climb when the agent is stuck.

    The choice and the turn's cost are in the agent's state as `reasoning_style`, and each call's record in
    its reply's `response_metadata["reasoning"]`.

    Args:
        candidates: The models, cheapest first. They replace the agent's own, and get its requests as they
            were written. With neither these nor a config, the model is left alone and a style is chosen.
        styles: Names and Style objects, none of them a search, whose instructions may be added.
        budget: Limits for all of the agent's model calls in a turn. Time in tools does not count.

    The other arguments are those of `create_metathinker`.

    Example:
        middleware = MetaThinkerMiddleware(config_file="tuned/metathinker.toml", log="requests.db")
        agent = create_agent("openai:gpt-6.1-terra", tools, middleware=[middleware])
    """

    state_schema = StyledState

    def __init__(
        self,
        *,
        candidates: Sequence[str | Runnable[Any, Any] | Candidate] | None = None,
        styles: Sequence[str | Style] | None = None,
        selector: SelectorLike | None = None,
        effort: Effort = "medium",
        budget: Budget | None = None,
        checkers: Sequence[Checker] = (),
        config_file: str | PathLike[str] | None = None,
        baseline: str | None = None,
        log: Any = None,
        audit: float | None = None,
        rollout: float | None = None,
    ) -> None:
        _refuse_searches([] if styles is None else list(resolve_styles(styles).values()))
        self._has_candidates = candidates is not None or config_file is not None
        self._load = partial(
            load_settings,
            styles=styles,
            selector=selector if self._has_candidates else resolve_selector(selector or "auto"),
            effort=effort,
            budget=budget,
            checkers=checkers,
            config_file=config_file,
            baseline=baseline,
            log=log,
            audit=audit,
            rollout=rollout,
        )
        # The agent's own model is first seen in its first call.
        self._settings = self._load(candidates) if self._has_candidates else None
        if self._settings:
            _refuse_searches([rung.style for rung in self._settings.policy.rungs.values()])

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
        self, step: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Routine[ExtendedModelResponse[Any]]:
        is_spare = _failed_steps.get(id(step.state), step).model is not step.model
        uses_own_model = is_spare or not self._has_candidates
        settings = yield from self._settings_for(step.model, uses_own_model)
        config, sender = get_config(), _Sender(step, handler, uses_own_model)
        request, before = _request(step, config), cast(Any, step.state).get("reasoning_style")
        spent = before.get("turn_usage") if before else None
        try:
            reply = yield from loop.run(settings, request, config, send=sender.job, spent=spent)
        except Exception:
            _failed_steps.setdefault(id(step.state), step)
            raise
        reasoning = reply.response_metadata["reasoning"]
        label_run(config, labels(reasoning))
        # The agent's messages are stored and shown, so they keep no text that was not the reply.
        blanked = [{**attempt, "text": ""} for attempt in reasoning["attempts"]]
        reply.response_metadata["reasoning"] = {**reasoning, "attempts": blanked}
        turn = _summed_up(before, reply, reasoning)
        return ExtendedModelResponse(sender.response_with(reply), Command(update={"reasoning_style": turn}))

    def _settings_for(self, model: Any, uses_own_model: bool) -> Routine[Settings]:
        if self._settings is None:
            first: Settings = yield function_job(partial(self._load, model))
            self._settings = replace(first, wants_styles=True)
        settings = self._settings
        if not uses_own_model or settings.ladder.rungs[0].model is model:
            return settings
        own = as_rung(model)
        alone = replace(settings, ladder=Ladder((own,), own), baseline=own.name, features={}, rollout=None)
        if self._has_candidates:
            return replace(alone, selector="auto")
        self._settings = alone
        return alone


class _Sender:
    """Has the agent make each call, so that the middleware inside ours sees the candidate's own model."""

    def __init__(self, step: ModelRequest[Any], handler: Callable[..., Any], uses_own_model: bool) -> None:
        self.step, self.handler, self.uses_own_model = step, handler, uses_own_model
        self.responses: list[ModelResponse[Any]] = []

    def job(self, model: Any, messages: Sequence[BaseMessage], config: RunnableConfig) -> Job:
        step = self.step
        if self.uses_own_model:
            model, settings = for_agent(model), step.model_settings
        else:
            given = own_settings(step.model) | step.model_settings
            if (cap := own_settings(model).get("max_tokens")) and given.get("max_tokens"):
                given["max_tokens"] = min(cap, given["max_tokens"])
            if type(providers_of(model)[0]) is not type(providers_of(step.model)[0]):
                messages = providers_of(model)[0].acceptable(messages)
            schema = getattr(step.response_format, "schema", None)
            model, settings = adapt_settings(model, given, step.tools, schema)
        system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
        history: Any = list(messages[1:] if system else messages)
        sent = step.override(model=model, model_settings=settings, system_message=system, messages=history)

        def run() -> AIMessage:
            with set_config_context(config) as context:
                return self._noted(context.run(self.handler, sent))

        async def arun() -> AIMessage:
            with set_config_context(config) as context:
                call = asyncio.create_task(self.handler(sent), context=context.copy())
            return self._noted(await call)

        return Job(run, arun)

    def response_with(self, reply: AIMessage) -> ModelResponse[Any]:
        """The agent's response that the reply came in, with any structured response that it parsed."""
        for response in reversed(self.responses):
            own = _reply_in(response)
            if own.id == reply.id and own.tool_calls == reply.tool_calls and reply.text in own.text:
                result = [reply if each is own else each for each in response.result]
                return ModelResponse(result, response.structured_response)
        return ModelResponse([reply])

    def _noted(self, response: ModelResponse[Any]) -> AIMessage:
        self.responses.append(response)
        return _reply_in(response)


def _reply_in(response: ModelResponse[Any]) -> AIMessage:
    return next(message for message in reversed(response.result) if isinstance(message, AIMessage))


def _request(step: ModelRequest[Any], config: RunnableConfig) -> Request:
    """The step as the agent would send it to its own model, which is what a log or an audit needs."""
    tools: list[Any] = list(step.tools)
    settings = own_settings(step.model) | step.model_settings
    strategy = step.response_format
    if isinstance(strategy, AutoStrategy):
        is_native = (getattr(step.model, "profile", None) or {}).get("structured_output")
        strategy = ProviderStrategy(strategy.schema) if is_native else ToolStrategy(strategy.schema)
    if isinstance(strategy, ProviderStrategy):
        settings |= strategy.to_model_kwargs()
    elif isinstance(strategy, ToolStrategy):
        tools += [OutputToolBinding.from_schema_spec(spec).tool for spec in strategy.schema_specs]
        settings["tool_choice"] = "any"
    elif step.tool_choice:
        settings["tool_choice"] = step.tool_choice
    messages = [*([step.system_message] if step.system_message else []), *step.messages]
    return Request.of_call(messages, config, tools=tools, settings=settings)


def _summed_up(before: Any, reply: AIMessage, reasoning: Reasoning) -> dict[str, Any]:
    """The turn's `reasoning_style` after one more call."""
    attempts = reasoning["attempts"]
    if before and "turn_usage" in before:
        turn = cast(ReasoningStyle, dict(before))
        turn["turn_usage"] = add_usage(turn["turn_usage"], reasoning["usage"])
    else:
        turn = ReasoningStyle(
            id="",
            feature="",
            kind=reasoning["kind"],
            style=reasoning["style"],
            rationale=attempts[0]["rationale"],
            instructions=reply.response_metadata.get(INSTRUCTIONS_KEY, ""),
            usage=subtract_usage(reasoning["usage"], [attempt["usage"] for attempt in attempts]),
            candidate=str(attempts[0]["candidate"]),
            climbs=[],
            turn_usage=reasoning["usage"],
            cost=None,
        )
    for attempt in attempts:
        if attempt["candidate"] != turn["candidate"]:
            turn["candidate"], turn["climbs"] = (
                str(attempt["candidate"]),
                [*turn["climbs"], attempt["rationale"]],
            )
    latest = {"id": reasoning["id"], "feature": reasoning["feature"], "cost": turn["turn_usage"]["cost"]}
    return {**turn, **latest, _OWN: True}


def _refuse_searches(styles: Sequence[Any]) -> None:
    if searches := [style.name for style in styles if isinstance(style, Style) and style.search]:
        raise ValueError(
            f"Middleware cannot run a search ({', '.join(searches)}). Use create_reasoning_tool for that."
        )
