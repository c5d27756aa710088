"""The input of the LangServe routes."""

from typing import Annotated, Any, Literal, NotRequired, Self

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages, messages_from_dict
from langgraph.graph import add_messages
from langserve import CustomUserType
from pydantic import AfterValidator, BaseModel, Field, PlainValidator, create_model, model_validator
from typing_extensions import TypedDict

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.integrations.server.content import read_block
from langgraph_metathinker.problem import MAX_CHOICES, MAX_HISTORY_MESSAGES, read_problem
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.vocabulary import Effort, Kind, Record

_TYPES = ("human", "ai", "system", "tool")


class Form(Record):
    """Reads null as "not given". A schema leaves null out, since the playground cannot draw it."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


class Message(TypedDict):
    """Give `role`, or LangChain's `type`. Content may also be blocks of text and base64 images."""

    role: NotRequired[Literal["user", "assistant", "system", "tool"]]
    type: NotRequired[Literal["human", "ai", "system", "tool"]]  # what the playground's form sends
    content: str


def read_message(given: Any) -> BaseMessage:
    try:
        # `convert_to_messages` would not give a dumped message back as it was.
        if isinstance(given, dict) and given.get("type") in _TYPES:
            (message,) = messages_from_dict([{"type": given["type"], "data": given}])
        else:
            (message,) = convert_to_messages([given])
    except Exception:  # the type depends on which part is malformed
        raise ValueError('This is not a message. Send {"role": "user", "content": "..."}.') from None
    if message.type not in _TYPES:
        raise ValueError("A message's role must be user, assistant, system or tool.")
    if isinstance(message.content, list):
        # A history may hold a provider's own blocks, so of the other roles only the text is kept.
        blocks = [each for each in message.content if message.type == "human" or _is_text(each)]
        message.content = [read_block(block) for block in blocks] or ""
    return message


def _is_text(block: str | dict[str, Any]) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


ClientMessage = Annotated[Any, PlainValidator(read_message, json_schema_input_type=Message)]


def _optional(**constraints: Any) -> Any:
    return Field(default_factory=lambda: None, **constraints)  # a plain default would show in the schema


class Query(Form, CustomUserType):
    """Ask a question. Each request stands alone, so give any earlier turns as messages."""

    question: str = _optional()
    messages: list[ClientMessage] = Field(default=[], max_length=MAX_HISTORY_MESSAGES, fail_fast=True)
    options: Any = None

    @model_validator(mode="after")
    def _has_a_question(self) -> Self:
        """Check the question before the run starts, while the response can still be a 422."""
        messages = self._conversation()
        if not (messages and isinstance(messages[-1], HumanMessage)):
            raise ValueError("There is no question: give `question`, or end `messages` with a user message.")
        read_problem(messages, getattr(self.options, "choices", None) or ())
        return self

    def _conversation(self) -> list[Any]:
        """`question` joins the messages here, since the graph would ignore it after a user's message."""
        messages: Any = add_messages([], self.messages)
        ends_with_user = bool(messages) and isinstance(messages[-1], HumanMessage)
        if "question" not in self.model_fields_set or (ends_with_user and not self.question.strip()):
            return list(messages)
        return [*messages, HumanMessage(self.question)]

    def as_input(self) -> dict[str, Any]:
        options = self.options and self.options.model_dump(exclude_unset=True)
        return {"messages": self._conversation(), "options": options}


def query_type(settings: Settings) -> type[Query]:
    """A Query whose options name only the graph's candidates and styles, and can only lower its budget."""
    limits: dict[str, Any] = {}
    for name, limit in settings.budget or Budget():
        number = int if Budget.model_fields[name].annotation is int else float
        limits[name] = (number, Field(default=limit, gt=0, le=limit) if limit else _optional(gt=0))
    styles: Any = Literal[tuple(settings.nameable)]
    names: Any = Literal[tuple(settings.ladder.by_name)]

    def check_options(options: BaseModel) -> BaseModel:
        settings.read_options(options.model_dump(exclude_unset=True))
        return options

    options = create_model(
        "Options",
        __base__=Form,
        __doc__="Settings for this request.",
        candidate=(names, _optional()),
        style=(styles, _optional()),
        kind=(Kind, _optional()),
        effort=(Effort, _optional()),
        budget=(create_model("Budget", __base__=Record, **limits), _optional()),
        choices=(list[str], _optional(max_length=MAX_CHOICES)),
        max_output_tokens=(int, _optional(gt=0)),
    )
    checked = Annotated[options, AfterValidator(check_options)]  # type: ignore[valid-type]
    return create_model("Query", __base__=Query, __doc__=Query.__doc__, options=(checked, _optional()))
