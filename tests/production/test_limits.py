"""Input at each limit is answered. Input past it is refused by name, before any call."""

from string import ascii_uppercase

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from langgraph_metathinker import Budget, create_metathinker
from langgraph_metathinker.problem import read_problem
from tests.fakes import scripted
from tests.production.running import QUESTION, asking


def question_of(characters):
    return asking(QUESTION.rjust(characters, "x"), style="cot")


def history_of(messages):
    earlier = [(AIMessage if number % 2 else HumanMessage)("Hello") for number in range(messages - 1)]
    return {"messages": [*earlier, HumanMessage(QUESTION)], "options": {"style": "cot"}}


def choices_of(count):
    return asking(style="cot", choices=[str(number) for number in range(count)])


def long_choices_of(characters):
    return asking(style="cot", choices=["7", "x" * (characters - len(QUESTION) - 1)])


LIMITS = [
    (question_of, 400_000, "400,001 characters; the limit is 400,000"),
    (long_choices_of, 400_000, "400,001 characters; the limit is 400,000"),
    (history_of, 10_000, "10,001 messages; the limit is 10,000"),
    (choices_of, 26, r"(?s)choices.*26"),
]


@pytest.mark.parametrize(("request_of", "limit", "message"), LIMITS)
def test_a_limit(request_of, limit, message):
    model = scripted(reason="Answer: 7")
    graph = create_metathinker(model)
    with pytest.raises(ValueError, match=message):
        graph.invoke(request_of(limit + 1))
    assert not model.calls
    assert graph.invoke(request_of(limit))["reasoning"]["answer"] is not None


def test_no_choice_is_dropped_in_silence():
    with pytest.raises(ValueError, match="27 choices; the limit is 26"):
        read_problem([HumanMessage(QUESTION)], [*ascii_uppercase, "one more"])


def test_a_prompt_that_the_budget_cannot_pay_for_is_not_sent():
    model = scripted(reason="Answer: 7")
    reasoning = create_metathinker(model, budget=Budget(max_tokens=1000)).invoke(history_of(500))["reasoning"]
    assert (reasoning["status"], reasoning["stopped"], model.calls) == ("no_answer", "max_tokens", [])
