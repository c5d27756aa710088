"""Our overhead on a model that answers at once: `python -m benchmarks.speed`.

With `--litellm`, it compares the CPU of a request with that of LiteLLM's `Router`, on one mock server.
"""

import asyncio
import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from langgraph_metathinker import ChatMetaThinker, create_metathinker
from tests.mock_provider import KEY, MockProvider

QUESTION = "A baker makes 4 trays of 12 rolls and sells 29 of them. How many rolls are left?"
REPLY = "made = 4 * 12 = 48\nleft = 48 - 29 = 19\nAnswer: 19"
SMALL, LARGE = "gpt-4.1-mini", "gpt-4.1"
ROUNDS, CALLS_A_ROUND, CONCURRENT = 15, 20, 200

SHORT = [{"role": "system", "content": "You work in a bakery."}, {"role": "user", "content": QUESTION}]
LONG = [SHORT[0], *[SHORT[1], {"role": "assistant", "content": REPLY}] * 99, SHORT[1]]
PARAMETERS = {"type": "object", "properties": {"item": {"type": "string"}, "count": {"type": "integer"}}}
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": QUESTION, "parameters": PARAMETERS}}
    for n in range(30)
]
REQUESTS = {"2 messages": (SHORT, []), "200 messages and 30 tools": (LONG, TOOLS)}


class Fixed(BaseChatModel):
    model_name: str = LARGE
    seconds: float = 0
    max_tokens: int | None = None

    @property
    def _llm_type(self) -> str:
        return "fixed"

    def bind_tools(self, tools: Any, **settings: Any) -> Any:
        return self.bind(tools=tools, **settings)

    def _generate(self, *arguments: Any, **settings: Any) -> ChatResult:
        usage = {"input_tokens": 200, "output_tokens": 20, "total_tokens": 220}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(REPLY, usage_metadata=usage))])

    async def _agenerate(self, *arguments: Any, **settings: Any) -> ChatResult:
        await asyncio.sleep(self.seconds)
        return self._generate()


def compare(title: str, calls: Mapping[str, Callable[[], Any]]) -> None:
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            started = time.process_time()
            for _ in range(CALLS_A_ROUND):
                call()
            seconds[name].append((time.process_time() - started) / CALLS_A_ROUND)
    # The first round warms up.
    figures = (f"{name} {1000 * median(taken[1:]):.2f}" for name, taken in seconds.items())
    print(f"{title}, in ms of CPU: {', '.join(figures)}")


def call_of(model: BaseChatModel, messages: Any, tools: list[Any]) -> Callable[[], Any]:
    return partial((model.bind_tools(tools) if tools else model).invoke, convert_to_messages(messages))


async def at_once(graph: Any) -> float:
    started = time.monotonic()
    await asyncio.gather(*(graph.ainvoke({"messages": [("user", QUESTION)]}) for _ in range(CONCURRENT)))
    return time.monotonic() - started


def overhead() -> None:
    builders = {"the graph": create_metathinker, "create_agent": create_agent}
    question = {"messages": [("user", QUESTION)]}
    compare(
        "A question", {name: partial(build(Fixed()).invoke, question) for name, build in builders.items()}
    )
    ours = ChatMetaThinker(candidates=[Fixed(model_name=SMALL), Fixed()])
    for title, request in REQUESTS.items():
        compare(title, {"ChatMetaThinker": call_of(ours, *request), "the model": call_of(Fixed(), *request)})
    for name, build in builders.items():
        seconds = asyncio.run(at_once(build(Fixed(seconds=1))))
        print(f"{CONCURRENT} one-second calls at once, {name}: {seconds:.1f} s")


def serve(addresses: Any) -> None:
    with MockProvider(REPLY) as provider:
        addresses.put(provider.url)
        provider.stopping.wait()


def beside_litellm() -> None:
    """The mock has a process of its own, so that its CPU is not counted."""
    from litellm import Router

    addresses: Any = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(addresses,), daemon=True).start()
    url = addresses.get()
    models = [ChatOpenAI(model=name, base_url=url, api_key=KEY) for name in (SMALL, LARGE)]
    ours = ChatMetaThinker(candidates=models)
    router = Router(
        [
            {
                "model_name": name,
                "litellm_params": {"model": f"openai/{name}", "api_base": url, "api_key": KEY},
            }
            for name in (SMALL, LARGE)
        ],
        fallbacks=[{LARGE: [SMALL]}],
    )
    for title, (messages, tools) in REQUESTS.items():
        calls = {
            "ChatMetaThinker": call_of(ours, messages, tools),
            "LiteLLM's Router": partial(router.completion, LARGE, messages, tools=tools or None),
            "ChatOpenAI alone": call_of(models[-1], messages, tools),
        }
        compare(title, calls)


if __name__ == "__main__":
    beside_litellm() if "--litellm" in sys.argv else overhead()
