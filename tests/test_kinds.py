import json
import subprocess
import sys
from pathlib import Path

import pytest

from langgraph_metathinker.selection import kinds
from langgraph_metathinker.selection.kinds import EDGE, KINDS, WEIGHTS_FILE, guess_kind
from scripts.kinds.corpus import HERE, read_model_labelled, training_examples, with_variants
from tests.shared import DATA, needs_data, read_rows

SETS = DATA / "benchmarks"


@pytest.mark.parametrize(
    ("question", "choices", "kind"),
    [
        ("hi", (), "open"),
        ("thanks!", (), "open"),
        ("write a haiku about rain", (), "open"),
        ("Write a SQL query for orders over 100 dollars in the last 7 days", (), "open"),
        ("Translate into French: Tom has 5 pears and eats 2. How many are left?", (), "open"),
        ("What is 17 * 23?", (), "arithmetic"),
        ("A crate holds 24 cans. How many cans are in 3 crates?", (), "arithmetic"),
        ("A crate holds 24 cans. How many cans are in 3 crates?", ("27", "72", "48"), "arithmetic"),
        ("Find all real x such that x^2 - 3x + 2 = 0.", (), "math"),
        ("Where would you put milk to keep it cold?", (), "commonsense"),
        ("Where would you put milk to keep it cold?", ("oven", "fridge", "shoe", "desk"), "commonsense"),
        ("All wugs are fips. No fips are red. Does it follow that no wugs are red?", (), "logic"),
        ("Make 24 from 4 4 7 7", (), "puzzle"),
    ],
)
def test_plain_cases_are_sure(question, choices, kind):
    guess = guess_kind(question, choices)
    assert (guess.kind, guess.sure) == (kind, True)


@pytest.mark.parametrize(
    "question",
    [
        "and for 5 crates?",
        "What if Tom has 8 pears and eats 3?",
        "How much does he have left?",
        "¿Cuánto es 3 por 4?",
        "Где живут белые медведи?",
        "Which enzyme phosphorylates fructose in hepatocytes?",
        "",
    ],
)
def test_follow_ups_and_unfamiliar_text_are_unsure(question):
    assert not guess_kind(question).sure


def test_a_whole_question_may_open_like_a_follow_up():
    guess = guess_kind("Now Ann has 12 pens. She buys 3 packs of 4 pens each. How many pens does she have?")
    assert (guess.kind, guess.sure) == ("arithmetic", True)


def test_choices_rule_out_open():
    guess = guess_kind("write a haiku about rain", ("yes", "no"))
    assert guess.kind == guess.closed_kind != "open"
    assert not guess.sure


@pytest.mark.parametrize("question", ["hi", " \n", "\x00\ud800", "😀", "9" * 10_000, "+-*/?" * 10_000])
def test_any_text_has_a_closed_kind(question):
    assert guess_kind(question).closed_kind in set(KINDS) - {"open"}


def test_only_the_ends_of_a_long_text_are_read():
    start, end = "Summarize this. " * EDGE, " Keep it short." * EDGE
    assert kinds.tokenize(start + "What is 2 + 2? " * 1000 + end) == kinds.tokenize(start + end)


def test_guessing_needs_no_numeric_library():
    script = (
        "import runpy, sys\n"
        "sys.modules.update(numpy=None, sklearn=None, torch=None)\n"
        f"print(runpy.run_path({kinds.__file__!r})['guess_kind']('hi').kind)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "open"


def test_weights_are_small():
    assert WEIGHTS_FILE.stat().st_size < 300_000


def test_held_out_examples_are_not_training_examples():
    def questions(name):
        return {example.question.lower() for example in read_model_labelled(HERE / name)}

    shared = read_rows(Path(__file__).with_name("cases") / "everyday-requests.jsonl")
    held_out = questions("held_out.txt") | questions("everyday_held_out.txt")
    assert held_out and shared
    assert not held_out & (questions("examples.txt") | questions("everyday.txt"))
    assert not questions("everyday.txt") & {row["request"].lower() for row in shared}


@needs_data
def test_reserved_and_reported_rows_are_not_in_training():
    examples = training_examples(DATA)
    trained = {example.question for example in examples + with_variants(examples)}
    reserved = [
        *read_rows(SETS / "gsm8k-train.jsonl")[:1000],
        *read_rows(SETS / "commonsenseqa-train.jsonl")[:1000],
        *read_rows(DATA / "recorded" / "math-qwen-samples.jsonl"),
    ]
    for name in ("gsm8k-test", "commonsenseqa-dev", "logiqa-test", "aime-2024", "aime-2025"):
        reserved += read_rows(SETS / f"{name}.jsonl")
    assert len(trained) > 15_000
    assert not trained & {row["question"] for row in reserved}


@needs_data
@pytest.mark.parametrize(
    ("name", "kind"),
    [("gsm8k-train", "arithmetic"), ("commonsenseqa-train", "commonsense"), ("logiqa-test", "logic")],
)
def test_unseen_rows_are_sure_and_right(name, kind):
    guesses = [
        guess_kind(row["question"], row.get("choices", ()))
        for row in read_rows(SETS / f"{name}.jsonl")[:1000]
    ]
    assert sum(guess.sure and guess.kind == kind for guess in guesses) >= 0.95 * len(guesses)


@needs_data
def test_an_unseen_source_is_not_taken_for_commonsense_or_chat():
    guesses = [
        guess_kind(row["question"]) for row in read_rows(DATA / "recorded" / "math-qwen-samples.jsonl")
    ]
    assert sum(guess.sure and guess.kind in ("commonsense", "open") for guess in guesses) <= 0.02 * len(
        guesses
    )


def test_training_is_repeatable_and_its_weights_load():
    pytest.importorskip("sklearn")
    from scripts.kinds.train import serialize, train

    examples = read_model_labelled(HERE / "examples.txt")
    stored = serialize(train(examples))
    assert stored == serialize(train(examples))
    assert kinds.Classifier(json.loads(stored)["weights"]).guess("Write a poem about tea").kind == "open"
