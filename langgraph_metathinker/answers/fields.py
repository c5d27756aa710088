"""The former home of two functions that `langgraph_metathinker.answers` now exports."""

from langgraph_metathinker.answers.replies import read_fields, read_json_object

__all__ = ["read_fields", "read_json_object"]
