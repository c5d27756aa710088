"""Find the answer in a model's reply, put it in normal form, and compare two answers.

Nothing here executes a model's text, and the time taken grows in line with its length.
"""

from langgraph_metathinker.answers.blocks import strip_thinking
from langgraph_metathinker.answers.find import find_answer
from langgraph_metathinker.answers.forms import normalize, same_answer
from langgraph_metathinker.answers.markers import find_marked

__all__ = ["find_answer", "find_marked", "normalize", "same_answer", "strip_thinking"]
