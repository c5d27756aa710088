import json
import random
import re
from dataclasses import replace
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis.strategies import lists, sampled_from
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from langgraph_metathinker.features import (
    Recogniser,
    conversation_key,
    group_requests,
    grouping,
    label,
    signature_of,
    varying_text,
)
from langgraph_metathinker.features.patterns import Pattern, Text
from langgraph_metathinker.features.templates import align
from langgraph_metathinker.request import Request
from tests.features.apps import APPS, PREAMBLE, TASKS, WORDS, name, passage, question, sentence, system, user
from tests.shared import DATA, needs_data, read_rows

PIECES = [
    "Context:",
    " ",
    "\n",
    ". ",
    "Ana",
    " be kind ",
    "2026-01-02",
    "é",
    "好",
    "\ud83d",
    "7",
    ", ",
    "May",
]


def log_of(feature, count=30, seed=0):
    rng = random.Random(seed)
    return [feature(rng) for _ in range(count)]


def ask(prompt, *turns):
    kinds = [HumanMessage, AIMessage] * len(turns)
    return Request([SystemMessage(prompt), *(kind(text) for kind, text in zip(kinds, turns, strict=False))])


def recognised(log, request):
    return Recogniser(group_requests(log)[1]).recognise(request)


@pytest.mark.parametrize("app", APPS)
def test_features_are_told_apart_and_only_they_are_recognised(app):
    *known, unseen = APPS[app]
    logs = [log_of(feature, 80 if index == 0 else 25, index) for index, feature in enumerate(known)]
    names, signatures = group_requests([request for log in logs for request in log])
    in_order = list(dict.fromkeys(names))
    assert names == [found for found, log in zip(in_order, logs, strict=True) for _ in log]

    recognise = Recogniser(json.loads(json.dumps(signatures))).recognise
    for feature, found in zip(known, in_order, strict=True):
        assert {recognise(request) for request in log_of(feature, 20, seed=99)} == {found}
    assert {recognise(request) for request in log_of(unseen, 20)} == {None}
    assert not {*WORDS, "acme"}.intersection(re.findall(r"[a-z]{3,}", json.dumps(signatures).lower())) - {
        "refund"
    }
    assert all(re.fullmatch(r"[a-z0-9_-]+", found) for found in signatures)


@pytest.mark.parametrize(
    ("logged", "later"),
    [
        ("2026-12-29", "2027-01-04"),
        ("Tuesday, December 29, 2026", "Monday, May 3, 2027"),
        ("29/12/2026 09:15", "1/1/2027 17:40"),
        ("2026-12-29T09:15:00Z", "2027-02-01T10:00:00Z"),
    ],
)
def test_a_log_of_one_day_recognises_the_next(logged, later):
    log = [ask(f"Today is {logged}. {TASKS[0]}", "Hello")] * 5
    assert recognised(log, ask(f"Today is {later}. {TASKS[0]}", "Hi"))
    assert not recognised(log, ask(f"Today is {later}. {TASKS[1]}", "Hi"))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(lists(lists(sampled_from(PIECES), min_size=1, max_size=12).map("".join), min_size=1, max_size=14))
def test_any_prompts_fit_their_own_template(prompts):
    template = align(sorted({prompt.strip() for prompt in prompts}))
    assert all(Pattern(template.pattern).slots(Text(text)) is not None for text in template.texts)
    assert len(group_requests([ask(prompt, "Hi") for prompt in prompts])[0]) == len(prompts)


def test_a_name_stays_when_the_log_grows_or_is_reordered():
    first, second, third, *_ = APPS["names and dates"]
    log = log_of(first) + log_of(second)
    grown = [*log_of(third), *log_of(first, seed=1), *reversed(log)]
    assert group_requests(log)[0] == group_requests(grown)[0][: -len(log) - 1 : -1]


def test_the_turns_of_a_conversation_do_not_make_its_prompt_a_feature():
    rng = random.Random(0)
    prompts = [f"{PREAMBLE}\n\n{passage(rng)}" for _ in range(10)]
    log = [ask(prompt, *["Hello"] * turns) for prompt in prompts for turns in range(1, 12, 2)]
    assert len(group_requests(log)[1]) == 1


def test_a_named_feature_is_recognised_without_its_name():
    first, second, *_ = APPS["names and dates"]
    log = [replace(request, feature="triage") for request in log_of(first) + log_of(second)]
    assert set(group_requests([*log, *log_of(first, 3, seed=1)])[0]) == {"triage"}
    assert recognised(log, log_of(second, seed=2)[0]) == "triage"


@pytest.mark.parametrize("feature", [user(question), system(TASKS[0])])
def test_two_names_for_one_template_leave_a_request_with_none_unknown(feature):
    log = [replace(request, feature="ab"[index % 2]) for index, request in enumerate(log_of(feature))]
    assert group_requests(log) == (["a", "b"] * 15, {"a": None, "b": None})


def test_prompts_with_nothing_in_common_match_nothing():
    names, signatures = group_requests(log_of(system(passage), 60))
    assert (set(names), signatures) == ({"other"}, {"other": None})


def test_a_late_or_rare_feature_is_found_in_a_log_too_large_to_keep(monkeypatch):
    monkeypatch.setattr(grouping, "_KEPT_WHOLE", 30_000)
    monkeypatch.setattr(grouping, "_BETWEEN_DRAFTS", 30_000)
    features = APPS["documents, then the task"]
    log = [request for feature in features[:4] for request in log_of(feature, 200)] + log_of(features[4], 8)
    names, _ = group_requests(log)
    assert [names.count(each) for each in dict.fromkeys(names)] == [200, 200, 200, 200, 8]


