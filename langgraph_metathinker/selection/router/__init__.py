"""The learned selector. `metathinker fit` writes its file."""

from langgraph_metathinker.selection.router.selector import Router

__all__ = ["Router"]
