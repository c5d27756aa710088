"""A LangChain chat model that chooses among other models for each request."""

import json
import logging
from collections.abc import Callable, Sequence
from operator import itemgetter
from os import PathLike
from typing import Any, cast

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import LangSmithParams, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.output_parsers import (
    BaseCumulativeTransformOutputParser,
    JsonOutputParser,
    PydanticOutputParser,
)
from langchain_core.outputs import Generation
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableMap,
    RunnablePassthrough,
)
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import ConfigDict, Field, PrivateAttr, model_validator
from pydantic_core import to_json

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.chat_format import tool_to_json
from langgraph_metathinker.graph import loop
from langgraph_metathinker.graph.respond import labels
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.providers import Provider, providers_of
from langgraph_metathinker.models.relay import OnChunk, Relay, label_run
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.request import Request
from langgraph_metathinker.settings import Settings, load_settings
from langgraph_metathinker.vocabulary import Effort, unknown

_ARGUMENTS = {
    *("config_file", "baseline", "log", "audit", "rollout", "styles", "selector", "effort", "budget"),
    *("checkers", "domains", "system_prompt", "response_format"),
}
_SAMPLING = ("temperature", "max_tokens", "top_p", "seed", "stop")
# Code that is written for any chat model passes these.
_CONNECTION = ("api_key", "timeout", "max_retries", "streaming")

logger = logging.getLogger("langgraph_metathinker")


