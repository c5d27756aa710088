"""Pause after the analysis, and let a person change the style. Run: python -m graphs.person_in_the_loop"""

import sys

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models import default_model_name

if __name__ == "__main__":
    graph = create_metathinker(default_model_name(), checkpointer=InMemorySaver())
    config: RunnableConfig = {"configurable": {"thread_id": "1"}}
    request = {"question": "Six eggs cost $3. What do ten cost?"}
    for chosen in graph.stream(request, config, stream_mode="custom", interrupt_after=["analyze"]):
        print(chosen["rationale"])

    print("Name another style, or press Enter to go on: ", end="", flush=True)
    if style := sys.stdin.readline().strip():
        graph.update_state(config, {"options": {"style": style}})
    result = graph.invoke(None, config)
    print(f"[{result['reasoning']['style']}]", result["messages"][-1].text)
