"""ChatMetaThinker in place of an app's model: each provider gets what it would have got without us."""

import json
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel

from langgraph_metathinker import ChatMetaThinker, Verdict
from tests.integrations.strict_providers import STRICT, strict
from tests.integrations.support import EGGS, PUZZLE, both_ways, invoke, stream
from tests.mock_provider import Fail, MockProvider, Say
from tests.production.wires import WIRES, serving

# Ids differ from run to run, and Claude's signatures cover them.
_ID = re.compile(r"(call|toolu|rs)[-_]\d+|[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{64}")
LOOKS = Say("", tool_call=("look", {"name": "eggs"}))
MARKED = {"type": "text", "text": "Count things.", "cache_control": {"type": "ephemeral"}}


@tool
def look(name: str) -> str:
    """Look something up."""
    return f"There are 15 {name}."


class Count(BaseModel):
    """How many there are."""

    count: int


def ours(model, **arguments):
    return ChatMetaThinker(candidates=[model], **arguments)


def with_a_cheaper_one(model):
    return ChatMetaThinker(candidates=[MockProvider("").model(model="unused"), model])


def bodies(server):
    return [json.loads(_ID.sub("id", json.dumps(request.body))) for request in server.requests]


async def sent_and_returned(mock, use):
    """What the provider gets and the app is given: without us, and then with us."""
    seen = []
    for wrap in (lambda model: model, with_a_cheaper_one):
        with mock() as (server, model):
            result = await use(wrap(model))
        seen.append((bodies(server), result))
    return seen


@both_ways
@pytest.mark.parametrize("provider", STRICT)
async def test_an_agents_requests_are_unchanged(provider, way):
    async def use(model):
        agent = create_agent(model, [look], system_prompt="Count things.")
        messages = (await invoke(way, agent, {"messages": [("user", EGGS)]}))["messages"]
        messages = (await invoke(way, agent, {"messages": [*messages, ("user", PUZZLE)]}))["messages"]
        return [message.text for message in messages]

    before, after = await sent_and_returned(lambda: strict(provider, [LOOKS, "15", "No."]), use)
    assert before == after and len(after[0]) == 3


@pytest.mark.parametrize("provider", STRICT)
@pytest.mark.parametrize("strategy", [lambda schema: schema, ProviderStrategy, ToolStrategy])
async def test_an_agents_schema_is_unchanged(provider, strategy):
    def script(request):
        is_tool = '"name": "Count"' in json.dumps(request.body.get("tools"))
        return Say("", tool_call=("Count", {"count": 15})) if is_tool else '{"count": 15}'

    async def use(model):
        agent = create_agent(model, [look], response_format=strategy(Count))
        return agent.invoke({"messages": [("user", EGGS)]})["structured_response"]

    before, after = await sent_and_returned(lambda: strict(provider, script), use)
    assert before == after and after[1] == Count(count=15)


@pytest.mark.parametrize("provider", STRICT)
@pytest.mark.parametrize("method", [None, "function_calling", "json_schema"])
async def test_structured_output_is_asked_for_as_the_model_would(provider, method):
    def script(request):
        return Say("", tool_call=("Count", {"count": 15})) if "tools" in request.body else '{"count": 15}'

    async def use(model):
        return model.with_structured_output(Count, **({"method": method} if method else {})).invoke(EGGS)

    before, after = await sent_and_returned(lambda: strict(provider, script), use)
    assert before == after and after[1] == Count(count=15)


@both_ways
@pytest.mark.parametrize("provider", WIRES)
async def test_a_stream_is_unchanged(provider, way):
    async def use(model):
        chunks = await stream(way, model, [SystemMessage("Count things."), HumanMessage(EGGS)])
        whole = sum(chunks[1:], chunks[0])
        return [chunk.text for chunk in chunks if chunk.text], whole.usage_metadata["total_tokens"]

    settings = {"stream_usage": True} if provider == "openai" else {}
    before, after = await sent_and_returned(lambda: serving(provider, "It is 15.", **settings), use)
    assert before == after and after[1][0] == ["It ", "is ", "15."]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_cache_markers_strictness_and_settings_are_unchanged(provider):
    async def use(model):
        bound = model.bind_tools([look], tool_choice="look", strict=True, parallel_tool_calls=False)
        messages = [SystemMessage([MARKED]), HumanMessage(EGGS, name="ana")]
        return bound.invoke(messages, temperature=0.3, stop=["END"]).text

    before, after = await sent_and_returned(lambda: serving(provider, "15"), use)
    assert before == after and "cache_control" in json.dumps(after[0])


def test_a_reply_that_is_cut_off_is_not_parsed_as_a_whole():
    with MockProvider(Say('{"names": ["a", "b', finish="length")) as provider:
        schema = {"title": "Names", "type": "object", "properties": {"names": {"type": "array"}}}
        with pytest.raises(OutputParserException, match="not whole JSON"):
            ours(provider.model()).with_structured_output(schema).invoke(EGGS)


def laddered(provider):
    models = [provider.model(model=name) for name in ("small", "large")]
    return ChatMetaThinker(candidates=models, checkers=[lambda problem, answer: Verdict(answer == "15")])


