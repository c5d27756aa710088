"""A named worker under a supervisor. Needs langgraph-supervisor, and a model that calls tools.

Run: python -m graphs.supervisor
"""

from typing import Any

from langgraph.graph.state import CompiledStateGraph
from langgraph_supervisor import create_supervisor

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models import default_model_name, load_model

PROMPT = (
    "You route requests and cannot solve them. For every new question, call the tool transfer_to_thinker. "
    "Once the thinker has replied, repeat its answer."
)


def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    model = load_model(default_model_name())
    # A handoff is a tool message, so the worker has to ask for a style.
    worker = create_metathinker(model, name="thinker", selector="auto")
    return create_supervisor([worker], model=model, prompt=PROMPT).compile()


if __name__ == "__main__":
    question = "Six eggs cost $3. What do ten cost?"
    for message in create_graph().invoke({"messages": [("user", question)]})["messages"]:
        message.pretty_print()
