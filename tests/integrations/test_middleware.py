from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import MetaThinkerMiddleware, Style, verify_game24
from langgraph_metathinker.styles import BUILT_IN
from tests.integrations.support import (
    EGGS,
    POEM,
    PUZZLE,
    SELECTION,
    SKETCH,
    both_ways,
    invoke,
    is_selection,
    thread,
)
from tests.mock_provider import Fail, Say

SHOP = "You work in a shop."
CHECK = Say("", tool_call=("verify_game24", {"expression": "4 * 6", "numbers": [4, 6]}))


def agent_on(provider, system_prompt=SHOP, **settings):
    return create_agent(
        provider.model(),
        [verify_game24],
        system_prompt=system_prompt,
        middleware=[MetaThinkerMiddleware(**settings)],
        checkpointer=InMemorySaver(),
    )


def ask(agent, question):
    return agent.invoke({"messages": [("user", question)]}, thread())


@both_ways
async def test_instructions_join_the_agents_own_prompt(provider, way):
    result = await invoke(way, agent_on(provider), {"messages": [("user", EGGS)]}, thread())

    (request,) = provider.requests
    system, question = request.messages
    assert system.startswith(SHOP) and BUILT_IN["sot"].instructions in system and question == EGGS
    assert "Answer:" not in request.text
    assert [message.text for message in result["messages"]] == [EGGS, SKETCH]
    assert (result["reasoning_style"]["kind"], result["reasoning_style"]["style"]) == ("arithmetic", "sot")


@both_ways
async def test_it_chooses_once_a_turn_and_tools_still_work(provider, way):
    provider.script = [SELECTION, CHECK, "Yes.", "Kind: math\nStyle: cot", CHECK, "Yes."]
    agent = agent_on(provider, selector="prompted")
    for style in ("cod", "cot"):
        result = await invoke(way, agent, {"messages": [("user", EGGS)]}, thread())

        selection, *calls = provider.requests[-3:]
        assert is_selection(selection) and "tools" not in selection.body
        assert all(call.text.count(BUILT_IN[style].instructions) == 1 for call in calls)
        assert all(call.body["tools"] and call.cap is None for call in calls)
        assert result["messages"][-2].text.startswith("Correct")
        assert result["reasoning_style"]["usage"]["input_tokens"] == selection.input_tokens


@pytest.mark.parametrize("checkpointer", [InMemorySaver, lambda: None], ids=["thread", "own history"])
@pytest.mark.parametrize("questions", [[EGGS, POEM, EGGS, EGGS], [POEM, EGGS, POEM]], ids=len)
def test_nothing_that_was_sent_is_ever_changed(provider, checkpointer, questions):
    provider.script = [CHECK, "Yes."] * len(questions)
    saver, history = checkpointer(), []
    middleware = [MetaThinkerMiddleware()]
    agent = create_agent(
        provider.model(), [verify_game24], system_prompt=SHOP, middleware=middleware, checkpointer=saver
    )
    for number, question in enumerate(questions):
        given = [*([] if saver else history), ("user", question)]
        history = agent.invoke({"messages": given}, thread())["messages"]
        sent = provider.requests[-2].last
        assert (BUILT_IN["sot"].instructions in sent) == (number > 0 and question == EGGS)
    assert len(provider.requests) == 2 * len(questions)
    for earlier, later in pairwise(request.body["messages"] for request in provider.requests):
        assert later[: len(earlier)] == earlier
    assert [message.text for message in history if message.type == "human"] == questions


def test_the_default_selector_makes_no_call_and_leaves_a_task_alone(provider):
    task = "Can you find out whether order 1182 has shipped yet?"
    ask(agent_on(provider), task)
    assert [request.messages for request in provider.requests] == [[SHOP, task]]


def test_the_users_selector_is_honoured_on_an_open_request(provider):
    verse = Style(name="verse", description="poems", instructions="Count the syllables.")
    for style in (verse, BUILT_IN["cot"]):
        result = ask(agent_on(provider, selector=lambda problem, style=style: style), POEM)
        assert result["reasoning_style"]["style"] == style.name
        assert style.instructions in provider.requests[-1].text


def test_a_thread_that_the_last_release_paused_in_a_turn_goes_on(provider):
    provider.script = [CHECK, "Yes."]
    agent = agent_on(provider)
    paused = agent.invoke({"messages": [("user", EGGS)]}, thread(), interrupt_before=["tools"])
    released = {key: paused["reasoning_style"][key] for key in ("kind", "style", "rationale", "instructions")}
    agent.update_state(thread(), {"reasoning_style": released}, as_node="model")
    assert agent.invoke(None, thread())["reasoning_style"]["candidate"] == "mock"


def test_an_open_request_gets_nothing(provider):
    result = ask(agent_on(provider), POEM)
    assert provider.requests[-1].messages == [SHOP, POEM]
    assert (result["reasoning_style"]["kind"], result["reasoning_style"]["style"]) == ("open", "direct")


def test_input_with_no_question_gets_nothing(provider):
    agent_on(provider).invoke({"messages": [("assistant", "Hello.")]}, thread())
    assert provider.requests[-1].messages == [SHOP, "Hello."]


def test_an_agent_without_a_prompt_gets_one(provider):
    ask(agent_on(provider, system_prompt=None), EGGS)
    assert provider.requests[-1].messages[0].startswith("How to reason")


def test_a_prompt_in_blocks_keeps_them(provider):
    block = {"type": "text", "text": SHOP, "cache_control": {"type": "ephemeral"}}
    ask(agent_on(provider, system_prompt=SystemMessage([block])), EGGS)
    own, added = provider.requests[-1].body["messages"][0]["content"]
    assert own == block and BUILT_IN["sot"].instructions in added["text"]


def test_a_style_of_the_users_can_be_chosen(provider):
    units = Style(name="units", description="quantities", instructions="Carry {units} through each step.")
    ask(agent_on(provider, styles=["cot", units], selector=lambda problem: "units"), EGGS)
    assert units.instructions in provider.requests[-1].messages[0]


def test_a_search_is_never_chosen(provider):
    assert (
        ask(agent_on(provider, selector=lambda problem: "aot"), PUZZLE)["reasoning_style"]["style"] == "cot"
    )
    with pytest.raises(ValueError, match=r"cannot run a search \(tot\)"):
        MetaThinkerMiddleware(styles=["cot", "tot"])


def test_a_failed_selector_call_does_not_stop_the_agent(provider):
    provider.script = [Fail(400), SKETCH]
    result = ask(agent_on(provider, selector="prompted"), EGGS)
    assert result["reasoning_style"]["style"] == "sot" and result["messages"][-1].text == SKETCH


def test_the_selector_is_not_streamed(provider):
    events = agent_on(provider, selector="prompted").stream(
        {"messages": EGGS}, thread(), stream_mode="messages"
    )
    assert "".join(message.text for message, _ in events) == SKETCH and len(provider.requests) == 2
