"""The graph by itself. Run: python -m graphs.metathinker"""

from functools import cache
from typing import Any

from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models import default_model_name


@cache  # LangGraph's server calls an entry point for every run
def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    return create_metathinker(default_model_name())


if __name__ == "__main__":
    result = create_graph().invoke({"question": "Make 24 from 3 3 8 8"})
    print(result["messages"][-1].text, result["reasoning"]["status"], sep="\n")
