"""Check a client's body and make a `Request` of it. A field that we do not know goes on to the provider."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from openai.types import ReasoningEffort
from openai.types.chat import ChatCompletionStreamOptionsParam
from openai.types.chat.completion_create_params import CompletionCreateParamsBase, ResponseFormat
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from langgraph_metathinker.chat_format import request_from_json, tool_names
from langgraph_metathinker.integrations.server.content import read_block
from langgraph_metathinker.integrations.server.errors import invalid, unsupported
from langgraph_metathinker.models.providers.provider import NAME_IS_NEEDED
from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES
from langgraph_metathinker.request import CONVERSATION_KEYS, Request

CHAT_FIELDS = frozenset(CompletionCreateParamsBase.__annotations__)
RESPONSES_FIELDS = frozenset(ResponseCreateParamsBase.__annotations__)

_OPERATORS_FIELDS = {
    # These say where a call goes and with which key. A gateway behind us might obey them in a body.
    *("api_base", "api_key", "base_url", "extra_headers", "extra_query", "timeout"),
    # In other APIs, these would replace the model, the prompt or the cap, or reach stored data.
    *("container", "mcp_servers", "models", "system"),
    *(RESPONSES_FIELDS - CHAT_FIELDS - {"reasoning"}),
}


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)


class _Function(_Part):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(_Part):
    type: Literal["function"]
    function: _Function


class _AllowedTools(_Part):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _ToolSubset(_Part):
    type: Literal["allowed_tools"]
    allowed_tools: _AllowedTools


class _Reasoning(_Part):
    effort: ReasoningEffort = None


class Body(_Part):
    """The fields that we or a provider's library read. The provider checks the others."""

    model: str
    messages: list[Any] = Field(min_length=1, max_length=MAX_HISTORY_MESSAGES)
    stream: bool = False
    stream_options: ChatCompletionStreamOptionsParam = ChatCompletionStreamOptionsParam()
    metadata: dict[str, Any] = {}
    tools: list[_Tool] = Field(default=[], fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | _Tool | _ToolSubset = "auto"
    parallel_tool_calls: bool = True
    response_format: Annotated[ResponseFormat, Field(discriminator="type")] | None = None
    reasoning_effort: ReasoningEffort = None
    reasoning: _Reasoning = _Reasoning()
    max_tokens: int | None = Field(default=None, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = None
    stop: str | list[str] | None = None
    cache_control: dict[str, Any] | None = None


def read_body(given: Mapping[str, Any]) -> tuple[Body, Request]:
    """Read a chat body. Raises a Fault that names the first parameter at fault."""
    given = {name: value for name, value in given.items() if value is not None}
    _refuse_unsupported(given)
    try:
        body = Body.model_validate(given)
        request = request_from_json(given)
        for message in request.messages:
            if message.type == "human" and message.name:
                message.additional_kwargs[NAME_IS_NEEDED] = True
            if isinstance(message.content, list):
                message.content = [read_block(block) for block in message.content]
    except ValidationError as error:
        finding = error.errors()[0]
        raise invalid(str(finding["loc"][0]), finding["msg"], ".".join(map(str, finding["loc"]))) from None
    except ValueError as error:
        raise invalid("messages", str(error)) from None
    if isinstance(body.tool_choice, _Tool) and body.tool_choice.function.name not in tool_names(request):
        raise invalid("tool_choice", "It names a function that is not in 'tools'.")
    if body.tool_choice == "required" and not body.tools:
        raise invalid("tool_choice", "There are no 'tools' to call.")
    conversation = next((str(id) for id in map(body.metadata.get, CONVERSATION_KEYS) if id), None)
    return body, replace(request, settings=_settings(body, request.settings), conversation=conversation)


def _refuse_unsupported(given: Mapping[str, Any]) -> None:
    for name in given.keys() & _OPERATORS_FIELDS:
        raise unsupported(name, "It is not a part of a chat request.")
    for name in given.keys() & {"functions", "function_call"}:
        raise unsupported(name, "Use 'tools' and 'tool_choice'.")
    if given.get("n", 1) != 1:
        raise unsupported("n", "A reply has one choice, so send the request again for another.")
    if given.get("modalities", ["text"]) != ["text"]:
        raise unsupported("modalities", "A reply can hold only text and tool calls.")


def _settings(body: Body, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings become the arguments of a library's call, so unknown fields are kept apart in `extra_body`."""
    fields = dict(given)
    if not fields.get("store"):  # OpenAI refuses metadata on a completion that it does not store
        fields.pop("metadata", None)
    if not body.tools:  # the Responses API takes these without tools, and the chat API does not
        fields.pop("tool_choice", None)
        fields.pop("parallel_tool_calls", None)
    if body.reasoning.effort:  # OpenRouter's form
        fields.setdefault("reasoning_effort", body.reasoning.effort)
        del fields["reasoning"]
    unknown = {name: fields.pop(name) for name in list(fields) if name not in {*CHAT_FIELDS, "cache_control"}}
    return fields | ({"extra_body": unknown} if unknown else {})
