"""What replies cost: stored ones at today's prices, measured ones in the app, and those still to come."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.grading import needs_judge
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.thinking import thinks
from langgraph_metathinker.models.tokens import count_tokens
from langgraph_metathinker.models.wrappers import innermost
from langgraph_metathinker.tuning.collected import Response
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.journal import replies_of
from langgraph_metathinker.tuning.policies import NONE, Conditions
from langgraph_metathinker.tuning.questions import Question

# Where the log does not say how long a reply is, an estimate takes it to be this long.
_REPLY_TOKENS, _THINKING_TOKENS, _VERDICT_TOKENS = 300, 1_500, 50
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")


def paid_for(row: Row, conditions: Conditions) -> list[Usage]:
    """The usage of each call of a stored row. Any whose price the user has since changed is priced again."""
    replies = [each for each in replies_of(row).values() if not each.get("logged")]
    verdicts = list(row.get("verdicts", {}).values())
    for each in [*replies, *verdicts]:
        if each["candidate"] in conditions.by_name and given_prices(each, conditions) != each.get(
            "prices", {}
        ):
            _reprice(each, conditions)
    usages: list[Any] = [*replies, *(each["usage"] for each in verdicts), row.get("wasted", NO_USAGE)]
    return [add_usage(NO_USAGE, each) for each in usages]


def given_prices(stored: Row, conditions: Conditions) -> Row:
    """The user's prices for the models that a reply or a verdict called."""
    names = {stored["candidate"], *(each["candidate"] for each in _attempts(stored))}
    return {
        name: each.price.model_dump(exclude_none=True)
        for name, each in conditions.by_name.items()
        if name in names and each.price
    }


def in_the_app(reply: Response, rung: Candidate, question: Question) -> Response:
    """Our sample meets a colder or a warmer prompt cache than the app does, so the log's share counts."""
    usage = question.logged and question.logged.usage
    if not (usage and usage["input_tokens"]):
        return reply
    read = reply.input_tokens or 0
    details: Mapping[str, Any] = usage.get("input_token_details") or {}
    long = details.get("ephemeral_1h_input_tokens") or 0
    logged = {
        "cache_read_tokens": details.get("cache_read") or 0,
        "cache_write_tokens": details.get("cache_creation")
        or long + (details.get("ephemeral_5m_input_tokens") or 0),
        "cache_write_1h_tokens": long,
    }
    share = read / usage["input_tokens"] if reply.style == NONE and _may_cache(rung, question) else 0
    cache = {name: int(share * count) for name, count in logged.items()}
    cost = dollars(rung, input_tokens=read, output_tokens=reply.output_tokens, **cache)
    return replace(reply, cached_tokens=cache["cache_read_tokens"], cost=cost)


def calibrated(reply: Response, rung: Candidate, pairs: Sequence[tuple[Response, Response]]) -> Response:
    """Correct a reply's estimated counts, given some pairs of a real reply and an estimated one."""
    if not pairs:
        return reply
    real = {count: sum(getattr(each, count) or 0 for each, _ in pairs) for count in _COUNTS}
    read = round(
        (reply.input_tokens or 0) * real["input_tokens"] / sum(each.input_tokens or 1 for _, each in pairs)
    )
    written = round(
        reply.output_tokens * real["output_tokens"] / sum(each.output_tokens or 1 for _, each in pairs)
    )
    cached = read * real["cached_tokens"] // (real["input_tokens"] or 1)
    cost = dollars(rung, input_tokens=read, output_tokens=written, cache_read_tokens=cached)
    return replace(reply, input_tokens=read, output_tokens=written, cached_tokens=cached, cost=cost)


def estimate(
    questions: Sequence[Question], calls: Mapping[str, int], conditions: Conditions
) -> tuple[Usage, Usage]:
    """What this many calls to each candidate would cost on such questions, and what judging them would."""
    some = questions[:50]
    read, written = (fmean(each) for each in zip(*map(_likely_tokens, some), strict=True))
    replies = NO_USAGE
    for name, count in calls.items():
        replies = add_usage(replies, _calls(count, conditions.rung(name), read, written))
    judged = 0 if conditions.checker else round(fmean(map(_may_be_prose, some)) * replies["calls"])
    return replies, _calls(2 * judged, conditions.judge_rung, read + 2 * written, _VERDICT_TOKENS)


def _reprice(stored: Row, conditions: Conditions) -> None:
    def priced(name: str, usage: Mapping[str, Any]) -> float | None:
        read, written, cached = (usage.get(count) or 0 for count in _COUNTS)
        return dollars(
            conditions.rung(name), input_tokens=read, output_tokens=written, cache_read_tokens=cached
        )

    total = stored.get("usage", stored)
    attempts = [each for each in _attempts(stored) if each["candidate"] in conditions.by_name]
    for each in attempts:
        each["usage"]["cost"] = priced(each["candidate"], each["usage"])
    rest = {count: total.get(count, 0) - sum(each["usage"][count] for each in attempts) for count in _COUNTS}
    costs = [priced(stored["candidate"], rest), *(each["usage"]["cost"] for each in attempts)]
    total["cost"] = None if None in costs else sum(filter(None, costs))
    if reasoning := stored.get("reasoning"):
        reasoning["usage"]["cost"] = total["cost"]
    stored["prices"] = given_prices(stored, conditions)


def _attempts(stored: Row) -> list[Row]:
    attempts: list[Row] = (stored.get("reasoning") or {}).get("attempts", [])
    return attempts


def _may_cache(rung: Candidate, question: Question) -> bool:
    """Claude caches only what a request marks."""
    is_claude = any(type(each).__module__.startswith("langchain_anthropic") for each in innermost(rung.model))
    return not is_claude or "cache_control" in str([question.messages, question.tools, question.settings])


def _likely_tokens(question: Question) -> tuple[float, float]:
    logged = question.logged
    if logged and logged.usage:
        thought = (logged.usage.get("output_token_details") or {}).get("reasoning", 0)
        return logged.usage["input_tokens"], logged.usage["output_tokens"] - thought
    read = count_tokens(f"{question.transcript()}{question.tools or ''}")
    return read, count_tokens(logged.reply.text) if logged and logged.reply else _REPLY_TOKENS


def _may_be_prose(question: Question) -> bool:
    if question.logged and question.logged.reply and question.gold is None:
        return needs_judge(question.request, question.logged.reply)
    return not (question.choices or question.request.has_schema)


def _calls(count: int, rung: Candidate, read: float, visible: float) -> Usage:
    tokens = {
        "input_tokens": round(read),
        "output_tokens": round(visible + _THINKING_TOKENS * thinks(rung.model)),
    }
    cost = dollars(rung, **tokens) if count else 0
    return {
        **NO_USAGE,
        "calls": count,
        "input_tokens": count * tokens["input_tokens"],
        "output_tokens": count * tokens["output_tokens"],
        "cost": cost and count * cost,
    }
