"""Read a logged conversation into OpenAI's chat form, which every provider's client takes.

It may be in the form of OpenAI (chat or Responses), Anthropic, Gemini, Bedrock, LangChain, OpenTelemetry or
ShareGPT. LangChain's converters know only some of those, and drop cache markers.
"""

import json
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import convert_to_openai_data_block, is_data_content_block

from langgraph_metathinker.chat_format import items_to_chat
from langgraph_metathinker.tuning.files import Row, literal

_ROLES = {
    **{role: role for role in ("system", "developer")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_CALLS = ("tool_use", "tool_call", "tool-call", "function_call", "functionCall", "toolUse")
_RESULTS = (
    *("tool_result", "tool-result", "tool_call_response"),
    *("function_response", "functionResponse", "toolResult"),
)
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
# Only the provider that wrote a thought takes it back.
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningContent")


def read_messages(logged: Any) -> tuple[Row, ...]:
    """The request in a conversation. A reply at its end is left out, so that the model does not see it."""
    messages = read_turns(logged)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise ValueError("the conversation has no user message.")
    return tuple(messages)


def read_turns(logged: Any) -> list[Row]:
    """Every message of a conversation. Each tool call gets an id, and its result the same one."""
    if not isinstance(logged, list):
        raise ValueError('`messages` must be a list, such as [{"role": "user", "content": "Hello"}].')
    if len(logged) == 1 and isinstance(logged[0], list) and not _is_pair(logged[0]):
        logged = logged[0]  # a traced model call has a batch of one conversation
    if any(map(_is_item, logged)):
        logged = items_to_chat(logged)
    messages = [message for each in logged for message in _read_message(each)]
    waiting: list[Row] = []
    for index, message in enumerate(messages):
        for number, call in enumerate(message.get("tool_calls", ())):
            call["id"] = call["id"] or f"call_{index}_{number}"
            waiting.append(call)
        if message["role"] != "tool":
            continue
        id, name = message["tool_call_id"], message.pop("name", None)
        called = [
            call for call in waiting if call["id"] == id or (not id and call["function"]["name"] == name)
        ]
        if called := called or ([] if id else waiting):
            message["tool_call_id"] = called[0]["id"]
            waiting.remove(called[0])
        else:  # providers refuse a result without its call
            messages[index] = {"role": "user", "content": message["content"]}
    return messages


def text_of(message: Row) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def first_of(fields: Any, *keys: str) -> Any:
    """The value of the first key that has one."""
    for key in keys if isinstance(fields, dict) else ():
        if fields.get(key) not in (None, "", []):
            return fields[key]
    return None


def _is_pair(logged: Any) -> bool:
    return isinstance(logged, list) and len(logged) == 2 and isinstance(logged[0], str)


def _is_item(logged: Any) -> bool:
    kinds = ("function_call", "function_call_output", "reasoning", "message")
    return isinstance(logged, dict) and logged.get("type") in kinds


def _read_message(logged: Any) -> Iterator[Row]:
    """One message may give several, since some providers put tools' results into a user's message."""
    match logged:
        case {"role": "system" | "user" | "assistant", "content": str()} if len(logged) == 2:
            yield dict(logged)  # most are like this, and a large log has a million
            return
    if isinstance(logged, str):
        logged = ["user", logged]
    if _is_pair(logged):
        logged = {"role": logged[0], "content": logged[1]}
    if not isinstance(logged, dict):
        raise ValueError(f"a message needs a `role` and `content`, and this is {logged!r:.80}.")
    inner = logged.get("kwargs") or logged.get("data")
    fields = logged | inner if isinstance(inner, dict) else logged
    if isinstance(extras := fields.get("additional_kwargs"), dict):
        fields = extras | {key: value for key, value in fields.items() if value not in (None, [])}
    named = first_of(fields, "__openai_role__", "role", "from", "type") or ("parts" in fields and "user")
    if named == "constructor" and isinstance(logged.get("id"), list) and logged["id"]:
        named = logged["id"][-1]  # the class, such as HumanMessage
    role = _ROLES.get(str(named).strip().lower().removesuffix("chunk").removesuffix("message"))
    if role is None:
        raise ValueError(f"a message's role must be system, user, assistant or tool, not {named!r:.40}.")

    content = first_of(fields, "content", "value", "text", "parts")
    calls = fields.get("tool_calls") or ([fields["function_call"]] if fields.get("function_call") else [])
    if named == "function_call":  # ShareGPT
        content, calls = None, given if isinstance(given := literal(content), list) else [given]
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("`tool_calls` must be a list of objects.")
    blocks, calls_in_blocks, results = _sort_blocks(content, is_result=role == "tool")
    yield from results
    if results and not blocks:
        return
    message = {"role": "user" if results and role == "tool" else role, "content": blocks}
    if message["role"] == "tool":
        message["tool_call_id"] = str(first_of(fields, *_IDS[:-1]) or "")
        message |= {"status": "error"} if fields.get("status") == "error" else {}
    if role == "assistant" and (calls := [*calls, *fields.get("invalid_tool_calls", ())] or calls_in_blocks):
        message["tool_calls"] = [_tool_call(call) for call in calls]
    if isinstance(fields.get("name"), str) and fields["name"]:
        message["name"] = fields["name"]
    kept = ("cache_control", "refusal", "reasoning_content", "extra_content")
    yield message | {key: fields[key] for key in kept if fields.get(key)}


def _sort_blocks(content: Any, *, is_result: bool = False) -> tuple[str | list[Row], list[Row], list[Row]]:
    """A message's content, the tool calls in it, and the results in it as messages."""
    if content is None or isinstance(content, str | int | float):
        return "" if content is None else str(content), [], []
    blocks: list[Row] = []
    calls, results = [], []
    for block in content if isinstance(content, list) else [content]:
        if not isinstance(block, dict):
            block = {"text": block} if isinstance(block, str) else {}
        kind = block.get("type") or next(
            (key for key in (*_CALLS, *_RESULTS, *_THOUGHTS) if block.get(key)), None
        )
        fields = block | block[kind] if isinstance(block.get(str(kind)), dict) else block
        if kind in _CALLS:
            calls.append(fields)
        elif kind in _RESULTS:
            results.append(_tool_result(fields))
        elif kind in _THOUGHTS or block.get("thought") or "cachePoint" in block:
            continue
        elif read := _read_block(block):
            blocks.append(read | {key: block[key] for key in ("cache_control",) if block.get(key)})
        elif is_result:  # a tool may return any data
            return json.dumps(content, ensure_ascii=False, default=str), [], []
        else:
            raise ValueError(f"a message's content has a part that cannot be read: {block!r:.80}.")
    blocks = [block for block in blocks if block.get("text") != ""]
    if len(blocks) > 1 or (blocks and blocks[0].keys() != {"type", "text"}):
        return blocks, calls, results
    return blocks[0]["text"] if blocks else "", calls, results


def _read_block(block: Row) -> Row | None:
    match block:
        case {"type": "text", "content": str(text)} | {"text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"json": data}:
            return {"type": "text", "text": json.dumps(data, ensure_ascii=False)}
        case {"image_url": image}:
            detail = {"detail": block["detail"]} if block.get("detail") else {}
            return {
                "type": "image_url",
                "image_url": {"url": image} | detail if isinstance(image, str) else image,
            }
        case {"type": "file", "file": dict()} | {"type": "input_audio"}:
            return block
        case {"type": "input_file", **file}:
            return {"type": "file", "file": file}
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return {"type": "text", "text": text}
    if is_data_content_block(block):
        return convert_to_openai_data_block({"filename": "file"} | block)
    source = first_of(block, "source", "inlineData", "inline_data", "fileData", "file_data") or block
    kind = str(first_of(source, "media_type", "mimeType", "mime_type") or block.get("type"))
    data, url = first_of(source, "data", "content"), first_of(source, "url", "uri", "fileUri", "file_uri")
    if data and "/" in kind:
        url = f"data:{kind};base64,{data}"
    if url and "image" in f"{kind}{block.get('modality')}":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url, "filename": "file"}} if url and data else None


def _tool_call(logged: Row) -> Row:
    """Arguments that a model wrote badly stay as they were."""
    function = logged["function"] if isinstance(logged.get("function"), dict) else logged
    arguments = first_of(function, "arguments", "args", "input") or {}
    written = (
        arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    )
    called = {"name": str(first_of(function, "name", "toolName") or ""), "arguments": written}
    call = {"id": str(first_of(logged, *_IDS) or ""), "type": "function", "function": called}
    if signature := first_of(logged, "thoughtSignature", "thought_signature"):
        return call | {"extra_content": {"google": {"thought_signature": signature}}}
    return call | {key: logged[key] for key in ("extra_content",) if logged.get(key)}


def _tool_result(logged: Row) -> Row:
    content = _sort_blocks(first_of(logged, "content", "response", "result", "output"), is_result=True)[0]
    result = {"role": "tool", "content": content, "tool_call_id": str(first_of(logged, *_IDS) or "")}
    result |= {key: logged[key] for key in ("name", "cache_control") if logged.get(key)}
    return result | ({"status": "error"} if logged.get("is_error") else {})
