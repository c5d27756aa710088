"""Send an app's request as it was written, and read the reply without changing it.

The only additions are those that the user or a measured policy asked for: a style's instructions, and the
request for a Confidence line.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from pydantic_core import from_json

from langgraph_metathinker import answers
from langgraph_metathinker.answers import Answer
from langgraph_metathinker.graph.task import Task
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.history import author_marks, hand_over
from langgraph_metathinker.models.providers import providers_of
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.thinking import thinks
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Turn
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.styles import BUILT_IN, DIRECT, NONE

INSTRUCTIONS_KEY = "metathinker_instructions"

_GUIDANCE = "How to reason about {}: {}\nUse tools and word your final reply as you would anyway."
_ASK_CONFIDENCE = (
    'After your reply, add a last line "Confidence:" '
    "with the chance, from 0 to 100, that your reply is right."
)


def send_plain(task: Task, turn: Turn, caller: Caller) -> Routine[Turn]:
    """One call with the app's own messages, tools, schema and settings."""
    context, formatter = task.context, task.context.settings.formatter
    request, rung = context.request, caller.rung
    turn, instructions = _guidance(task, turn, caller)
    model, messages = hand_over(
        rung, request, took_over=bool(context.send) or len(context.route(turn).rungs) > 1
    )
    messages = _guided(messages, request.messages, instructions)
    is_text = not (request.tools or request.has_schema or formatter)
    asks = turn["ask_confidence"] and is_text and request.loop_start == len(request.messages) > 0
    if asks:
        messages = [*messages[:-1], _appended(messages[-1], _ASK_CONFIDENCE)]
    call = Call(
        "reason",
        messages,
        None,
        turn["plan"]["style"],
        bind=formatter.bind if formatter else None,
        rung=rung if model is rung.model else replace(rung, model=model),
        request=request,
        output_limit=turn["output_limit"],
        reply_limit=turn["options"].get("max_output_tokens"),
    )
    # JSON that was only asked for in words may come in a code fence, which is taken off at the end.
    may_be_fenced = not providers_of(model)[0].holds_to(request.settings.get("response_format"))
    turn, reply = yield from task.ask(
        turn, caller, call, may_stream=not (asks or formatter or call.output_limit or may_be_fenced)
    )
    if reply is None:
        return turn

    message, confidence = _without_confidence(reply.message) if asks else (reply.message, None)
    structured = None
    if formatter:
        text, structured = formatter.read(reply)
        if structured and message.tool_calls:  # nobody would answer this call
            message = AIMessage(text, id=message.id)
    answer = read_plain(message, task.view.problem)
    attempt = task.attempt(turn, reply, Reply.of(message).text if asks else reply.text, answer, caller.usage)
    if confidence is not None:
        attempt["stated_confidence"] = confidence
    if structured:
        attempt["structured"] = structured
    if stand_in := caller.last_call and caller.last_call.exchanges[-1].stand_in:
        attempt["candidate"], attempt["arm"], attempt["reasoning_effort"] = stand_in, stand_in, None
    marks = {} if stand_in else author_marks(rung, request)
    # They are kept in the message, and not in any state, so that they last without a checkpointer.
    if instructions is not None and _noted_instructions(request.messages[request.loop_start :]) is None:
        marks[INSTRUCTIONS_KEY] = instructions
    fields = {**vars(message), "response_metadata": message.response_metadata | marks}
    replies = {**turn["replies"], str(len(turn["attempts"])): fields}
    return {**turn, "attempts": [*turn["attempts"], attempt], "replies": replies}


def read_plain(message: AIMessage, problem: Problem) -> Answer | None:
    """What checkers and votes get of a reply. None if it is empty, cut off or refused, or a call is broken.

    That is its tool calls or its JSON in one canonical form, a marked answer, or else its last fenced block
    or its whole text.
    """
    reply = Reply.of(message)
    if not reply.finished or reply.refusal is not None or message.invalid_tool_calls:
        return None
    if message.tool_calls:
        calls = [{"name": call["name"], "args": call["args"]} for call in message.tool_calls]
        return _as_json(sorted(calls, key=lambda call: _as_json(call).value))
    text = answers.strip_thinking(reply.text)
    if found := _json_in(text):
        return found
    if answers.states_an_answer(text):
        kind: Any = guess_kind(problem.question, problem.choices).closed_kind
        if found := answers.read_answer(text, kind=kind, choices=problem.choices, question=problem.question):
            return found
    if "```" in text and (found := answers.read_answer(text, kind="open")):
        return _json_in(found.value) or found
    return Answer(text, text) if text else None


