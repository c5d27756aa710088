"""The graph node that runs a generator of jobs."""

from collections.abc import Callable, Generator
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from langgraph_metathinker.jobs import adrive, drive


class Node(RunnableLambda[Any, Any]):
    """Calls `logic(state, config)`, and drives the result if it is a generator of jobs.

    It is a RunnableLambda because `get_graph(xray=True)` finds a subgraph in one's `deps`. It skips that
    class's own run, which would double every node in a trace.
    """

    stream = Runnable.stream
    astream = Runnable.astream

    def __init__(
        self, logic: Callable[[Any, RunnableConfig], Any], subgraph: Runnable[Any, Any] | None = None
    ) -> None:
        super().__init__(logic, afunc=self.ainvoke, name=getattr(logic, "func", logic).__name__)
        self.logic = logic
        self.deps = [subgraph] if subgraph else []

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        result = self.logic(input, config or {})
        return drive(result) if isinstance(result, Generator) else result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        result = self.logic(input, config or {})
        return await adrive(result) if isinstance(result, Generator) else result
