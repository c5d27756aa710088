"""Models inside `.bind()`, `.with_retry()`, `.with_fallbacks()` and the configurable wrappers."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ModelAPIError
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import ConfigurableField, RunnableLambda

from langgraph_metathinker import create_metathinker
from tests.mock_provider import KEY, Fail, MockProvider, Say
from tests.production.running import ainvoke, asking, counts, counts_of, invoke, stream
from tests.production.wires import serving

sync_and_async = pytest.mark.parametrize("run", [invoke, ainvoke])


def retrying(model, tries=3):
    return model.with_retry(stop_after_attempt=tries, wait_exponential_jitter=False)


def configurable(server, **settings):
    return init_chat_model(
        model_provider="openai", base_url=server.url, api_key=KEY, configurable_fields=["model"], **settings
    )


WRAPPED = {
    "bind": lambda server: server.model().bind(temperature=0),
    "bind a cap": lambda server: server.model().bind(max_tokens=9000),
    "bind the wire's cap": lambda server: server.model().bind(max_completion_tokens=9000),
    "extra_body": lambda server: server.model(extra_body={"max_completion_tokens": 9000}),
    "with_config": lambda server: server.model().with_config(tags=["mine"]),
    "with_retry": lambda server: retrying(server.model()),
    "with_fallbacks": lambda server: server.model().with_fallbacks([server.model()]),
    "all three": lambda server: retrying(server.model().bind(seed=1)).with_fallbacks([server.model()]),
    "configurable_fields": lambda server: server.model().configurable_fields(
        model_name=ConfigurableField("model")
    ),
    "init_chat_model": configurable,
    "init_chat_model, wrapped": lambda server: retrying(configurable(server, model="mock")),
}


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_a_wrapper_keeps_the_cap_and_streamed_usage(wrapper):
    with MockProvider("word " * 2000) as server:
        graph = create_metathinker(WRAPPED[wrapper](server))
        request = asking(style="cot", budget={"max_tokens": 200})
        reasoning = stream(graph, request, {"configurable": {"model": "chosen"}})["reasoning"]
    assert 100 < server.requests[0].cap < 200
    assert counts(reasoning["usage"]) == counts_of(server.requests)
    is_configurable = wrapper.startswith(("configurable", "init_chat_model"))
    assert server.requests[0].body["model"] == ("chosen" if is_configurable else "mock")


def test_the_users_model_is_left_as_it_was():
    with MockProvider("Answer: 7") as server:
        model = server.model(extra_body={"max_tokens": 9000})
        before = model.model_dump()
        invoke(create_metathinker(model), asking(budget={"max_tokens": 500}))
    assert server.requests[0].body["max_tokens"] < 500
    assert model.model_dump() == before


def test_a_cached_reply_is_not_reused_under_another_cap():
    with MockProvider("word " * 200 + "\nAnswer: 7") as server:
        model = server.model(cache=InMemoryCache())
        model.invoke("Hello")
        graph = create_metathinker(model)
        budgets = [{"max_tokens": 200}, {}, {}]
        answers = [invoke(graph, asking(style="cot", budget=each))["reasoning"]["answer"] for each in budgets]
    assert (answers, len(server.requests)) == ([None, "7", "7"], 3)


@sync_and_async
def test_a_fallback_is_counted_and_keeps_its_own_lower_cap(run):
    with (
        serving("openai", Fail(500)) as (_, first),
        serving("ollama", "Answer: 7", num_predict=50) as (server, second),
    ):
        reasoning = run(create_metathinker(first.with_fallbacks([second])), asking(style="cot"))["reasoning"]
    assert (reasoning["answer"], reasoning["stopped"], server.requests[0].cap) == ("7", None, 50)
    assert counts(reasoning["usage"]) == (2, server.requests[0].input_tokens, 2)


def test_a_retried_stream_is_charged_for_both_tries():
    with serving("openai", [Say("word " * 200, cut_after=100), "Answer: 7"]) as (server, model):
        reasoning = stream(create_metathinker(retrying(model)), asking())["reasoning"]
    calls, read, written = counts(reasoning["usage"])
    assert (reasoning["answer"], calls, reasoning["usage"]["estimated"]) == ("7", 2, True)
    assert read >= counts_of(server.requests)[1]
    assert written >= 102


@sync_and_async
def test_retries_end_at_max_calls(run):
    with serving("openai", Fail(500)) as (server, model), pytest.raises(ModelAPIError):
        run(create_metathinker(retrying(model, tries=10)), asking(style="cot", budget={"max_calls": 3}))
    assert len(server.requests) == 3


def test_any_other_runnable_is_counted_but_not_capped():
    with MockProvider("Answer: 7") as server:
        chain = RunnableLambda(lambda messages: messages) | server.model()
        reasoning = invoke(create_metathinker(chain), asking(style="cot"))["reasoning"]
    assert server.requests[0].cap is None
    assert counts(reasoning["usage"]) == counts_of(server.requests)


def test_a_model_that_returns_text_gets_a_clear_error():
    with pytest.raises(TypeError, match="returned str, not a message"):
        invoke(create_metathinker(FakeListLLM(responses=["Answer: 7"])), asking())