@both_ways
async def test_an_app_sees_one_call_with_the_tokens_of_every_attempt(way):
    class Calls(BaseCallbackHandler):
        started = 0

        def on_chat_model_start(self, *args, **kwargs):
            self.started += 1

    calls = Calls()
    with MockProvider(["It is 14", "15"]) as provider, get_usage_metadata_callback() as counter:
        reply = await invoke(way, laddered(provider), EGGS, {"callbacks": [calls]})
    spent = sum(request.input_tokens + request.output_tokens for request in provider.requests)
    counted = sum(usage["total_tokens"] for usage in counter.usage_metadata.values())
    assert (reply.text, calls.started) == ("15", 1)
    assert reply.usage_metadata["total_tokens"] == counted == spent


def test_a_trace_has_each_attempt_under_the_call():
    with MockProvider(["14", "15"]) as provider, collect_runs() as collected:
        laddered(provider).invoke(EGGS)
    (run,) = collected.traced_runs
    assert run.name == "ChatMetaThinker"
    assert [child.metadata["metathinker_candidate"] for child in run.child_runs] == ["small", "large"]


@both_ways
async def test_an_agents_stream_has_the_reply_once_and_no_rejected_text(way):
    with MockProvider(["14", "15"]) as provider:
        agent = create_agent(laddered(provider))
        events = await stream(way, agent, {"messages": [("user", EGGS)]}, stream_mode="messages")
    assert "".join(message.text for message, _ in events) == "15"


@both_ways
async def test_a_stream_fails_over_before_its_first_token(way):
    with MockProvider([Fail(503), "It is 15."]) as provider:
        model = ChatMetaThinker(candidates=[provider.model(model=name) for name in "ab"], effort="low")
        chunks = await stream(way, model, EGGS)
    assert [chunk.text for chunk in chunks if chunk.text] == ["It ", "is ", "15."]
    assert chunks[-1].response_metadata["reasoning"]["candidate"] == "b"


def test_a_bare_question_gets_a_style_or_a_domain_only_if_asked(provider):
    def style(question, **arguments):
        return ours(provider.model(), **arguments).invoke(question).response_metadata["reasoning"]["style"]

    assert (style(EGGS), style(PUZZLE), style(EGGS, selector="auto")) == ("none", "none", "sot")


def test_the_record_has_an_id_and_the_features_name(provider):
    model = ours(provider.model())
    first, second = model.batch([EGGS, EGGS], {"metadata": {"feature": "triage"}})
    records = [reply.response_metadata["reasoning"] for reply in (first, second)]
    assert [record["feature"] for record in records] == ["triage", "triage"]
    assert records[0]["id"] != records[1]["id"]


def test_a_misspelt_argument_is_refused(provider):
    with pytest.raises(ValueError, match="rolout"):
        ours(provider.model(), rolout=0.1)


def test_the_models_own_metadata_may_name_the_feature(provider):
    model = ours(provider.model(), metadata={"feature": "triage"})
    replies = [model.invoke(EGGS), model.invoke(EGGS, {"metadata": {"feature": "reply"}})]
    assert [reply.response_metadata["reasoning"]["feature"] for reply in replies] == ["triage", "reply"]


@both_ways
async def test_with_streaming_turned_off_a_stream_is_one_message(provider, way):
    provider.script = "Fifteen are left."
    chunks = await stream(way, ours(provider.model(), disable_streaming=True), EGGS)
    assert [chunk.text for chunk in chunks] == ["Fifteen are left."]


def test_tokens_are_counted_as_the_baseline_counts_them():
    baseline = FakeListChatModel(responses=["Done."], custom_get_token_ids=lambda text: [0] * len(text))
    model, messages = ours(baseline), [HumanMessage(EGGS)]
    assert model.get_num_tokens(EGGS) == len(EGGS)
    assert model.get_num_tokens_from_messages(messages) == baseline.get_num_tokens_from_messages(messages)


def test_an_error_in_the_arguments_shows_no_password():
    with pytest.raises(ValueError, match="There is no model") as raised:
        ChatMetaThinker(log="postgresql://a:hunter2@b/c")
    assert "hunter2" not in str(raised.value)


LABEL = {"title": "Label", "type": "object", "properties": {"label": {"type": "string"}}}


@pytest.mark.parametrize(
    ("reply", "arguments"),
    [
        ('{"label": "a late refund"}', {}),
        ("No call.", {"method": "function_calling"}),
        (Say("", tool_call=("Label", {"label": "refund"})), {"method": "function_calling"}),
    ],
    ids=["JSON", "no call", "a call"],
)
def test_structured_output_is_read_and_streamed_as_the_model_would(reply, arguments):
    with MockProvider(reply) as server:
        own, ours = (
            model.with_structured_output(LABEL, **arguments)
            for model in (server.model(), ChatMetaThinker(candidates=[server.model()]))
        )
        assert (ours.invoke(EGGS), list(ours.stream(EGGS))) == (own.invoke(EGGS), list(own.stream(EGGS)))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Say("Not that.", refusal=True), "refused"),
        (Say('{"label": "a', finish="length"), "not whole"),
    ],
)
def test_a_structured_stream_that_fails_says_why(reply, cause):
    with MockProvider(reply) as server, pytest.raises(OutputParserException, match=cause):
        list(ChatMetaThinker(candidates=[server.model()]).with_structured_output(LABEL).stream(EGGS))
