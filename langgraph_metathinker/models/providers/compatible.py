"""ChatOpenAI drops the fields that other providers add to a reply, though their tool loops need them back.

LangChain's own classes for such providers override these same three methods, which have no public form.
"""

import re
from typing import Any

import langchain_openai
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from langgraph_metathinker.chat_format import CALL_EXTRAS, WANTED_BACK
from langgraph_metathinker.models.providers.google import UNSIGNED, signatures_of

_NEEDS_REASONING = re.compile(r"^deepseek-(reasoner|v[4-9])")
_NEEDS_SIGNATURE = re.compile(r"^gemini-(?![12])")


class ChatOpenAI(langchain_openai.ChatOpenAI):
    """It keeps its parent's name, which traces and the marks on stored replies show."""

    def _get_request_payload(self, input_: Any, *, stop: Any = None, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, stop=stop, **kwargs)
        if isinstance(input_, list) and "messages" in payload:
            for message, written in zip(input_, payload["messages"], strict=True):
                if isinstance(message, AIMessage):
                    _write_extras(message, written, self.model_name)
        return payload

    def _create_chat_result(self, response: Any, generation_info: Any = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation, choice in zip(result.generations, dict(response)["choices"], strict=True):
            _read_extras(dict(dict(choice)["message"]), generation.message)
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: Any, *args: Any) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args)
        if generation and chunk.get("choices"):
            delta = chunk["choices"][0]["delta"]
            # Only encrypted details come whole. With their `index`, LangChain would join their fields.
            whole = [each for each in delta.get("reasoning_details") or () if "data" in each]
            details = [{key: each[key] for key in each if key != "index"} for each in whole]
            _read_extras(delta | {"reasoning_details": details or None}, generation.message)
        return generation


def keeping_extras(model: Any) -> Any:
    """A copy of a plain ChatOpenAI that keeps those fields. A subclass is left to its own ways."""
    if type(model) is not langchain_openai.ChatOpenAI:
        return model
    copy = model.model_copy()
    object.__setattr__(copy, "__class__", ChatOpenAI)  # building a new one would make new clients
    return copy


def _read_extras(written: dict[str, Any], message: BaseMessage) -> None:
    message.additional_kwargs |= {key: written[key] for key in WANTED_BACK if written.get(key) is not None}
    for call in map(dict, written.get("tool_calls") or ()):
        if call.get("extra_content") and call.get("id"):
            message.additional_kwargs.setdefault(CALL_EXTRAS, {})[call["id"]] = call["extra_content"]


def _write_extras(message: AIMessage, written: dict[str, Any], model_name: str) -> None:
    written |= {
        key: message.additional_kwargs[key] for key in WANTED_BACK if key in message.additional_kwargs
    }
    if not (calls := written.get("tool_calls")):
        return
    signatures = signatures_of(message)
    # These refuse a call that has no such field, as one of another model's has not.
    if _NEEDS_REASONING.search(model_name):
        written.setdefault("reasoning_content", "")
    if _NEEDS_SIGNATURE.search(model_name) and not signatures:
        signatures = {calls[0]["id"]: UNSIGNED}
    extras = {id: {"google": {"thought_signature": each}} for id, each in signatures.items()}
    extras |= message.additional_kwargs.get(CALL_EXTRAS, {})
    for call in calls:
        if call["id"] in extras:
            call["extra_content"] = extras[call["id"]]
