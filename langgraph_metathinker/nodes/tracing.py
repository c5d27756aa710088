"""Label a traced run with its result, so that LangSmith can filter on it."""

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.base import BaseTracer

from langgraph_metathinker.results import Reasoning


def label_trace(config: RunnableConfig, reasoning: Reasoning) -> None:
    """A config's metadata is fixed when a run starts, so this writes to the tracer's record of the graph."""
    manager = config.get("callbacks")
    if not isinstance(manager, BaseCallbackManager):
        return
    labels = {
        "metathinker_kind": reasoning["kind"],
        "metathinker_style": reasoning["style"],
        "metathinker_status": reasoning["status"],
    }
    for runs in (handler.run_map for handler in manager.handlers if isinstance(handler, BaseTracer)):
        if (node := runs.get(str(manager.parent_run_id))) and (graph := runs.get(str(node.parent_run_id))):
            graph.extra["metadata"] = {**graph.extra.get("metadata", {}), **labels}
