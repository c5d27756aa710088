"""Game of 24: reach a target from a hand of numbers, each used once, with + - * / and brackets."""

from langgraph_metathinker.domains.game24.domain import Game24
from langgraph_metathinker.domains.game24.expression import verify

__all__ = ["Game24", "verify"]
