"""End the turn with one message and its record."""

from asyncio import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.budget import usage_metadata
from langgraph_metathinker.domains.checkers import supports_answer
from langgraph_metathinker.graph.context import Context
from langgraph_metathinker.graph.wording import Wording, wording_for
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, STEPPED_DOWN, Attempt, NoReplyError, Reasoning, Turn, stated
from langgraph_metathinker.selection.policy import Decision
from langgraph_metathinker.vocabulary import Status, describe


def respond(
    context: Context, turn: Turn, *, must_reply: bool = True
) -> Routine[tuple[AIMessage, Reasoning, Any]]:
    """The reply, the record, and the structured response if the settings ask for one.

    Raises:
        NoReplyError: No model wrote anything, and `must_reply` rules out a sentence of ours that says so.
    """
    view, settings, structured = context.view(turn), context.settings, None
    decision = context.policy(turn).decide(view)
    source = decision.winner or _best_without_answer(turn, decision.status)
    is_silent = not source and decision.status == "no_answer" and turn["stopped"]
    if must_reply and is_silent and not any(each["text"] or "refusal" in each for each in turn["attempts"]):
        raise failure(context, turn, NoReplyError(summarize(turn, decision)))
    message = _reply(context, view.problem, turn, decision, source)

    if settings.formatter and (winner := decision.winner):
        is_denied = not turn["is_plain"] and message.text != strip_thinking(winner["text"])
        if winner["outcome"] == "confirmed" and is_denied:
            winner = winner.copy()
            winner.pop("structured", None)  # it came with a reply that denied the verified answer
        caller = context.caller(turn, to_format=True)
        structured = yield from settings.formatter.result(caller, view.problem, message.text, winner)
        turn = charged(turn, caller)
    # A lone call's own counts have details that ours lack.
    if turn["usage"]["calls"] != 1 or not message.usage_metadata:
        message.usage_metadata = usage_metadata(turn["usage"])
    reasoning = summarize(turn, decision, source)
    reasoning["error"] = reasoning["error"] or _step_down(context, turn, reasoning["candidate"])
    context.remember(turn, reasoning["candidate"])
    _log(context, turn, None if is_silent else message, reasoning, None)
    return message, reasoning, structured


def failure(context: Context, turn: Turn, error: Exception) -> Exception:
    """Log a turn that ends in an error, and give the error its record."""
    reasoning = summarize(turn, Decision("no_answer"))
    with suppress(AttributeError):
        error.reasoning = reasoning  # type: ignore[attr-defined]
    _log(context, turn, None, reasoning, error)
    return error


def log_cancelled(context: Context, turn: Turn, error: CancelledError) -> None:
    """Log what a turn spent before the app left. A graph may resume it, so the row has an id of its own."""
    _log(context, turn, None, summarize({**turn, "id": str(uuid4())}, Decision("no_answer")), error)


def _log(
    context: Context, turn: Turn, reply: AIMessage | None, reasoning: Reasoning, error: BaseException | None
) -> None:
    if (monitor := context.settings.monitor) and not context.audited:
        request = replace(context.request, options=turn["options"])
        monitor.record(request, reply, reasoning, context.conversation, error, context.style_bare)


def charged(turn: Turn, caller: Caller) -> Turn:
    """The turn after a caller's spending, with the limit or the fault that it met."""
    return {
        **turn,
        "usage": caller.total,
        "stopped": caller.stopped or turn["stopped"],
        "error": describe(caller.fault) if caller.fault else turn["error"],
    }


def summarize(turn: Turn, decision: Decision, source: Attempt | None = None) -> Reasoning:
    """The record of a turn that has ended. `source` is the attempt whose text is the reply."""
    winner, attempts = decision.winner, turn["attempts"]
    refusal = attempts[-1].get("refusal") if attempts and not winner else None
    source = source or (attempts[-1] if attempts else turn["plan"])
    return Reasoning(
        id=turn["id"],
        feature=turn["feature"],
        group=turn["group"],
        answer=winner["answer"] if winner else None,
        status=decision.status,
        stopped=turn["stopped"],
        error=turn["error"] or refusal,
        kind=turn["kind"] or "open",
        candidate=source["candidate"],
        style=source["style"],
        rationale=f"{source['rationale']} {decision.why_stopped}".strip(),
        confidence=decision.confidence,
        usage=turn["usage"],
        attempts=attempts,
    )


