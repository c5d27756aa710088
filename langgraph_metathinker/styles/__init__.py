"""Reasoning styles, as data."""

from langgraph_metathinker.styles.builtin import BUILT_IN, DEFAULT_STYLES, DIRECT
from langgraph_metathinker.styles.style import Search, Style, load_styles

__all__ = ["BUILT_IN", "DEFAULT_STYLES", "DIRECT", "Search", "Style", "load_styles"]