def _json_in(text: str) -> Answer | None:
    try:
        return _as_json(from_json(text)) if text.startswith(("{", "[")) else None
    except ValueError:
        return None


def _as_json(value: Any) -> Answer:
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    return Answer(text, text)


def _without_confidence(message: AIMessage) -> tuple[AIMessage, float | None]:
    """The app never sees the line that we asked for."""
    if isinstance(message.content, str):
        text, confidence = answers.split_confidence(message.content)
        return message.model_copy(update={"content": text}), confidence
    blocks: list[Any] = [{"type": "text", "text": b} if isinstance(b, str) else b for b in message.content]
    last = next((i for i in reversed(range(len(blocks))) if blocks[i].get("type") == "text"), None)
    if last is None:
        return message, None
    text, confidence = answers.split_confidence(blocks[last]["text"])
    blocks[last] = {**blocks[last], "text": text}
    return message.model_copy(update={"content": blocks}), confidence


def _guidance(task: Task, turn: Turn, caller: Caller) -> tuple[Turn, str | None]:
    """The turn with the style that is really sent, and its instructions. None in the style `none`."""
    style = task.style
    if style == NONE:
        return turn, None
    # The built-in styles shape a visible chain of thought toward one definite answer.
    is_unneeded = style.name in BUILT_IN and (turn["may_be_open"] or thinks(caller.rung.model))
    if style == DIRECT or turn["as_written"] or not is_unneeded:
        return turn, style.notation(task.view.problem.kind).instructions
    plan = turn["plan"]
    why = f"{plan['rationale']} The agent needs no {style.name} instructions."
    return {**turn, "plan": {**plan, "style": DIRECT.name, "rationale": why}}, ""


def _noted_instructions(replies: Sequence[BaseMessage]) -> str | None:
    noted = (message.response_metadata.get(INSTRUCTIONS_KEY) for message in replies)
    return next((each for each in noted if each is not None), None)


def _guided(
    messages: Sequence[BaseMessage], marked: Sequence[BaseMessage], current: str | None
) -> Sequence[BaseMessage]:
    """The prompt with every turn's guidance where it was first sent. `marked` has the replies' notes.

    The first turn's is in the system prompt, and a later turn's with its message. Any change to what was sent
    would lose the prompt cache, and Claude refuses a change before a thinking block.
    """
    if not (current or any(message.response_metadata.get(INSTRUCTIONS_KEY) for message in marked)):
        return messages
    asked = [index for index, message in enumerate(marked) if isinstance(message, HumanMessage)]
    notes = [
        _noted_instructions(marked[i:end]) for i, end in zip(asked, [*asked[1:], len(marked)], strict=False)
    ]
    if notes and notes[-1] is None:
        notes[-1] = current
    guided, first = list(messages), None
    first_reply = next((i for i, each in enumerate(messages) if isinstance(each, AIMessage)), len(messages))
    places = [index for index, message in enumerate(messages) if isinstance(message, HumanMessage)]
    for index, instructions in zip(places, notes, strict=True):
        if instructions and index < first_reply:
            first = _GUIDANCE.format("the first request only", instructions)
        elif instructions:
            guided[index] = _appended(messages[index], _GUIDANCE.format("this request only", instructions))
    if first and isinstance(guided[0], SystemMessage):
        return [_appended(guided[0], first), *guided[1:]]
    return [SystemMessage(first), *guided] if first else guided


def _appended(message: Any, text: str) -> Any:
    """Blocks stay blocks, with any cache markers on them."""
    added = f"\n\n{text}" if message.content else text
    content = message.content + (
        added if isinstance(message.content, str) else [{"type": "text", "text": added}]
    )
    return message.model_copy(update={"content": content})
