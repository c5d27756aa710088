"""Run a chat request: through the graph, or with `tools` as one call to one candidate."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.openai.reply import Completion, FinishReason, tool_call
from langgraph_metathinker.integrations.openai.request import ChatRequest
from langgraph_metathinker.integrations.server.faults import Fault
from langgraph_metathinker.jobs import Node, Routine
from langgraph_metathinker.models.binding import Unsupported, bind_tools
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.history import hand_over, turn_start
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.selection.selectors import FunctionSelector
from langgraph_metathinker.selection.stuck import choose, climb
from langgraph_metathinker.settings import Settings

MODEL = "metathinker"

# A call's arguments may be a whole file, so this is well above the room for a reasoned reply.
MAX_TOOL_REPLY_TOKENS = 16_384


class ToolState(TypedDict, total=False):
    chat: Any
    completion: Any


class Runner:
    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        settings = settings_of_graph(graph)
        self.models = list(dict.fromkeys([MODEL, *settings.ladder.by_name]))
        self._graph: Any = graph.copy({"checkpointer": None})
        # As a graph, the call with tools is streamed, traced and cancelled in the same way.
        builder = StateGraph(ToolState).add_node("call_with_tools", Node(partial(call_with_tools, settings)))
        self._tool_graph: Any = builder.add_edge(START, "call_with_tools").compile(name=graph.name)

    async def run(self, chat: ChatRequest) -> AsyncIterator[AIMessageChunk | Completion]:
        """The reply's tokens if the request is for a stream, and then how it ended."""
        configurable: dict[str, Any] = {"metathinker_sampling": chat.sampling}
        is_reformatted = chat.output_schema is not None and not chat.tools
        if is_reformatted:
            configurable["metathinker_response_format"] = chat.output_schema
        graph, given = (self._tool_graph, {"chat": chat}) if chat.tools else (self._graph, _graph_input(chat))
        modes = ["values", "messages"] if chat.stream and not is_reformatted else ["values"]
        state = {}
        async for mode, event in graph.astream(given, {"configurable": configurable}, stream_mode=modes):
            if mode == "values":
                state = event
            elif isinstance(event[0], AIMessageChunk):
                yield event[0]
        yield state["completion"] if chat.tools else _graph_completion(chat, state)


def _graph_input(chat: ChatRequest) -> dict[str, Any]:
    candidate = None if chat.model == MODEL else chat.model
    options = {"candidate": candidate, "effort": chat.effort, "max_output_tokens": chat.reply_limit}
    return {"messages": chat.conversation, "options": options}


def _graph_completion(chat: ChatRequest, state: dict[str, Any]) -> Completion:
    reasoning, text = state["reasoning"], str(state["messages"][-1].text)
    last = reasoning["attempts"][-1] if reasoning["attempts"] else {}
    at_limit = reasoning["stopped"] not in (None, "error")
    if reasoning["answer"] is None and reasoning["status"] != "unsolvable":
        if at_limit or last.get("outcome") == "cut_off":
            return Completion("" if chat.output_schema else text, "length", reasoning)
        if "refusal" in last:
            return Completion(None, "stop", reasoning, refusal=last["refusal"])
    if chat.output_schema is None:
        return Completion(text, "stop", reasoning)
    if reasoning["answer"] is None:  # there is nothing to put in the schema
        return Completion(None, "stop", reasoning, refusal=text)
    if (result := state["structured_response"]) is not None:
        return Completion(json.dumps(result, ensure_ascii=False), "stop", reasoning)
    if at_limit:
        return Completion("", "length", reasoning)
    raise Fault(502, "invalid_response", f"No reply fitted 'response_format'. {reasoning['error']}")


def call_with_tools(settings: Settings, state: ToolState, config: RunnableConfig) -> Routine[ToolState]:
    chat: ChatRequest = state["chat"]
    caller = Caller(settings.ladder.utility, settings.budget, NO_USAGE, config)
    reasoning = yield from _choose_candidate(settings, chat, caller)
    rung = settings.ladder.by_name[reasoning["candidate"]]
    system = [settings.system_prompt] if settings.system_prompt else []
    model, messages = hand_over(rung, [*system, *chat.conversation])
    bind = partial(
        bind_tools,
        tools=chat.tools,
        choice=chat.tool_choice
        if isinstance(chat.tool_choice, str)
        else chat.tool_choice["function"]["name"],
        parallel=chat.parallel_tool_calls,
        response_format=chat.response_format if chat.output_schema else None,
    )
    call = Call(
        "reason",
        messages,
        MAX_TOOL_REPLY_TOKENS,
        rung=replace(rung, model=model),
        bind=bind,
        reply_limit=chat.reply_limit,
        stream_as={},
    )
    try:
        reply = yield from caller.ask(call)
    except Unsupported as error:
        message = f"{rung.name} cannot honour '{error}' as it is set."
        raise Fault(400, "unsupported_parameter", message, str(error)) from None
    if caller.fault:
        raise caller.fault
    if reply is None:
        status = 504 if caller.stopped == "max_seconds" else 400
        raise Fault(
            status, "budget_exceeded", f"The request does not fit this server's {caller.stopped} limit."
        )
    reasoning |= {"stopped": caller.stopped, "usage": caller.total}
    return {"completion": _tool_completion(reply, reasoning)}


def _choose_candidate(settings: Settings, chat: ChatRequest, caller: Caller) -> Routine[dict[str, Any]]:
    if chat.model != MODEL:
        return {"candidate": chat.model, "rationale": f"The request named {chat.model}.", "climbs": []}
    policy, messages = settings.policy, chat.conversation
    # No model is asked, since it might choose otherwise for the next request of the same turn.
    waiter = caller if isinstance(policy.selector, FunctionSelector) else None
    choice = yield from choose(policy, settings.styles, messages, waiter, cheapest=chat.effort == "low")
    candidate, climbs = climb(policy, str(choice.candidate), messages[turn_start(messages) :])
    return {"candidate": candidate, "rationale": choice.rationale, "climbs": climbs}


def _tool_completion(reply: Reply, reasoning: dict[str, Any]) -> Completion:
    if reply.refusal:
        return Completion(None, "stop", reasoning, refusal=reply.refusal)
    made = [*reply.message.tool_calls, *reply.message.invalid_tool_calls]
    calls = [tool_call(call["id"], call["name"], call["args"] or {}) for call in made]
    finish: FinishReason = "length" if not reply.finished else "tool_calls" if calls else "stop"
    return Completion(reply.shown or (None if calls else ""), finish, reasoning, tool_calls=calls)
