"""What holds under any replies and any settings. METATHINKER_TEST_EXAMPLES asks for a longer run."""

import ast
import json
import operator
import os
import re
from fractions import Fraction
from zlib import crc32

import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import (
    Budget,
    Candidate,
    Game24,
    Price,
    Prompted,
    Search,
    Style,
    Verdict,
    create_metathinker,
)
from langgraph_metathinker.models.tokens import RESERVE_MARGIN, count_messages
from langgraph_metathinker.styles import BUILT_IN
from tests.fakes import every_move, scripted
from tests.production.running import QUESTION, ainvoke, astream, counts, invoke, stream

EXAMPLES = int(os.getenv("METATHINKER_TEST_EXAMPLES", "150"))
STEPS = ("select", "synthesize", "reason", "propose", "evaluate", "format")

HANDS = {
    "Make 24 from 4 9 10 13": [4, 9, 10, 13],
    "Make 24 from 3 3 8 8": [3, 3, 8, 8],
    "Make 24 from 1 1 1 1": [1, 1, 1, 1],
}
QUESTIONS = [
    QUESTION,
    "Which is a fruit?\nA) a pear\nB) a nail\nC) a cloud",
    "Write a short poem about rain.",
    "Add these: " + "1 " * 300,
    "汤姆有三个苹果，又买了四个。他有几个苹果？",
]
STYLES = {
    **BUILT_IN,
    "plain": Style(name="plain", description="apples", instructions="Use {braces}."),
    "wide": Style(
        name="wide", description="any", instructions="Go.", search=Search(frontier="hybrid", width=9)
    ),
}
SCHEMA = {"title": "Result", "type": "object", "properties": {"value": {"type": "integer"}}}


class ProviderFault(Exception):
    pass


def legal_moves(call):
    return every_move(call) if "Numbers: " in call.last else "13 - 9 = 4"


def new_thoughts(call):
    return "\n".join(f"Thought {crc32(call.text.encode())} {number}" for number in range(9))


def written_style(search):
    return json.dumps({"name": "cot", "description": "d", "instructions": "Think.", "search": search})


ANSWERS = [
    *("7", "7.0", "8", "A", "B", "24", "", "impossible", "1/0", "9" * 30),
    *("(13 - 9) * (10 - 4)", "8 / (3 - 8 / 3)", "(13 - 9) * (10 - 4) = 24"),
    *("8 * 3", "4 * 6", "4 + 9 + 10 + 13", "8 * 3 * (8 / 8)", "(1 + 1 + 1 + 1)!"),
]
sizes = st.integers(-1, 10**20)
fitting = {
    "select": st.builds(
        "Kind: {}\nStyle: {}\nWhy: it suits".format,
        st.sampled_from(["arithmetic", "math", "commonsense", "logic", "puzzle", "open", "other"]),
        st.sampled_from(["new", "direct", *STYLES]),
    ),
    "synthesize": st.builds(
        written_style, st.none() | st.fixed_dictionaries({"width": sizes, "depth": sizes})
    ),
    "reason": st.builds(
        lambda words, form, answer: "so " * words + form.format(answer),
        st.sampled_from([0, 30, 5000]),
        st.sampled_from(["\nAnswer: {}", "\n{}", "\\boxed{{{}}}", "<think>Answer: {}", "\n```\n{}\n```"]),
        st.sampled_from(ANSWERS),
    ),
    "propose": st.sampled_from([legal_moves, new_thoughts, "10 - 4 = 24 (left: 24)", "So.\nAdd. Answer: 7"]),
    "evaluate": st.lists(st.integers(-1, 12), max_size=20).map(
        lambda scores: "\n".join(f"{number}: {score}" for number, score in enumerate(scores, 1))
    ),
    "format": st.just('{"value": 7}'),
}
anything = st.one_of(*fitting.values(), st.text(max_size=60), st.just(ProviderFault))
# Mostly replies that fit the step, or few runs would get far.
scripts = st.fixed_dictionaries(
    {
        step: st.lists(
            st.integers(0, 3).flatmap(lambda n, s=step: anything if n == 3 else fitting[s]),
            min_size=1,
            max_size=4,
        )
        for step in STEPS
    }
)


