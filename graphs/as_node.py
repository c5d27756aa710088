"""A node in a larger graph, which keeps a bill. Run: python -m graphs.as_node"""

from functools import cache
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models import default_model_name


class State(MessagesState):
    reasoning: dict[str, Any]
    tokens_billed: int


def bill(state: State) -> dict[str, int]:
    usage = state["reasoning"]["usage"]
    return {"tokens_billed": state.get("tokens_billed", 0) + usage["input_tokens"] + usage["output_tokens"]}


@cache
def create_graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State)
    graph.add_node("think", create_metathinker(default_model_name()))
    graph.add_node("bill", bill)
    graph.add_edge(START, "think")
    graph.add_edge("think", "bill")
    return graph.compile()


if __name__ == "__main__":
    result = create_graph().invoke({"messages": [("user", "Six eggs cost $3. What do ten cost?")]})
    print(result["messages"][-1].text, f"{result['tokens_billed']} tokens billed", sep="\n")
