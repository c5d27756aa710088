"""Estimate what collecting will cost, before anything is spent."""

from collections.abc import Sequence
from functools import reduce

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.thinking import thinks
from langgraph_metathinker.models.tokens import count_tokens
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.tuning.collect import Collection
from langgraph_metathinker.tuning.questions import Question

# Only a question's own length is known beforehand. These are guesses at the rest.
REPLY_TOKENS = 300
THINKING_TOKENS = 1_500
_PROMPT_TOKENS = 150
_VERDICT_TOKENS = 50


def estimate(collection: Collection, pending: Sequence[tuple[str, Question]]) -> tuple[Usage, Usage]:
    """What the candidates and the judge are likely to spend on the pending questions."""
    conditions, replies, verdicts = collection.conditions, [], []
    rungs = [conditions.ladder.by_name[str(policy.candidate)] for policy in collection.policies]
    reply_tokens = min(REPLY_TOKENS, conditions.max_output_tokens or REPLY_TOKENS)
    for dataset, question in pending:
        read = _PROMPT_TOKENS + count_tokens(question.transcript())
        asked = [*rungs, *([rungs[-1]] if (dataset, question.id) in collection.repeated else [])]
        replies += [_call(rung, read, reply_tokens) for rung in asked]
        if conditions.may_need_judge(question) and (question.gold or _may_get_prose(question)):
            graded = len(asked) - conditions.needs_reference(question)
            verdicts += [_call(conditions.judge_rung, read + 2 * reply_tokens, _VERDICT_TOKENS)] * 2 * graded
    return reduce(add_usage, replies, NO_USAGE), reduce(add_usage, verdicts, NO_USAGE)


def _may_get_prose(question: Question) -> bool:
    guess = guess_kind(question.text)
    return guess.kind == "open" or not guess.sure


def _call(rung: Candidate, read: int, visible: int) -> Usage:
    written = visible + (THINKING_TOKENS if thinks(rung.model) else 0)
    cost = dollars(rung, input_tokens=read, output_tokens=written)
    return {**NO_USAGE, "calls": 1, "input_tokens": read, "output_tokens": written, "cost": cost}
