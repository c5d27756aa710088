"""Find the answer in a model's reply, put it in normal form, and compare two answers.

Nothing here executes a model's text, and the time taken grows in line with its length.
"""

from langgraph_metathinker.answers.compare import normalize, same_answer
from langgraph_metathinker.answers.markers import find_marked
from langgraph_metathinker.answers.reader import Answer, asks_or_declines, find_answer, is_right, read_answer
from langgraph_metathinker.answers.replies import (
    read_fields,
    read_json_object,
    split_confidence,
    strip_thinking,
)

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
