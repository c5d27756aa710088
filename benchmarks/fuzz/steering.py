"""Inputs for the parsers that steer a run: choices, selector replies, synthesized styles and scores."""

import json
from random import Random
from typing import get_args

from langchain_core.messages import AIMessage

from benchmarks.fuzz.noise import garble, noise
from langgraph_metathinker.graph.spaces import read_scores
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.problem import lettered, split_choices
from langgraph_metathinker.selection.prompted import read_selection, read_style, selection_reply
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import Kind

ODD_VALUES = (
    None,
    True,
    -1,
    0,
    3,
    2.5,
    10**400,
    float("nan"),
    float("inf"),
    "7",
    "",
    "cot",
    [],
    ["a"],
    {"a": 1},
)


def fuzz_choices(rng: Random) -> bool:
    """Choices are read as written, and a garbled question yields none that it does not hold."""
    choices = tuple(f"thing {rng.random()}" for _ in range(rng.randint(2, 26)))
    text = "\n".join(["Which?", *lettered(choices)])
    assert split_choices(text) == ("Which?", choices), text
    garbled = garble(rng, text)
    _, read = split_choices(garbled)
    assert len(read) <= 26 and all(choice in garbled for choice in read), garbled
    return bool(read)


def fuzz_selection(rng: Random) -> bool:
    """A clean reply is read back, and a garbled one names only a known kind and a style on offer."""
    offer = rng.sample(list(BUILT_IN), rng.randint(1, len(BUILT_IN)))
    kind, style = rng.choice(get_args(Kind)), rng.choice(offer)
    as_json = json.dumps({"kind": kind, "style": style, "why": "It fits."})
    reply = rng.choice((selection_reply(kind, style, "It fits."), as_json))
    assert read_selection(reply, offer) == (kind, style, "It fits."), reply
    garbled = rng.choice((garble(rng, reply), noise(rng, 25)))
    read_kind, read_name, _ = read_selection(garbled, offer)
    assert read_kind in (None, *get_args(Kind)) and read_name in (None, *offer), garbled
    return read_name is not None


def fuzz_style(rng: Random) -> bool:
    """What is accepted has a name of its own, fits the budget, and survives being stored."""
    search = {"frontier": rng.choice(("breadth", "depth", "hybrid")), "width": 4, "depth": 99}
    written = {
        "name": noise(rng, 3),
        "description": noise(rng, 5),
        "instructions": noise(rng, 9),
        "search": search,
    }
    for _ in range(rng.randint(0, 2)):
        part = rng.choice((written, search))
        part[rng.choice(list(part))] = rng.choice(ODD_VALUES)
    reply, calls = json.dumps(written), rng.randint(1, 40)
    reply = garble(rng, reply) if rng.random() < 0.5 else reply
    if style := read_style(reply, (), calls):
        assert style.name not in (*BUILT_IN, "solver"), reply
        assert not style.search or max(style.search.width, style.search.depth or 1) <= calls, reply
        assert Style(**json.loads(json.dumps(style.definition(), ensure_ascii=False).encode())) == style, (
            reply
        )
    return style is not None


def scores_in(text: str, count: int) -> list[float | None]:
    return read_scores(Reply.of(AIMessage(text)), count)


def fuzz_scores(rng: Random) -> bool:
    """Clean scores are read back, and garbled ones stay on the scale."""
    scores = rng.choices(range(11), k=rng.randint(2, 8))
    reply = "\n".join(f"{number}: {score}" for number, score in enumerate(scores, 1))
    assert scores_in(reply, len(scores)) == scores, reply
    read = scores_in(garble(rng, reply), len(scores))
    assert len(read) == len(scores) and all(score is None or 0 <= score <= 10 for score in read), reply
    return None not in read
