"""Searches resume from PostgreSQL, whose saver has its own code for reading a tree back from its steps."""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from langgraph_metathinker import create_metathinker
from tests.fakes import scripted
from tests.mock_provider import Hang, MockProvider
from tests.production.long_search import POSTGRES, REQUEST, graph_with, script
from tests.production.running import counts
from tests.production.stored_threads import DOWN, SCRIPT, THREAD, read_search, restore
from tests.production.test_stored_checkpoint import VERSIONS

pytestmark = pytest.mark.skipif(
    not POSTGRES, reason="METATHINKER_TEST_POSTGRES is not set; .ci/postgres starts a server and prints it"
)


def test_a_second_process_finishes_a_killed_search_and_repeats_one_batch():
    def kill_in_the_third_round(request):
        if len(first.requests) <= 5:
            return script(request)
        worker.kill()
        return Hang()

    thread = {"configurable": {"thread_id": str(uuid4())}}
    with PostgresSaver.from_conn_string(POSTGRES) as saver:
        saver.setup()
        with MockProvider(kill_in_the_third_round) as first:
            command = [
                sys.executable,
                "-m",
                "tests.production.long_search",
                thread["configurable"]["thread_id"],
            ]
            with subprocess.Popen(
                command, cwd=Path(__file__).parents[2], env=os.environ | first.env
            ) as worker:
                assert worker.wait() == -signal.SIGKILL
        with MockProvider(script) as second:
            resumed = graph_with(second.model(), saver).invoke(None, thread)
    with MockProvider(script) as undisturbed:
        expected = graph_with(undisturbed.model(), None).invoke(REQUEST)

    assert [message.text for message in resumed["messages"]] == [each.text for each in expected["messages"]]
    assert resumed["reasoning"]["answer"] == "7"
    assert resumed["reasoning"]["attempts"][0]["tree"] == expected["reasoning"]["attempts"][0]["tree"]
    assert counts(resumed["reasoning"]["usage"]) == counts(expected["reasoning"]["usage"])
    # The two rounds before the kill made five calls. The batch that it hit is the first to be made again.
    assert Counter(each.text for each in second.requests) == Counter(
        each.text for each in undisturbed.requests[5:]
    )
    assert len(first.requests) in (6, 7)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_search_resumes_and_can_be_stopped_again(version):
    with PostgresSaver.from_conn_string(POSTGRES) as saver:
        saver.setup()
        saver.delete_thread(THREAD["configurable"]["thread_id"])
        restore(read_search(version), saver)
        with pytest.raises(ConnectionError):
            create_metathinker(scripted(**SCRIPT | {"propose": DOWN}), checkpointer=saver).invoke(
                None, THREAD
            )
        model = scripted(**SCRIPT)
        reasoning = create_metathinker(model, checkpointer=saver).invoke(None, THREAD)["reasoning"]
    assert (reasoning["status"], reasoning["usage"]["calls"], model.steps) == ("verified", 3, ["propose"])
