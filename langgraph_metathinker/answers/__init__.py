"""Find the answer in a model's reply, put it in normal form, and compare two answers.

Start at `reader.read_answer` and `compare.same_answer`. Nothing here executes a model's text, and the time
taken grows in line with its length.
"""

from langgraph_metathinker.answers.asking import allows_several_choices
from langgraph_metathinker.answers.compare import Answer, final_answer, is_right, same_answer
from langgraph_metathinker.answers.markers import find_marked
from langgraph_metathinker.answers.parts import (
    read_fields,
    read_json_object,
    split_confidence,
    strip_thinking,
)
from langgraph_metathinker.answers.reader import asks_or_declines, read_answer, states_an_answer

__all__ = [
    "Answer",
    "allows_several_choices",
    "asks_or_declines",
    "final_answer",
    "find_marked",
    "is_right",
    "read_answer",
    "read_fields",
    "read_json_object",
    "same_answer",
    "split_confidence",
    "states_an_answer",
    "strip_thinking",
]