def labels(reasoning: Reasoning) -> dict[str, Any]:
    """A run's metadata, for LangSmith's filters."""
    record: Any = {**reasoning, "cost": reasoning["usage"]["cost"]}
    keys = ("kind", "style", "status", "candidate", "cost", "feature", "group", "id")
    return {f"metathinker_{key}": record[key] for key in keys}


def _step_down(context: Context, turn: Turn, answered_by: str | None) -> str | None:
    """Says so if the reply is a lower candidate's because a higher one failed."""
    names = list(context.route(turn).rungs)
    higher = names[names.index(answered_by) + 1 :] if answered_by in names else []
    failed = next(
        (each for each in turn["attempts"] if "error" in each and each["candidate"] in higher), None
    )
    return failed and f"{STEPPED_DOWN} to {answered_by}, because {failed['candidate']} failed."


def _best_without_answer(turn: Turn, status: Status) -> Attempt | None:
    """A model's reply is shown even if no answer could be read from it, unless code ruled against it."""
    attempts = turn["attempts"]
    if status == "unsolvable" or not attempts:
        return None
    whole = [attempts[int(index)] for index in turn["replies"]]
    if status == "refuted":  # a question back or a tool call does not repeat what was refuted
        last = attempts[-1]
        return last if last["outcome"] == "no_answer" and (last.get("declined") or last in whole) else None
    written = whole or [each for each in attempts if "tree" not in each and strip_thinking(each["text"])]
    if written and "refusal" in attempts[-1] and not whole:
        return None
    return max(reversed(written), key=lambda each: each["outcome"] != "cut_off", default=None)


def _reply(
    context: Context, problem: Problem, turn: Turn, decision: Decision, source: Attempt | None
) -> AIMessage:
    if source is None:
        why = _why_no_answer(wording_for(problem.question), turn, decision.status)
        return AIMessage(why, response_metadata={"written_by": "code"})
    index = next(index for index, attempt in enumerate(turn["attempts"]) if attempt is source)
    streamed_id = turn["streamed_id"] if index == len(turn["attempts"]) - 1 else None
    if fields := turn["replies"].get(str(index)):
        copies = {key: fields[key].copy() for key in ("response_metadata", "additional_kwargs")}
        return AIMessage(**{**fields, **copies, "id": streamed_id or fields["id"]})
    reason = source.get("finish_reason", "stop")
    metadata = {"finish_reason": reason, "normalized_finish_reason": reason}
    text = strip_thinking(source["text"])
    if decision.winner and not streamed_id:
        text = _with_answer(context, problem, turn, source, text)
    # Under its own id, the message is not streamed a second time.
    return AIMessage(text, id=streamed_id, response_metadata=metadata)


def _with_answer(context: Context, problem: Problem, turn: Turn, winner: Attempt, text: str) -> str:
    """The winner's text, unless that leaves out or denies what code found."""
    answer, domain = str(winner["answer"]), context.domain(turn)
    is_search = "tree" in winner or winner["style"] == SOLVER
    if is_search and (domain is None or text.endswith(answer)):
        return text
    if not is_search and (
        winner["outcome"] != "confirmed" or supports_answer(text, answer, problem, domain, turn["start"])
    ):
        return text or answer
    words = wording_for(problem.question)
    lead = words.solved if winner["style"] == SOLVER else text if is_search else words.verified
    return f"{lead}\n{words.answer} {stated(winner)}"


def _why_no_answer(words: Wording, turn: Turn, status: Status) -> str:
    last = turn["attempts"][-1] if turn["attempts"] else None
    if status == "unsolvable":
        return words.unsolvable
    if turn["stopped"] and turn["stopped"] != "error":
        return words.limit.format(turn["stopped"])
    if last and "refusal" in last:
        return f"{words.refused} {last['refusal']}"
    if status == "refuted":
        return words.refuted
    return words.cut_off if last and last["outcome"] == "cut_off" else words.no_answer
