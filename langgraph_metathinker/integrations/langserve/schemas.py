"""What a client may send to one graph, and what it gets back."""

from typing import Any, Literal, Self

from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.graph import add_messages
from langserve import CustomUserType
from pydantic import BaseModel, Field, create_model, model_validator
from pydantic.json_schema import SkipJsonSchema

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.integrations.langserve.messages import ClientMessage
from langgraph_metathinker.nodes.setup import Setup
from langgraph_metathinker.problem import MAX_CHOICES, MAX_HISTORY_MESSAGES, read_problem
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.vocabulary import Effort, Kind, Record


class Query(Record, CustomUserType):
    """Send `question`, or `messages` that end with the user's."""

    question: str | SkipJsonSchema[None] = Field(default_factory=lambda: None)  # see _optional
    messages: list[ClientMessage] = Field(default=[], max_length=MAX_HISTORY_MESSAGES, fail_fast=True)
    options: Any = None

    @model_validator(mode="after")
    def _has_a_question(self) -> Self:
        """Refuse here what the graph would, as by then it is too late for a 422."""
        messages: Any = add_messages([], self.messages)
        if not (messages and isinstance(messages[-1], HumanMessage)):
            if self.question is None:
                raise ValueError(
                    "There is no question: pass `question`, or end `messages` with a user message."
                )
            messages.append(HumanMessage(self.question))
        read_problem(messages, getattr(self.options, "choices", None) or ())
        return self

    def as_input(self) -> dict[str, Any]:
        options = self.options and self.options.model_dump(exclude_unset=True, exclude_none=True)
        return {"question": self.question, "messages": self.messages, "options": options}


class Result(BaseModel):
    messages: list[AnyMessage]
    reasoning: Reasoning


class StructuredResult(Result):
    structured_response: Any


def query_type(setup: Setup) -> type[Query]:
    """A Query whose options name only the graph's styles, and can only lower its budget."""
    limits: dict[str, Any] = {
        name: (Budget.model_fields[name].annotation, Field(default=limit, gt=0, le=limit))
        for name, limit in setup.budget
    }
    options = create_model(
        "Options",
        __base__=Record,
        __doc__="Settings for this request.",
        style=_optional(Literal[tuple(setup.nameable)]),
        kind=_optional(Kind),
        effort=_optional(Effort),
        budget=_optional(create_model("Budget", __base__=Record, **limits)),
        choices=_optional(list[str], max_length=MAX_CHOICES),
    )
    return create_model("Query", __base__=Query, __doc__=Query.__doc__, options=_optional(options))


def _optional(annotation: Any, **constraints: Any) -> Any:
    """Null is accepted, but kept out of the schema: the playground will not send a form that has one."""
    return annotation | SkipJsonSchema[None], Field(default_factory=lambda: None, **constraints)
