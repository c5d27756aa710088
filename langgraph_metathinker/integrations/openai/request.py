"""Read a chat completion request. What we cannot honour is refused by name, never dropped."""

from typing import Annotated, Any, Literal, Self

from jsonschema import SchemaError
from jsonschema.validators import validator_for
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from openai.types import ReasoningEffort
from openai.types.chat import (
    ChatCompletionFunctionToolParam,
    ChatCompletionMessageFunctionToolCallParam,
    ChatCompletionNamedToolChoiceParam,
    ChatCompletionStreamOptionsParam,
)
from openai.types.chat.completion_create_params import ResponseFormat
from openai.types.shared_params import ResponseFormatText
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from pydantic_core import from_json

from langgraph_metathinker.integrations.server.faults import Fault
from langgraph_metathinker.integrations.server.messages import Form, read_block
from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES, read_problem
from langgraph_metathinker.vocabulary import Effort

_EFFORTS: dict[ReasoningEffort, Effort] = {
    "none": "low",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
_SAMPLING = {"temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"}
# Labels and hints for OpenAI's own service, which do not change a reply.
_IGNORED = {
    *("metadata", "prediction", "safety_identifier", "user"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
# Parameters that we cannot honour, with the values that ask for nothing.
_ONLY_AS: dict[str, list[Any]] = {
    "n": [1],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "modalities": [["text"]],
    "store": [False],
    "service_tier": ["auto", "default"],
    "verbosity": ["medium"],
}


class Message(BaseModel):
    """Not OpenAI's own message types, whose `Iterable` fields pydantic would check only later."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    refusal: str | None = None
    tool_calls: list[ChatCompletionMessageFunctionToolCallParam] | None = None
    tool_call_id: str | None = None

    def as_langchain(self) -> BaseMessage:
        content = self._read_content()
        if self.role == "user":
            return HumanMessage(content)
        if self.role == "assistant":
            return _with_calls(AIMessage(content), self.tool_calls or [])
        if self.role != "tool":
            return SystemMessage(content)
        if not self.tool_call_id:
            raise ValueError("A tool message needs a tool_call_id.")
        return ToolMessage(content, tool_call_id=self.tool_call_id)

    def _read_content(self) -> Any:
        match self.content:
            case str(text):
                return text
            case None if self.role == "assistant":
                return self.refusal or ""
            case list(parts):
                blocks = [read_block(part) for part in parts]
                has_image = any(block["type"] != "text" for block in blocks)
                if has_image and self.role != "user":
                    raise ValueError("Only a user message may hold an image.")
                return blocks if has_image else "\n".join(block["text"] for block in blocks)
        raise ValueError("A message's content must be text or a list of parts.")


def _with_calls(message: AIMessage, calls: list[Any]) -> AIMessage:
    for call in calls:
        try:
            arguments = from_json(call["function"]["arguments"] or "{}")
        except ValueError:
            arguments = None
        if isinstance(arguments, dict):
            name = call["function"]["name"]
            message.tool_calls.append(
                {"type": "tool_call", "id": call["id"], "name": name, "args": arguments}
            )
        else:
            message.invalid_tool_calls.append(make_invalid_tool_call(call, "These are not a JSON object."))
    return message


class ChatRequest(Form):
    model: str
    messages: list[Annotated[Message, AfterValidator(Message.as_langchain)]] = Field(
        min_length=1, max_length=MAX_HISTORY_MESSAGES, fail_fast=True
    )
    stream: bool = False
    stream_options: ChatCompletionStreamOptionsParam = ChatCompletionStreamOptionsParam()
    max_tokens: int | None = Field(default=None, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: ReasoningEffort = None
    response_format: Annotated[ResponseFormat, Field(discriminator="type")] = ResponseFormatText(type="text")
    tools: list[ChatCompletionFunctionToolParam] = Field(default=[], fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | ChatCompletionNamedToolChoiceParam = "auto"
    parallel_tool_calls: bool = True
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = None
    stop: str | list[str] | None = None

    @classmethod
    def read(cls, body: Any) -> Self:
        """Raises a Fault that names the first parameter at fault."""
        if not isinstance(body, dict):
            raise Fault(400, "invalid_request", "The request body must be a JSON object.")
        for name, value in body.items():
            known = name in cls.model_fields or name in _IGNORED or value in _ONLY_AS.get(name, [])
            if not known and value is not None:
                given = f" = {value!r:.40}" if name in _ONLY_AS else ""
                message = f"This server does not support '{name:.80}'{given}."
                raise Fault(400, "unsupported_parameter", message, name[:80])
        try:
            request = cls.model_validate({name: body[name] for name in body if name in cls.model_fields})
        except ValidationError as error:
            finding = error.errors()[0]
            where = ".".join(map(str, finding["loc"]))
            raise invalid(
                str(finding["loc"][0]), finding["msg"].removeprefix("Value error, "), where
            ) from None
        request._check_question()
        request._check_tool_choice()
        request._check_schema()
        return request

    @property
    def conversation(self) -> list[Any]:
        """The messages, which validation has turned into LangChain's."""
        return list(self.messages)

    @property
    def effort(self) -> Effort | None:
        return _EFFORTS.get(self.reasoning_effort)

    @property
    def reply_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def sampling(self) -> dict[str, Any]:
        settings = self.model_dump(include=_SAMPLING, exclude_none=True)
        return settings | {"stop": [self.stop]} if isinstance(self.stop, str) else settings

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema that the reply must fit, with the title that LangChain needs."""
        if self.response_format["type"] == "text":
            return None
        any_object = {"type": "object", "additionalProperties": True}
        given: Any = self.response_format.get("json_schema", {"name": "response"})
        return {**(given.get("schema") or any_object), "title": given["name"]}

    def _check_question(self) -> None:
        last = next((each for each in reversed(self.conversation) if each.type != "system"), None)
        if not self.tools and isinstance(last, AIMessage):
            raise invalid("messages", "The last message is the assistant's, so there is no question.")
        if any(isinstance(message, HumanMessage) for message in self.conversation):
            try:
                read_problem(self.conversation)
            except ValueError as error:
                raise invalid("messages", str(error)) from None
        elif not self.tools:
            raise invalid("messages", "There is no user message.")

    def _check_tool_choice(self) -> None:
        names = [tool["function"]["name"] for tool in self.tools]
        if isinstance(self.tool_choice, dict) and self.tool_choice["function"]["name"] not in names:
            raise invalid("tool_choice", "It names a function that is not in 'tools'.")
        if self.tool_choice == "required" and not names:
            raise invalid("tool_choice", "There are no 'tools' to call.")

    def _check_schema(self) -> None:
        """A bad schema would otherwise fail only after the turn was paid for."""
        if schema := self.output_schema:
            try:
                validator_for(schema).check_schema(schema)
            except SchemaError as error:
                raise invalid("response_format", f"{error.json_path}: {error.message:.200}") from None


def invalid(param: str, why: str, where: str | None = None) -> Fault:
    return Fault(400, "invalid_value", f"Invalid '{where or param}': {why}", param)
