"""A search of seven batches, and a process that runs it: `python -m tests.production.long_search THREAD`."""

import os
import sys

from langgraph.checkpoint.postgres import PostgresSaver

from langgraph_metathinker import Search, Style, create_metathinker
from tests.production.running import asking

POSTGRES = os.getenv("METATHINKER_TEST_POSTGRES")
STYLE = Style(name="pairs", description="any", instructions="Go on.", search=Search(width=2, depth=3))
REQUEST = asking(style="pairs")


def script(request):
    """Two new thoughts from each, so that no two calls are alike."""
    if "Candidates:" in request.last:
        return "1: 9\n2: 8\n3: 7\n4: 6"
    if "next step" not in request.last:
        return "Answer: 7"
    so_far = [line for line in request.last.splitlines() if line.startswith("Try")]
    latest = so_far[-1] if so_far else "Try"
    return f"{latest} left\n{latest} right"


def graph_with(model, checkpointer):
    return create_metathinker(model, styles=[STYLE], checkpointer=checkpointer)


if __name__ == "__main__":
    with PostgresSaver.from_conn_string(POSTGRES) as saver:
        config = {"configurable": {"thread_id": sys.argv[1]}}
        graph_with("openai:mock", saver).invoke(REQUEST, config, durability="sync")
