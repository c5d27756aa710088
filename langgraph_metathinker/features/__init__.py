"""Tell an app's features apart, by their tools, their schema and the fixed part of their prompt."""

from langgraph_metathinker.features.grouping import Grouper, group_requests, signature_of
from langgraph_metathinker.features.recognition import (
    Recogniser,
    Signature,
    conversation_key,
    label,
    varying_text,
)

__all__ = [
    "Grouper",
    "Recogniser",
    "Signature",
    "conversation_key",
    "group_requests",
    "label",
    "signature_of",
    "varying_text",
]
