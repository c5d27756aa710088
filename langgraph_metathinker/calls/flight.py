"""One call on its way to a model, through whatever retries and fallbacks the model has."""

import sys
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from json import JSONDecodeError
from threading import Event
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from langgraph_metathinker.budget import Usage, add_usage
from langgraph_metathinker.calls.secrets import hide_keys
from langgraph_metathinker.calls.tries import Try
from langgraph_metathinker.calls.wrappers import with_innermost
from langgraph_metathinker.jobs import Job
from langgraph_metathinker.models import ChatModel


class _NoCallsLeft(BaseException):
    """Not an Exception, which a retry or a fallback would catch."""


class Flight:
    """Each try after the first takes a spare call from the budget. None starts once the job is abandoned."""

    def __init__(
        self, model: ChatModel, messages: Sequence[BaseMessage], take_spare_call: Callable[[], bool]
    ) -> None:
        self._model, self._messages, self._take_spare_call = model, messages, take_spare_call
        self._tries: list[Try] = []
        self._abandoned = Event()

    def job(self, config: RunnableConfig, seconds: float) -> Job:
        model: ChatModel = with_innermost(self._model, lambda inner: _Watched(inner, self))

        def run() -> AIMessage:
            with self._limits(seconds):
                return model.invoke(self._messages, config)

        async def arun() -> AIMessage:
            with self._limits(seconds):
                return await model.ainvoke(self._messages, config)

        return Job(run, arun, self._abandoned.set)

    def cost(self, outcome: AIMessage | Exception) -> Usage:
        tries = self._tries or [Try(self._model, self._abandoned)]
        return reduce(add_usage, [each.cost(self._messages, outcome) for each in tries])

    @contextmanager
    def trying(self, model: ChatModel) -> Iterator[Try]:
        if self._abandoned.is_set():
            raise CancelledError
        if self._tries and not self._take_spare_call():
            raise _NoCallsLeft
        self._tries.append(this := Try(model, self._abandoned))
        try:
            yield this
        except Exception as error:
            hide_keys(error, model)  # not every runnable tells its callbacks
            if isinstance(error, JSONDecodeError):  # most often a base URL that serves a web page
                error.args = (f"The provider's reply is not valid JSON: {error}",)
            this.error = error
            raise

    @contextmanager
    def _limits(self, seconds: float) -> Iterator[None]:
        try:
            with _rate_limit_waits_within(seconds):
                yield
        except _NoCallsLeft as stop:
            raise self._tries[-1].error or stop from None


class _Watched(Runnable[Any, AIMessage]):
    """Sits inside the wrappers, where it sees every try and they can no longer reorder the callbacks."""

    def __init__(self, model: ChatModel, flight: Flight) -> None:
        self.model, self.flight, self.name = model, flight, type(model).__name__

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with self.flight.trying(self.model) as this:
            return this.whole(self.model.invoke(input, this.first_in(config), **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with self.flight.trying(self.model) as this:
            return this.whole(await self.model.ainvoke(input, this.first_in(config), **kwargs))


def _rate_limit_waits_within(seconds: float) -> AbstractContextManager[None]:
    """Keeps OpenAI's SDK from sleeping past the deadline and then sending again. Older ones cannot."""
    budget = getattr(sys.modules.get("openai.lib"), "rate_limit_retry_budget", None)
    return budget(max(seconds, 0)) if budget else nullcontext()
