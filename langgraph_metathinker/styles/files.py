"""Kept until the commands import `load_styles` from the package."""

from langgraph_metathinker.styles.style import load_styles as load_styles
