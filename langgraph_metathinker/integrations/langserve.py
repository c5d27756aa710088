"""Serve a graph with LangServe. Needs the `serve` extra."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.routing import APIRoute
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, get_config_list
from langchain_core.runnables.utils import AddableDict
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph import add_messages
from langgraph.graph.state import CompiledStateGraph
from langserve import CustomUserType, add_routes
from pydantic import AfterValidator, BaseModel, Field, ValidationError, create_model, model_validator
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.server import playground
from langgraph_metathinker.integrations.server.faults import explain_fault, log_fault
from langgraph_metathinker.integrations.server.guard import (
    in_own_task,
    read_json,
    read_key,
    require_key,
    unless_client_leaves,
)
from langgraph_metathinker.integrations.server.messages import ClientMessage, Form
from langgraph_metathinker.problem import MAX_CHOICES, MAX_HISTORY_MESSAGES, read_problem
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.vocabulary import Effort, Kind, Record

__all__ = ["add_metathinker_routes"]

MAX_BATCH_SIZE = 100
MAX_ERRORS_SHOWN = 20


def add_metathinker_routes(
    app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], *, path: str = ""
) -> None:
    """Add /invoke, /batch, /stream, /stream_events and /playground for a graph from `create_metathinker`.

    If METATHINKER_API_KEY is set, each of them asks for that key.

    Args:
        app: The app that gets the routes. Its other routes are left as they are.
        graph: A graph from `create_metathinker`.
        path: A prefix for the routes, such as "/think".

    Example:
        app = FastAPI()
        add_metathinker_routes(app, create_metathinker("openai:gpt-5.4-mini"), path="/think")
    """
    served = ServedGraph(graph)
    router = APIRouter(route_class=_guarded_route(served.InputType, read_key()))
    add_routes(
        router,
        served,
        path=path.rstrip("/"),
        config_keys=(),  # a client's config could name a thread, or a configurable model
        enabled_endpoints=[
            "invoke",
            "batch",
            "stream",
            "stream_events",
            "stream_log",
            "playground",
            "input_schema",
            "output_schema",
            "config_schema",
        ],
    )
    app.include_router(router)


def _guarded_route(query: type[BaseModel], key: str | None) -> type[APIRoute]:
    """The checks go in a route class, since middleware would also apply to the rest of the user's app."""
    single = create_model("Single", input=query)
    inputs = Field(min_length=1, max_length=MAX_BATCH_SIZE, fail_fast=True)
    batch = create_model("Batch", inputs=(list[query], inputs))  # type: ignore[valid-type]

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                require_key(request, key)
                if request.method != "POST":
                    return await handle(request)
                try:
                    body = await read_json(request)
                    _validate(body, batch if self.path.endswith("/batch") else single)
                except HTTPException as error:
                    wants_events = "text/event-stream" in request.headers.get("accept", "")
                    if wants_events and self.path.endswith("/stream_log"):
                        return playground.refusal(error)
                    raise
                body.pop("config", None)  # we use none of it, and LangServe fails on a null
                response = await unless_client_leaves(request, handle(_with_body(request, body)))
                if isinstance(response, EventSourceResponse):
                    response.body_iterator = _ending_cleanly(response.body_iterator)
                return response

            return guard

    return GuardedRoute


def _validate(body: Any, schema: type[BaseModel]) -> None:
    """LangServe would answer a bad batch with a 500, and repeat the whole input in a 422."""
    try:
        schema.model_validate(body)
    except ValidationError as error:
        findings = error.errors(include_url=False, include_context=False, include_input=False)
        raise HTTPException(422, findings[:MAX_ERRORS_SHOWN]) from None


def _with_body(request: Request, body: Any) -> Request:
    """A copy of a request whose body has been read, for LangServe to read again."""

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": to_json(body)}

    return Request(request.scope, receive)


async def _ending_cleanly(events: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """LangServe raises after its error event. That cuts the connection, and a browser may lose the end."""
    try:
        async for event in events:
            yield event
    except Exception as error:
        log_fault(error)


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


class Result(BaseModel):
    messages: list[AnyMessage]
    reasoning: Reasoning


class StructuredResult(Result):
    structured_response: Any


def query_type(settings: Settings) -> type[Query]:
    """A Query whose options name only the graph's candidates and styles, and can only lower its budget."""
    limits: dict[str, Any] = {}
    for name, limit in settings.budget:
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


class ServedGraph(Runnable[Query, dict[str, Any]]):
    """A graph as its clients see it: typed, with no threads, and with its working state hidden."""

    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        settings = settings_of_graph(graph)
        # All clients share one key, so any of them could read another's thread.
        self.graph: Any = graph.copy({"checkpointer": None})
        self.name = graph.name
        self._query = query_type(settings)
        self._result = StructuredResult if settings.formatter else Result

    @property
    def InputType(self) -> type[Query]:
        return self._query

    @property
    def OutputType(self) -> Any:
        return self._result

    def invoke(self, input: Query, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        return self._public(self.graph.invoke(input.as_input(), config))

    async def ainvoke(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        return self._public(await self.graph.ainvoke(input.as_input(), config))

    async def abatch(self, inputs: list[Query], config: Any = None, **kwargs: Any) -> list[dict[str, Any]]:
        """One failure fails the whole response, so a TaskGroup cancels the other runs to save their cost."""
        configs = get_config_list(config, len(inputs))
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(self.ainvoke(*each)) for each in zip(inputs, configs, strict=True)]
        return [run.result() for run in runs]

    async def astream(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Chunks that add up: `progress` events, the reply's `text`, and last what `invoke` returns."""
        modes = ["custom", "messages", "values"]
        keys = list(self._result.model_fields)
        output = {}
        stream = self.graph.astream(input.as_input(), config, stream_mode=modes, output_keys=keys)
        async with aclosing(in_own_task(stream)) as events:
            async for mode, event in events:
                if mode == "values":
                    output = event
                elif mode == "custom":
                    yield AddableDict(progress=[event])
                elif text := str(event[0].text):
                    yield AddableDict(text=text)
        yield AddableDict(output)

    async def astream_events(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        """Inner runs show when they start and end, but their data would give away prompts and state."""
        events = super().astream_events(*args, **kwargs)
        ending = []  # the graph ends before our last chunk, and clients read the result off the last event
        async with aclosing(events):
            async for event in events:
                is_reply = event["event"] == "on_chat_model_stream" and TAG_NOSTREAM not in event["tags"]
                if event["event"] == "on_chain_end" and not event["parent_ids"]:
                    ending.append(event)
                elif is_reply or not event["parent_ids"]:
                    yield event
                elif not event["event"].endswith("_stream"):
                    yield {**event, "data": {}}
        for event in ending:
            yield event

    def astream_log(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """The playground's stream. The page prints each chunk as it comes, so this sends only text."""
        return RunnableLambda(self._as_text, name="playground").astream_log(input, config, include_names=[])

    async def _as_text(self, query: Query, config: RunnableConfig) -> AsyncIterator[str]:
        gap = ""
        try:
            async for chunk in self.astream(query, config):
                if "text" in chunk:
                    gap = "\n\n"
                    yield chunk["text"]
                elif "reasoning" in chunk:
                    yield gap + playground.summary(chunk["reasoning"])
        except Exception as error:
            yield gap + explain_fault(error).message
            raise

    def _public(self, output: dict[str, Any]) -> dict[str, Any]:
        return {key: output[key] for key in self._result.model_fields}
