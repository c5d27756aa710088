"""Reasoning styles, as data."""

from langgraph_metathinker.styles.builtin import ADAPTIVE, BUILT_IN, DEFAULT_STYLES, DIRECT, NONE, TERSE
from langgraph_metathinker.styles.style import Search, Style, load_styles

__all__ = [
    "ADAPTIVE",
    "BUILT_IN",
    "DEFAULT_STYLES",
    "DIRECT",
    "NONE",
    "TERSE",
    "Search",
    "Style",
    "load_styles",
]
