"""Moved to `results`."""

from langgraph_metathinker.evaluation.results import Run, read_run

__all__ = ["Run", "read_run"]
