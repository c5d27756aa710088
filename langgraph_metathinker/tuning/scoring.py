"""Score a reply by what only a question file has: a gold answer, choices, or the user's checker.

What this cannot decide goes to `grading`, which compares a reply with a reference as audits do.
"""

import json
from contextlib import suppress
from dataclasses import replace

from langchain_core.messages import AIMessage, ToolCall

from langgraph_metathinker.answers import Answer, find_marked, read_answer, strip_thinking
from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.chat_format import message_from_json, tool_names
from langgraph_metathinker.domains.checkers import Checker, run_checkers
from langgraph_metathinker.grading import Grade, is_free_text
from langgraph_metathinker.jobs import adrive
from langgraph_metathinker.problem import read_problem
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.tuning.collected import Response
from langgraph_metathinker.tuning.questions import GAME24, Question

CHECKER_SECONDS = 300


def expects_free_text(question: Question) -> bool:
    """Whether the question reads as an open request, and has no short answer that says otherwise."""
    if question.choices or GAME24.recognize(question.text):
        return False
    return (question.gold is None or is_free_text(question.gold)) and guess_kind(question.text).kind == "open"


def compare(question: Question, reply: Response, reference: Response | None) -> bool | None:
    """Whether the reply is right. None leaves it to `grade_reply`."""
    is_plain = reply.style == "none"
    if reference and is_plain and reference.style == "none" and (question.logged or not question.choices):
        return None
    if not reference and question.gold in tool_names(question.request) and reply.tool_calls:
        return [call["function"]["name"] for call in reply.tool_calls] == [question.gold]
    if not reference and _gold_call(question):
        return None
    if reply.answer is None:
        return False
    if reference:
        if (gold := _short_answer(question, reference)) is None:
            return None
        question = replace(question, gold=gold)
    elif question.gold is None:
        question = replace(question, gold="24")
    text, gold = strip_thinking(reply.text).strip(), question.gold or ""
    if question.is_right(Answer(reply.answer, reply.stated_answer or reply.answer)):
        return True
    if not question.choices and (is_free_text(gold) or gold.startswith(("{", "["))):
        return None
    if not (is_plain or reply.kind == "open"):
        return False
    # No short answer was asked for, but the question has one, which may be somewhere in the prose.
    if puzzle := not question.choices and GAME24.recognize(question.text):
        return question.is_right(GAME24.find_answer(puzzle, text, reply.finished))
    within = _answer_within(question, text)
    if question.is_right(within):
        return True
    is_read = find_marked(text) is not None or (question.choices and within)
    return None if is_free_text(text) and not is_read else False


def as_message(reply: Response) -> AIMessage:
    text = reply.text or ("" if reply.tool_calls else reply.answer or "")
    message = message_from_json({"role": "assistant", "content": text, "tool_calls": list(reply.tool_calls)})
    assert isinstance(message, AIMessage)
    message.response_metadata["finish_reason"] = "stop" if reply.finished else "length"
    return message


def gold_message(question: Question) -> AIMessage:
    if call := _gold_call(question):
        return AIMessage("", tool_calls=[call])
    return AIMessage(question.gold_text)


async def check(checker: Checker, question: Question, reply: Response) -> Grade | None:
    """The checker's grade. If it has no objection and there is a gold answer, None leaves it to that."""
    if reply.answer is None:
        return _checked(False, "There was no answer to check.")
    problem = replace(read_problem(question.request.messages), kind=reply.kind or "open")
    ruling = await adrive(run_checkers([checker], problem, reply.answer, {}, CHECKER_SECONDS, reply.text))
    if ruling.fault:
        cause = f"{type(ruling.fault).__name__}: {ruling.fault}"
        raise ValueError(f"The checker failed on question {question.id}: {cause}") from ruling.fault
    if ruling.verdict:
        return _checked(ruling.verdict.ok, str(ruling.verdict.reason))
    return _checked(True, "The checker had no objection.") if question.gold is None else None


def _gold_call(question: Question) -> ToolCall | None:
    """A gold answer such as {"name": "refund", "arguments": {...}}, if the request has that tool."""
    with suppress(ValueError, KeyError, TypeError):
        call = json.loads(question.gold or "")
        if call["name"] in tool_names(question.request):
            given = call["arguments"] if "arguments" in call else call["args"]
            return ToolCall(
                name=call["name"], args=json.loads(given) if isinstance(given, str) else given, id=""
            )
    return None


def _checked(correct: bool, reason: str) -> Grade:
    return Grade(correct=correct, by="checker", fields=[], reason=reason, usage=NO_USAGE)


def _short_answer(question: Question, reference: Response) -> str | None:
    """The answer that sums up a reference, or None if it is free text."""
    text = strip_thinking(reference.text).strip()
    is_marked = find_marked(text) is not None
    if question.choices:
        within = _answer_within(question, text)
        return within.value if within else None
    if reference.tool_calls or (is_free_text(text) and not is_marked):
        return None
    answer = reference.stated_answer or reference.answer
    return None if answer is None or is_free_text(answer) else answer


def _answer_within(question: Question, text: str) -> Answer | None:
    kind = "commonsense" if question.choices else guess_kind(question.text).closed_kind
    return read_answer(text, kind=kind, choices=question.choices, question=question.text)
