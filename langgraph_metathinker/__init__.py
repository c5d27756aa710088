"""Decide how a model should think about each request: which model, how long, and in what style.

`ChatMetaThinker` stands in for an app's chat model, and `create_metathinker` answers bare questions.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langgraph_metathinker.budget import Budget as Budget
    from langgraph_metathinker.candidates import Candidate as Candidate
    from langgraph_metathinker.candidates import Price as Price
    from langgraph_metathinker.domains.base import Domain as Domain
    from langgraph_metathinker.domains.base import Move as Move
    from langgraph_metathinker.domains.base import Verdict as Verdict
    from langgraph_metathinker.domains.game24 import Game24 as Game24
    from langgraph_metathinker.graph.machine import create_metathinker as create_metathinker
    from langgraph_metathinker.integrations.chat_model import ChatMetaThinker as ChatMetaThinker
    from langgraph_metathinker.integrations.middleware import MetaThinkerMiddleware as MetaThinkerMiddleware
    from langgraph_metathinker.integrations.tools import create_reasoning_tool as create_reasoning_tool
    from langgraph_metathinker.integrations.tools import verify_game24 as verify_game24
    from langgraph_metathinker.monitoring.request_log import RequestLog as RequestLog
    from langgraph_metathinker.monitoring.request_log import feedback as feedback
    from langgraph_metathinker.monitoring.request_log import flush as flush
    from langgraph_metathinker.problem import Problem as Problem
    from langgraph_metathinker.selection.prompted import Prompted as Prompted
    from langgraph_metathinker.selection.routers.router import Router as Router
    from langgraph_metathinker.styles.style import Search as Search
    from langgraph_metathinker.styles.style import Style as Style

# Names load on first use: importing LangGraph takes seconds, and `metathinker --help` should not.
_HOMES = {
    "Budget": "budget",
    "Candidate": "candidates",
    "ChatMetaThinker": "integrations.chat_model",
    "Domain": "domains.base",
    "Game24": "domains.game24",
    "MetaThinkerMiddleware": "integrations.middleware",
    "Move": "domains.base",
    "Price": "candidates",
    "Problem": "problem",
    "Prompted": "selection.prompted",
    "RequestLog": "monitoring.request_log",
    "Router": "selection.routers.router",
    "Search": "styles.style",
    "Style": "styles.style",
    "Verdict": "domains.base",
    "create_metathinker": "graph.machine",
    "create_reasoning_tool": "integrations.tools",
    "feedback": "monitoring.request_log",
    "flush": "monitoring.request_log",
    "verify_game24": "integrations.tools",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
