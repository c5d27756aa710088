"""Read a logged conversation, in any of the usual forms, into OpenAI's chat format."""

import json
from typing import Any

from langgraph_metathinker.tuning.files import Row, literal

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def read_messages(logged: Any) -> tuple[Row, ...]:
    """The request in a conversation. A reply at its end is left out, so that the model does not see it."""
    messages = read_turns(logged)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise ValueError("the conversation has no user message.")
    return tuple(messages)


def read_turns(logged: Any) -> list[Row]:
    """Every message of a conversation."""
    if not isinstance(logged, list):
        raise ValueError('`messages` must be a list, such as [{"role": "user", "content": "Hello"}].')
    if len(logged) == 1 and isinstance(logged[0], list) and not _is_pair(logged[0]):
        logged = logged[0]  # a traced model call has a batch of one conversation
    return [read_message(each) for each in logged]


def read_message(logged: Any) -> Row:
    """One message of OpenAI, LangChain (as a pair, a dict or serialized), ShareGPT or Gemini."""
    if isinstance(logged, str):
        logged = ["user", logged]
    if _is_pair(logged):
        logged = {"role": logged[0], "content": logged[1]}
    if not isinstance(logged, dict):
        raise ValueError(f"a message needs a `role` and `content`, and this is {logged!r:.80}.")
    inner = logged.get("kwargs") or logged.get("data")
    fields = logged | inner if isinstance(inner, dict) else logged
    named = fields.get("role") or fields.get("from") or fields.get("type")
    if named == "constructor" and isinstance(logged.get("id"), list) and logged["id"]:
        named = logged["id"][-1]  # the class, such as HumanMessage
    role = _ROLES.get(str(named).lower().removesuffix("chunk").removesuffix("message"))
    if role is None:
        raise ValueError(f"a message's role must be system, user, assistant or tool, not {named!r:.40}.")

    message = {"role": role, "content": _content(fields)}
    if role == "tool":
        message["tool_call_id"] = str(fields.get("tool_call_id", ""))
    if role == "assistant" and (calls := fields.get("tool_calls")):
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise ValueError("`tool_calls` must be a list of objects.")
        message["tool_calls"] = [_tool_call(call) for call in calls]
    return message | ({"name": fields["name"]} if fields.get("name") else {})


def _tool_call(logged: Row) -> Row:
    """A call in OpenAI's form. Arguments that a model wrote badly are kept, as text."""
    function = logged["function"] if isinstance(logged.get("function"), dict) else logged
    arguments = literal(function.get("arguments") or function.get("args") or {})
    written = json.dumps(arguments if isinstance(arguments, dict) else {"text": arguments}, default=str)
    called = {"name": str(function.get("name", "")), "arguments": written}
    return {"id": str(logged.get("id", "")), "type": "function", "function": called}


def _is_pair(logged: Any) -> bool:
    return isinstance(logged, list) and len(logged) == 2 and isinstance(logged[0], str)


def _content(fields: Row) -> str | list[Row]:
    content = next((fields[key] for key in ("content", "value", "text", "parts") if fields.get(key)), "")
    if isinstance(content, str | int | float):
        return str(content)
    if not isinstance(content, list) or not all(isinstance(block, str | dict) for block in content):
        raise ValueError("a message's `content` must be text or a list of blocks.")
    blocks = [{"text": block} if isinstance(block, str) else block for block in content]
    # Only "text" is sent as text by every provider. OpenAI's Responses API logs "input_text".
    return [block | {"type": "text"} if "text" in block else block for block in blocks]
