"""What a client may send to one graph, and what it gets back."""

from typing import Any, Literal, Self

from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.graph import add_messages
from langserve import CustomUserType
from pydantic import BaseModel, Field, create_model, model_validator

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.integrations.langserve.messages import ClientMessage
from langgraph_metathinker.problem import MAX_CHOICES, MAX_HISTORY_MESSAGES, read_problem
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.vocabulary import Effort, Kind, Record


class Form(Record):
    """Null means "not given". It is kept out of the schema, as the playground cannot draw or send it."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


def _optional(**constraints: Any) -> Any:
    return Field(default_factory=lambda: None, **constraints)  # a plain default would show in the schema


class Query(Form, CustomUserType):
    """Send `question`, or `messages` that end with the user's."""

    question: str = _optional()
    messages: list[ClientMessage] = Field(default=[], max_length=MAX_HISTORY_MESSAGES, fail_fast=True)
    options: Any = None

    @model_validator(mode="after")
    def _has_a_question(self) -> Self:
        """Refuse here what the graph would, as by then it is too late for a 422."""
        messages: Any = add_messages([], self.messages)
        if not (messages and isinstance(messages[-1], HumanMessage)):
            if "question" not in self.model_fields_set:
                raise ValueError(
                    "There is no question: pass `question`, or end `messages` with a user message."
                )
            messages.append(HumanMessage(self.question))
        read_problem(messages, getattr(self.options, "choices", None) or ())
        return self

    def as_input(self) -> dict[str, Any]:
        options = self.options and self.options.model_dump(exclude_unset=True)
        return {"question": self.question, "messages": self.messages, "options": options}


class Result(BaseModel):
    messages: list[AnyMessage]
    reasoning: Reasoning


class StructuredResult(Result):
    structured_response: Any


def query_type(settings: Settings) -> type[Query]:
    """A Query whose options name only the graph's styles, and can only lower its budget."""
    limits: dict[str, Any] = {
        name: (Budget.model_fields[name].annotation, Field(default=limit, gt=0, le=limit))
        for name, limit in settings.budget
    }
    styles: Any = Literal[tuple(settings.nameable)]
    options = create_model(
        "Options",
        __base__=Form,
        __doc__="Settings for this request.",
        style=(styles, _optional()),
        kind=(Kind, _optional()),
        effort=(Effort, _optional()),
        budget=(create_model("Budget", __base__=Record, **limits), _optional()),
        choices=(list[str], _optional(max_length=MAX_CHOICES)),
    )
    return create_model("Query", __base__=Query, __doc__=Query.__doc__, options=(options, _optional()))
