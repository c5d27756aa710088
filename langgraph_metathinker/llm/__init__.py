"""The only place that calls a model: budget, output caps, usage, metadata and stream tags."""

from langgraph_metathinker.llm.caller import Call, Caller
from langgraph_metathinker.llm.replies import Reply

__all__ = ["Call", "Caller", "Reply"]
