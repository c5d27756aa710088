"""Threads left in the middle of a turn, and the samples of them in tests/stored.

A sample is never rewritten. When TURN_VERSION grows, add the new ones:
`python -m tests.production.stored_threads`.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Interrupt, interrupt

from langgraph_metathinker import Verdict, create_metathinker
from langgraph_metathinker.results import TURN_VERSION
from tests.fakes import moves_from, scripted
from tests.production.running import PUZZLE, QUESTION, asking

STORED = Path(__file__).parents[1] / "stored"
THREAD = {"configurable": {"thread_id": "stored"}}
MOVES = {
    "4 9 10 13": "13 - 9 = 4 (left: 4 4 10)\n4 + 9 = 13 (left: 10 13 13)\n5 + 5 = 10",
    "4 4 10": "10 - 4 = 6 (left: 4 6)",
}
SCRIPT = {
    "select": "Kind: arithmetic\nStyle: cot",
    "reason": "3 + 4 = 7\nAnswer: 7",
    "propose": moves_from(MOVES),
    "evaluate": "1: 9\n2: 3",
}
DOWN = ConnectionError()


def ask_a_person(problem, answer):
    return Verdict(interrupt(answer))


def first_move_only(call):
    return DOWN if "4 4 10" in call.last else MOVES["4 9 10 13"]


@dataclass
class Stop:
    """How a turn is stopped, and the steps of the calls that are left to make."""

    request: dict
    calls_left: list[str]
    before: str | None = None
    faults: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)


STOPS = {
    "paused before analyze": Stop(asking(), ["reason"], before="analyze"),
    "paused before linear": Stop(asking(), ["reason"], before="linear"),
    "paused before tot": Stop(
        asking(PUZZLE, style="tot"), ["propose", "evaluate", "propose", "propose"], "tot"
    ),
    "paused before aot": Stop(asking(PUZZLE), ["propose", "evaluate", "propose"], before="aot"),
    "paused before check": Stop(asking(), [], before="check"),
    "paused before check, with a vote to come": Stop(asking(effort="high"), ["reason"], before="check"),
    "paused before check, after a search": Stop(asking(PUZZLE), [], before="check"),
    "paused before respond": Stop(asking(effort="high"), [], before="respond"),
    "paused in a checker": Stop(asking(), [], settings={"checkers": [ask_a_person]}),
    "failed in analyze": Stop(
        asking(), ["select", "reason"], faults={"select": DOWN}, settings={"selector": "prompted"}
    ),
    "failed in linear": Stop(asking(), ["reason"], faults={"reason": DOWN}),
    "failed in a second attempt": Stop(asking(), ["reason"], faults={"sot": "", "cot": DOWN}),
    "failed in the first proposal": Stop(
        asking(PUZZLE), ["propose", "evaluate", "propose"], faults={"propose": DOWN}
    ),
    "failed in a later proposal": Stop(asking(PUZZLE), ["propose"], faults={"propose": first_move_only}),
}


def stopped(stop):
    """The saver of a thread that was stopped in this way."""
    saver = InMemorySaver()
    graph = create_metathinker(scripted(**SCRIPT | stop.faults), checkpointer=saver, **stop.settings)
    with suppress(ConnectionError):
        graph.invoke(stop.request, THREAD, interrupt_before=[stop.before] if stop.before else None)
    assert graph.get_state(THREAD).next
    return saver


def stopped_while_scoring():
    """One finished turn, then a search that proposed its first moves and failed while scoring them."""
    saver = InMemorySaver()
    graph = create_metathinker(scripted(**SCRIPT | {"evaluate": DOWN}), checkpointer=saver)
    graph.invoke(asking(QUESTION, style="sot"), THREAD)
    with suppress(ConnectionError):
        graph.invoke(asking(PUZZLE, style="aot"), THREAD)
    return saver


def sample_of(saver):
    """The graph's latest checkpoint and, oldest first, those of the subgraph that it is in."""
    latest = saver.get_tuple(THREAD)
    inner = [
        each for each in saver.list(THREAD) if each.metadata["parents"].get("") == latest.checkpoint["id"]
    ]
    return json.loads(json.dumps([each._asdict() for each in [latest, *reversed(inner)]], default=_as_json))


def _as_json(value):
    return message_to_dict(value) if isinstance(value, BaseMessage) else asdict(value)


def restore(sample, saver):
    for saved in sample:
        checkpoint, where = saved["checkpoint"], saved["config"]["configurable"]
        if "messages" in (values := checkpoint["channel_values"]):
            values["messages"] = messages_from_dict(values["messages"])
        parent = saved.get("parent_config") or {"configurable": {**where, "checkpoint_id": None}}
        config = saver.put(parent, checkpoint, saved["metadata"], checkpoint["channel_versions"])
        tasks = {}
        for task, channel, value in saved.get("pending_writes", ()):
            value = [Interrupt(**each) for each in value] if channel == "__interrupt__" else value
            tasks.setdefault(task, []).append((channel, value))
        for task, writes in tasks.items():
            saver.put_writes(config, writes, task)
    return saver


def read_search(version):
    return json.loads((STORED / f"checkpoint-v{version}.json").read_text())


def read_stop(version, name):
    lines = (STORED / f"stopped-threads-v{version}.jsonl").read_text().splitlines()
    return next(row["checkpoints"] for row in map(json.loads, lines) if row["stop"] == name)


if __name__ == "__main__":
    with (STORED / f"stopped-threads-v{TURN_VERSION}.jsonl").open("x") as file:
        for name, stop in STOPS.items():
            print(json.dumps({"stop": name, "checkpoints": sample_of(stopped(stop))}), file=file)
    with (STORED / f"checkpoint-v{TURN_VERSION}.json").open("x") as file:
        print(json.dumps(sample_of(stopped_while_scoring()), indent=1), file=file)
