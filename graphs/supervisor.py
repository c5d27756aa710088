"""A named worker under a supervisor. Needs langgraph-supervisor, and a model that calls tools.

Run: python -m graphs.supervisor
"""

from typing import Any

from langgraph.graph.state import CompiledStateGraph
from langgraph_supervisor import create_supervisor

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models import default_model_name, load_model


def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    model = load_model(default_model_name())
    worker = create_metathinker(model, name="thinker")
    return create_supervisor([worker], model=model, prompt="Give sums and puzzles to the thinker.").compile()


if __name__ == "__main__":
    for message in create_graph().invoke({"messages": [("user", "Make 24 from 3 3 8 8")]})["messages"]:
        message.pretty_print()
