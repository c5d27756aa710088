"""A thread that an earlier release left in the middle of a search must still resume.

A sample is never rewritten. When TURN_VERSION grows, add one:
`python -m tests.production.test_stored_checkpoint`.
"""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from langchain_core.messages import message_to_dict, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.state import TURN_VERSION
from tests.fakes import hand_in, moves_from, scripted
from tests.production.running import PUZZLE, QUESTION, asking

STORED = Path(__file__).parents[1] / "stored"
THREAD = {"configurable": {"thread_id": "stored"}}
MOVES = {
    "4 9 10 13": "13 - 9 = 4 (left: 4 4 10)\n4 + 9 = 13 (left: 10 13 13)\n5 + 5 = 10",
    "4 4 10": "10 - 4 = 6 (left: 4 6)",
}


def write_sample():
    """One finished turn, then a search that proposed its first moves and failed while scoring them."""
    saver = InMemorySaver()
    model = scripted(reason="3 + 4 = 7\nAnswer: 7", propose=moves_from(MOVES), evaluate=ConnectionError())
    graph = create_metathinker(model, checkpointer=saver)
    graph.invoke(asking(style="sot"), THREAD)
    with suppress(ConnectionError):
        graph.invoke(asking(PUZZLE, style="aot"), THREAD)
    search = graph.get_state(THREAD).tasks[0].state
    saved = [saver.get_tuple(config) for config in (THREAD, search)]
    sample = [
        {"config": each.config, "metadata": each.metadata, "checkpoint": each.checkpoint} for each in saved
    ]
    with (STORED / f"checkpoint-v{TURN_VERSION}.json").open("x") as file:
        print(json.dumps(sample, default=message_to_dict, indent=1), file=file)


def graph_from(sample, model):
    saver = InMemorySaver()
    for saved in sample:
        checkpoint, where = saved["checkpoint"], saved["config"]["configurable"]
        if "messages" in (values := checkpoint["channel_values"]):
            values["messages"] = messages_from_dict(values["messages"])
        config = {"configurable": {"thread_id": where["thread_id"], "checkpoint_ns": where["checkpoint_ns"]}}
        saver.put(config, checkpoint, saved["metadata"], checkpoint["channel_versions"])
    return create_metathinker(model, checkpointer=saver)


def read_sample(version):
    return json.loads((STORED / f"checkpoint-v{version}.json").read_text())


@pytest.mark.parametrize("version", range(1, TURN_VERSION + 1))
def test_a_stored_search_resumes_where_it_stopped_and_the_thread_goes_on(version):
    model = scripted(reason="Answer: 7", propose=moves_from(MOVES), evaluate="1: 9\n2: 3")
    graph = graph_from(read_sample(version), model)
    reasoning = graph.invoke(None, THREAD)["reasoning"]
    assert (reasoning["status"], reasoning["style"], reasoning["usage"]["calls"]) == ("verified", "aot", 3)
    assert (model.steps, hand_in(model.calls[-1])) == (["evaluate", "propose"], "4 4 10")

    result = graph.invoke(asking(style="cot"), THREAD)
    assert [message.text for message in result["messages"][::2]] == [QUESTION, PUZZLE, QUESTION]
    assert (result["reasoning"]["answer"], result["reasoning"]["usage"]["calls"]) == ("7", 1)


def test_a_checkpoint_from_a_newer_release_gets_a_clear_error():
    sample, model = read_sample(1), scripted()
    for saved in sample:
        saved["checkpoint"]["channel_values"]["turn"] = {"version": TURN_VERSION + 1}
    with pytest.raises(ValueError, match=f"format version {TURN_VERSION + 1}.*Upgrade"):
        graph_from(sample, model).invoke(None, THREAD)
    assert not model.calls


if __name__ == "__main__":
    write_sample()