def knows_seven(problem, answer):
    return Verdict(True) if answer == "7" else None


async def refutes_the_rest(problem, answer, config):
    return None if answer == "7" else Verdict(False, "It is not 7.")


def breaks(problem, answer):
    raise LookupError("no such table")


budgets = st.fixed_dictionaries(
    {},
    optional={
        "max_calls": st.integers(1, 30),
        "max_tokens": st.integers(1, 60).map(lambda n: 2 * n * n),
        "max_cost": st.integers(1, 60).map(lambda n: n * n / 1e5),
    },
)
ladders = st.lists(
    st.sampled_from([Price(input=0, output=0), Price(input=1, output=4), Price(input=5, output=25)]),
    min_size=1,
    max_size=3,
)
efforts = st.sampled_from(["high", "medium", "low"])


@st.composite
def cases(draw):
    offer = draw(st.none() | st.lists(st.sampled_from(sorted(STYLES)), min_size=1, unique=True))
    names = st.sampled_from(offer or sorted(BUILT_IN))
    choosers = names.map(lambda name: lambda problem: name)
    graph = {
        "styles": offer and [STYLES[name] for name in offer],
        "selector": draw(st.sampled_from(["auto", "prompted", Prompted(synthesize=False)]) | choosers),
        "effort": draw(efforts),
        "budget": Budget(**draw(budgets)),
        "checkers": draw(st.lists(st.sampled_from([knows_seven, refutes_the_rest, breaks]), max_size=2)),
        "domains": draw(st.sampled_from([None, None, [Game24(finish=False)], []])),
        "response_format": draw(st.sampled_from([None, None, SCHEMA])),
    }
    choices = {
        "style": names,
        "effort": efforts,
        "budget": budgets,
        "kind": st.sampled_from(["puzzle", "math", "open"]),
        "choices": st.just(["7", "8"]),
    }
    options = {
        name: draw(choices[name]) for name in draw(st.sets(st.sampled_from(sorted(choices)), max_size=2))
    }
    earlier = draw(st.sampled_from([[], [SystemMessage("Be kind."), HumanMessage("Hi"), AIMessage("Hello")]]))
    question = draw(st.sampled_from([*HANDS, *QUESTIONS]) | st.sampled_from(list(HANDS)))
    return graph, {"messages": [*earlier, HumanMessage(question)], "options": options}


def batch(graph, request, config):
    """Its recursion limit is 25."""
    return graph.batch([request], config)[0]


def models_for(script, prices, needs_price):
    """The first argument of `create_metathinker`, and the list that all of its calls are added to."""
    models = [model_for(script, price) for price in prices]
    for model in models:
        model.calls = models[0].calls
    ladder = [Candidate(models[n], name=f"rung {n}", price=price) for n, price in enumerate(prices)]
    return ladder if needs_price or len(ladder) > 1 else models[0], models[0].calls


def needs_price(case):
    return bool(case[0]["budget"].max_cost or case[1]["options"].get("budget", {}).get("max_cost"))


def dollars(call):
    return (call.input_tokens * call.price.input + call.output_tokens * call.price.output) / 1e6


def model_for(script, price):
    """A reply depends only on its prompt, so concurrent calls may come in any order."""

    def reply_to(call):
        replies = script[call.step]
        reply = replies[crc32(call.text.encode()) % len(replies)]
        call.failed, call.price = reply is ProviderFault, price
        return ProviderFault("down") if call.failed else reply(call) if callable(reply) else reply

    return scripted(**dict.fromkeys(STEPS, reply_to))


def makes_24(expression, hand):
    """Shares no code with the product's own check."""
    signs = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}

    def value(node):
        if isinstance(node, ast.Constant):
            return Fraction(node.value)
        return signs[type(node.op)](value(node.left), value(node.right))

    uses_the_hand = sorted(map(int, re.findall(r"\d+", expression))) == hand
    return uses_the_hand and value(ast.parse(expression, mode="eval").body) == 24


