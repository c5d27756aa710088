"""One process dies in a search, and another finishes its thread."""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from tests.mock_provider import Hang, MockProvider
from tests.production.long_search import POSTGRES, REQUEST, graph_with, script
from tests.production.running import counts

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
    assert counts(resumed["reasoning"]["usage"]) == counts(expected["reasoning"]["usage"])
    # The two rounds before the kill made five calls. The batch that it hit is the first to be made again.
    assert Counter(each.text for each in second.requests) == Counter(
        each.text for each in undisturbed.requests[5:]
    )
    assert len(first.requests) in (6, 7)
