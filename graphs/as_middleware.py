"""An agent that is told how to think about each request. Run: python -m graphs.as_middleware"""

from functools import cache
from typing import Any

from langchain.agents import create_agent
from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker import MetaThinkerMiddleware
from langgraph_metathinker.models import default_model_name, load_model


@cache
def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    model: Any = load_model(default_model_name())
    return create_agent(model, system_prompt="You work in a shop.", middleware=[MetaThinkerMiddleware()])


if __name__ == "__main__":
    result = create_graph().invoke({"messages": [("user", "Six eggs cost $3. What do ten cost?")]})
    print(result["reasoning_style"]["rationale"], result["messages"][-1].text, sep="\n")
