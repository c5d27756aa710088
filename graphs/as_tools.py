"""An agent that hands hard questions to a tool. The model must call tools. Run: python -m graphs.as_tools"""

from functools import cache
from typing import Any

from langchain.agents import create_agent
from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker import create_metathinker, create_reasoning_tool, verify_game24
from langgraph_metathinker.models import default_model_name, load_model


@cache
def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    model: Any = load_model(default_model_name())
    return create_agent(model, tools=[create_reasoning_tool(create_metathinker(model)), verify_game24])


if __name__ == "__main__":
    for message in create_graph().invoke({"messages": [("user", "Make 24 from 3 3 8 8")]})["messages"]:
        message.pretty_print()
