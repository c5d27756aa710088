"""The only place that calls a model, and the only place that knows one provider from another."""

from langgraph_metathinker.llm.caller import Call, Caller
from langgraph_metathinker.llm.caps import capped
from langgraph_metathinker.llm.ladder import Ladder, as_rung, load_ladder, split_level
from langgraph_metathinker.llm.prices import dollars, is_priced
from langgraph_metathinker.llm.providers import for_tools, with_sampling
from langgraph_metathinker.llm.replies import Reply, usage_of
from langgraph_metathinker.llm.thinking import with_level

__all__ = [
    "Call",
    "Caller",
    "Ladder",
    "Reply",
    "as_rung",
    "capped",
    "dollars",
    "for_tools",
    "is_priced",
    "load_ladder",
    "split_level",
    "usage_of",
    "with_level",
    "with_sampling",
]