class ChatMetaThinker(Relay):
    """Use it wherever the app used its chat model. A request goes to a candidate as it was written.

    It takes the arguments of `create_metathinker`, with the models as `candidates`. The reply is the
    provider's own, with the record in `response_metadata["reasoning"]` and the tokens of every call in
    `usage_metadata`. A call may take `options`, as the graph's input does.

    Example:
        model = ChatMetaThinker(config_file="tuned/metathinker.toml", log="requests.db")
        reply = model.invoke(messages, config={"metadata": {"feature": "triage"}})
        model.feedback(reply.response_metadata["reasoning"]["id"], score=1.0)
    """

    # A model's repr can show a key, and a log's URL a password.
    model_config = ConfigDict(hide_input_in_errors=True)
    candidates: Any = Field(default=None, repr=False, exclude=True)
    config_file: str | PathLike[str] | None = None
    baseline: str | None = None
    log: Any = Field(default=None, repr=False, exclude=True)
    audit: float | None = None
    rollout: float | None = None
    styles: Any = Field(default=None, repr=False)
    selector: Any = Field(default=None, repr=False, exclude=True)
    effort: Effort = "medium"
    budget: Budget | None = None
    checkers: Sequence[Callable[..., Any]] = ()
    domains: Sequence[Any] | None = None
    system_prompt: str | SystemMessage | None = Field(default=None, repr=False)
    response_format: Any = Field(default=None, repr=False)

    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: list[str] | None = None
    model_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Any other settings that the app gave its model. Like the five above, they go with every request."""

    _settings: Settings = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """LangChain would drop an unknown argument in silence, and a misspelt `rollout` would mean 1."""
        for name in sorted(given.keys() - cls.model_fields.keys()):
            if name not in _CONNECTION:
                raise unknown(
                    "argument", name, ["candidates", *sorted(_ARGUMENTS), *_SAMPLING, "model_kwargs"]
                )
            logger.warning("ChatMetaThinker ignores %s. Set it on each candidate's own model.", name)
        return given

    def model_post_init(self, context: Any) -> None:
        self._settings = load_settings(self.candidates, **{name: getattr(self, name) for name in _ARGUMENTS})

    @property
    def _llm_type(self) -> str:
        return "metathinker"

    @property
    def model_name(self) -> str:
        """The baseline's, as is the profile, so that an agent builds the request that it built before."""
        return self._baseline().name

    def _resolve_model_profile(self) -> ModelProfile | None:
        profile: Any = self._baseline().profile
        return profile or None

    def get_token_ids(self, text: str) -> list[int]:
        return list(self._baseline().model.get_token_ids(text))

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return int(self._baseline().model.get_num_tokens_from_messages(*args, **kwargs))

    def _baseline(self) -> Provider:
        return providers_of(self._settings.ladder.by_name[self._settings.baseline].model)[0]

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        name = kwargs.get("model") or self._settings.baseline
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": "metathinker", "ls_model_name": name}

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        """A trace has the tools in OpenAI's form, in which `tune` can replay them."""
        if "tools" in kwargs:
            kwargs["tools"] = list(map(tool_to_json, kwargs["tools"]))
        return super()._get_invocation_params(**self._call_settings({"stop": stop, **kwargs}))

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[Any, AIMessage]:
        """The tools are kept as they are, so that each provider writes them in its own way."""
        return self.bind(
            tools=list(tools), **kwargs, **({} if tool_choice is None else {"tool_choice": tool_choice})
        )

    def with_structured_output(
        self, schema: Any = None, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[Any, Any]:
        """Each candidate is asked as its own `with_structured_output` would ask it."""
        traced = {"kwargs": {"method": kwargs.get("method")}, "schema": schema}
        model = self.bind(structured_output={"schema": schema, **kwargs}, ls_structured_output_format=traced)
        is_class = isinstance(schema, type) and is_basemodel_subclass(schema)
        parser = _StructuredParser(model_class=schema if is_class else None, arguments=kwargs)
        if not include_raw:
            return model | parser
        parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")

    def feedback(self, id: str, score: float) -> None:
        """Score a reply from 0 to 1, by the `id` in its record.

        Raises:
            ValueError: There is no log, or the id or the score is not valid.
        """
        if self._settings.monitor is None:
            raise ValueError("Feedback needs a log: pass log=... to ChatMetaThinker.")
        self._settings.monitor.feedback(id, score)

    def answer(
        self, messages: list[BaseMessage], config: RunnableConfig, on_chunk: OnChunk | None, **kwargs: Any
    ) -> Routine[AIMessage]:
        given = self._call_settings(kwargs)
        tools, options = given.pop("tools", ()), given.pop("options", {})
        request = Request.of_call(messages, config, tools=tools, settings=given, options=options)
        reply = yield from self._answer(request, config, on_chunk)
        reasoning = reply.response_metadata["reasoning"]
        # Usage callbacks skip a reply that names no model, and LangSmith prices the run by that name.
        name = reply.response_metadata.setdefault("model_name", reasoning["candidate"] or self._llm_type)
        priced_as = {"ls_model_name": name, "ls_provider": reply.response_metadata.get("model_provider")}
        label_run(config, labels(reasoning) | {key: value for key, value in priced_as.items() if value})
        return reply

    def _answer(
        self, request: Request, config: RunnableConfig, on_chunk: OnChunk | None
    ) -> Routine[AIMessage]:
        return loop.run(self._settings, request, config, on_chunk=on_chunk)

    def _call_settings(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        layers = ({name: getattr(self, name) for name in _SAMPLING}, self.model_kwargs, kwargs)
        return {key: value for layer in layers for key, value in layer.items() if value not in (None, [])}


class _StructuredParser(BaseCumulativeTransformOutputParser[Any]):
    """Reads a tool call or JSON text, whichever the candidate that answered was asked for."""

    model_class: Any
    arguments: dict[str, Any]
    """Those of `with_structured_output`."""

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        message = cast(Any, result[0]).message
        calls = message.tool_calls
        if calls and self.arguments.get("tools"):  # it called one of the app's tools instead
            return None
        text = to_json(calls[0]["args"]).decode() if calls else message.text
        if partial and "reasoning" not in message.response_metadata:  # the record comes with the last chunk
            return (
                None
                if self.model_class
                else JsonOutputParser().parse_result([Generation(text=text)], partial=True)
            )
        if refusal := Reply.of(message).refusal:
            raise OutputParserException(f"The model refused: {refusal}")
        if text.lstrip().startswith(("{", "[")):
            _require_whole_json(text)
        elif self.arguments.get("method") == "function_calling" and not message.invalid_tool_calls:
            return None
        return self.parse(text)

    def parse(self, text: str) -> Any:
        if self.model_class:
            return PydanticOutputParser[Any](pydantic_object=self.model_class).parse(text)
        return JsonOutputParser().parse(text)


def _require_whole_json(text: str) -> None:
    """LangChain's parser would close a reply that was cut off, and pass a part for the whole."""
    try:
        json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except ValueError as error:
        raise OutputParserException(f"The reply is not whole JSON: {error}", llm_output=text) from None