def assert_within(budget, calls):
    assert len(calls) <= budget.max_calls
    billed = [call for call in calls if not call.failed]
    missed = [max(call.input_tokens - count_messages(call.messages, RESERVE_MARGIN), 0) for call in billed]
    assert sum(call.input_tokens + call.output_tokens for call in billed) <= budget.max_tokens + sum(missed)
    if budget.max_cost:
        slack = sum(tokens * call.price.input / 1e6 for tokens, call in zip(missed, billed, strict=True))
        assert sum(map(dollars, billed)) <= budget.max_cost + slack + 1e-12


def assert_sound(reasoning, question, checkers):
    answer, status = reasoning["answer"], reasoning["status"]
    assert (answer is not None) == (status in ("verified", "agreed", "unchecked"))
    standing = [
        each["answer"] for each in reasoning["attempts"] if each["outcome"] in ("confirmed", "unchecked")
    ]
    assert answer in standing or answer is None
    if status == "verified":
        assert (knows_seven in checkers and answer == "7") or makes_24(answer, HANDS[question])
    if status == "agreed":
        assert len(standing) >= 2
    if status == "unsolvable":
        assert HANDS[question] == [1, 1, 1, 1]
    if refutes_the_rest in checkers:
        assert answer in (None, "7")


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@quick(EXAMPLES)
@given(cases(), scripts, ladders, st.sampled_from([invoke, ainvoke, stream, astream, batch]), st.booleans())
def test_a_run_ends_with_one_message_true_usage_and_a_sound_status(case, script, prices, run, keeps_threads):
    (graph_settings, request), (model, calls) = case, models_for(script, prices, needs_price(case))
    graph = create_metathinker(
        model, **graph_settings, checkpointer=InMemorySaver() if keeps_threads else None
    )
    budget = graph_settings["budget"].model_copy(update=request["options"].get("budget"))
    try:
        result = run(graph, request, {"configurable": {"thread_id": "1"}})
    except ProviderFault:
        result = None
    assert_within(budget, calls)
    if result is None:
        return event("raised the provider's fault")

    *sent, reply = result["messages"]
    assert [message.text for message in sent] == [message.text for message in request["messages"]]
    assert isinstance(reply, AIMessage)
    assert reply.text.strip()
    reasoning = result["reasoning"]
    assert json.loads(json.dumps(reasoning, allow_nan=False)) == reasoning
    read = sum(call.input_tokens for call in calls if not call.failed)
    assert counts(reasoning["usage"]) == (
        len(calls),
        read,
        sum(call.output_tokens for call in calls),
    )
    assert sum(attempt["usage"]["calls"] for attempt in reasoning["attempts"]) <= len(calls)
    billed = [call for call in calls if not call.failed]
    is_priced = isinstance(model, list) or not billed
    assert reasoning["usage"]["cost"] == (pytest.approx(sum(map(dollars, billed))) if is_priced else None)
    if billed != calls and not isinstance(model, list):  # a ladder goes on to its next rung
        assert reasoning["stopped"] == "error"
        assert reasoning["error"]
    assert_sound(reasoning, sent[-1].text, graph_settings["checkers"])
    event(reasoning["status"])
    event(f"stopped: {reasoning['stopped']}")
    event("five calls or more" if len(calls) >= 5 else "under five calls")


@quick(EXAMPLES // 3)
@given(cases(), scripts, ladders)
def test_invoke_and_ainvoke_agree(case, script, prices):
    def outcome(run):
        try:
            model, _ = models_for(script, prices, needs_price(case))
            result = run(create_metathinker(model, **case[0]), case[1])
        except ProviderFault:
            return "fault"
        timeless = re.sub(r'"seconds": [\d.e-]+|^{"id": "[^"]+"', "", json.dumps(result["reasoning"]))
        return result["messages"][-1].text, timeless, result.get("structured_response")

    assert outcome(invoke) == outcome(ainvoke)
