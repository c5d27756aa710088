"""Find the answer in a model's reply, put it in normal form, and compare two answers.

Nothing here executes a model's text, and the time taken grows in line with its length.
"""

from langgraph_metathinker.answers.blocks import strip_thinking
from langgraph_metathinker.answers.confidence import split_confidence
from langgraph_metathinker.answers.fields import read_fields, read_json_object
from langgraph_metathinker.answers.find import Answer, asks_or_declines, find_answer, is_right, read_answer
from langgraph_metathinker.answers.forms import normalize, same_answer
from langgraph_metathinker.answers.markers import find_marked

__all__ = [
    "Answer",
    "asks_or_declines",
    "find_answer",
    "find_marked",
    "is_right",
    "normalize",
    "read_answer",
    "read_fields",
    "read_json_object",
    "same_answer",
    "split_confidence",
    "strip_thinking",
]