class Line(BaseModel):
    product: str


class Ticket(BaseModel):
    topic: Literal["billing", "delivery"]
    lines: list[Line]


@as_tool
def find_order(id: str) -> str:
    """Looks up an order."""
    return id


def test_a_logged_schema_or_tool_is_the_same_as_the_object_that_the_app_passes():
    messages = ask(TASKS[0], "Hello").messages
    strict = {"name": "Ticket", "schema": Ticket.model_json_schema()}
    as_schema = Request(
        messages, settings={"response_format": {"type": "json_schema", "json_schema": strict}}
    )
    live = Request(messages, settings={"structured_output": {"schema": Ticket}})
    assert recognised([as_schema], live).startswith("ticket-")
    assert recognised([Request(messages, [convert_to_openai_tool(Ticket)])], live).startswith("ticket-")
    logged = Request(messages, [convert_to_openai_tool(find_order)])
    assert recognised([logged], Request(messages, [find_order])).startswith("find_order-")


def test_one_signature_covers_an_agent_and_its_subagents():
    first, second, third, *_ = APPS["tools"]
    recognise = Recogniser({"agent": signature_of(log_of(first) + log_of(second))}).recognise
    assert [recognise(log_of(each, seed=1)[0]) for each in (first, second, third)] == ["agent", "agent", None]


def test_only_what_varies_is_embedded():
    def framed(text):
        return f"{PREAMBLE}\nProblem:\n{text}\nShow your work."

    for make in (
        lambda text: ask(TASKS[0], framed(text)),
        lambda text: Request([HumanMessage(framed(text))]),
    ):
        signature = signature_of(log_of(lambda rng, make=make: make(sentence(rng))))
        assert varying_text(make("2+2"), signature) == "2+2"
    signature = signature_of(log_of(lambda rng: ask(framed(sentence(rng)), "Solve it.")))
    assert (
        varying_text(ask(framed("Prove the hypothesis."), "Solve it."), signature) == "Prove the hypothesis."
    )
    assert varying_text(ask(TASKS[0], "Hello", "Hi", "2+2")) == "2+2"


def test_a_conversation_keeps_its_key_and_few_shot_turns_do_not_make_one():
    shots = ["It broke.", "complaint", "Thank you.", "praise"]
    signature = signature_of(
        log_of(lambda rng: ask(f"It is 09:{rng.randint(10, 59)}.", *shots, sentence(rng)))
    )
    first, later, other = (
        conversation_key(request, signature)
        for request in (
            ask("It is 10:00.", *shots, "Where is it?"),
            ask("It is 10:02.", *shots, "Where is it?", "In Leeds.", "Why?"),
            ask("It is 10:00.", *shots, "How much?"),
        )
    )
    assert first == later != other
    assert conversation_key(replace(ask("Hi.", "Hello"), conversation="c1")) == "c1"


def test_requests_that_differ_only_in_their_system_prompts_are_different_conversations():
    log = log_of(lambda rng: ask(f"Read this text:\n{passage(rng)}", "Summarise it."))
    signature = signature_of(log)
    assert len({conversation_key(request, signature) for request in log}) == len(log)


def test_unknown_traffic_gets_one_label_for_a_template():
    log = log_of(system(lambda rng: f"You are talking to {name(rng).split()[0]}. {TASKS[0]} {passage(rng)}"))
    assert len(set(map(label, log))) == 1
    assert label(log[0]) != label(ask(TASKS[2], "Hi"))


@pytest.mark.parametrize(
    "signature", [{"forms": [{"system": "Be kind."}]}, {"forms": [{"tool": []}]}, {"a": 1}]
)
def test_a_damaged_signature_names_its_feature(signature):
    with pytest.raises(ValueError, match="signature of the feature 'triage' is not valid"):
        Recogniser({"triage": signature})


@needs_data
@pytest.mark.parametrize("file", ["benchmarks/gsm8k-test", "recorded/models-simpleqa"])
def test_real_questions_are_one_feature(file):
    rows = read_rows(DATA / f"{file}.jsonl")[:600]
    assert set(group_requests([Request([HumanMessage(row["question"])]) for row in rows])[0]) == {"questions"}


def test_an_unusual_name_does_not_make_a_feature():
    people = ["Ann", "Bo Ek", "Carla Diaz", "Dmitri", "Eve O'Neil", "Fatima al-Sayed", "Gus"] * 6
    prompts = ["You are helping {}. Label the message.", "{} is writing to us. Detect the language."]
    log = [ask(prompt.format(each), "Hello") for prompt in prompts for each in people]
    assert len(group_requests(log)[1]) == 2


def test_a_few_documents_above_an_instruction_are_one_feature():
    rng = random.Random(0)
    documents = [sentence(rng) for _ in range(10)] * 4
    log = [ask(f"{each}\n\nAnswer the question from the text above.", "Why?") for each in documents]
    assert len(group_requests(log)[1]) == 1


def test_retrieved_text_between_fixed_parts_may_grow_and_gain_lines():
    def answering(text):
        return ask(f"You are a support bot.\n<docs>\n{text}\n</docs>\nCite your sources.", "Why?")

    log = log_of(lambda rng: answering(f"{sentence(rng)} {sentence(rng)}"))
    assert recognised(log, answering("Note: bulk orders cost less.\nAsk for a quote.\n" * 100))
