"""Made-up collect files of several candidates, and a model that plays their replies back."""

import random

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker import Candidate, Price, create_metathinker
from tests.selection.replies import DISTANCE, MONEY

PRICES = {"tiny": 0.5, "small": 1, "large": 20, "huge": 80}
"""Dollars for a million input tokens. Output costs four times as much."""
INPUT_TOKENS = 100
POEM, CODE = (
    "Write a poem about {} red roses and {} bees.",
    "Write a Python script that backs up {} of {} files.",
)


def response(name, text, tokens=50, **fields):
    cost = PRICES.get(name, 1) * (INPUT_TOKENS + 4 * tokens) / 1e6
    return {"text": text, "input_tokens": INPUT_TOKENS, "output_tokens": tokens, "cost": cost, **fields}


def questions(count, respond, template=MONEY, seed=0):
    """`respond(gold, chance)` gives a row's responses."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        a, b = chance.randrange(10, 900), chance.randrange(2, 900)
        rows.append(
            {"question": template.format(a, b), "answer": str(a + b), "responses": respond(a + b, chance)}
        )
    return rows


def knows_its_limits(gold, chance):
    """`small` is right 70% of the time and says when. `tiny` guesses, and `large` is nearly always right."""
    is_sure = chance.random() < 0.7
    return {
        "tiny": response("tiny", f"Answer: {gold + (chance.random() > 0.1) * 3}\nConfidence: 90"),
        "small": response("small", f"Answer: {gold + (not is_sure)}\nConfidence: {95 if is_sure else 40}"),
        "large": response("large", f"Answer: {gold + (chance.random() > 0.97) * 2}\nConfidence: 90"),
    }


def runs_away(gold, chance):
    """`think` is right in some 6,000 tokens, but one time in eight it takes 40,000 and is wrong."""
    is_lost = chance.random() < 0.125
    tokens = 40_000 if is_lost else chance.randrange(5000, 7000)
    return {
        "off": response("off", f"Answer: {gold + (chance.random() > 0.4)}"),
        "think": response("think", f"Answer: {gold + 2 * is_lost}", tokens),
    }


def by_chance(**accuracies):
    """Nothing tells a right reply from a wrong one."""

    def respond(gold, chance):
        return {
            name: response(name, f"Answer: {gold + (chance.random() >= share)}")
            for name, share in accuracies.items()
        }

    return respond


def open_requests(count):
    """Both candidates write good poems, and only `large` writes good code."""
    return [
        {
            "question": template.format(index + 2, index + 30),
            "responses": {
                "small": response("small", "Here is a short one.", correct=template == POEM),
                "large": response("large", "Here is a fine one.", correct=True),
            },
        }
        for index in range(count // 2)
        for template in (POEM, CODE)
    ]


def by_topic(count):
    """`small` is right about money and wrong about distance."""
    return [
        *questions(count // 2, by_chance(small=1, large=1), MONEY),
        *questions(count // 2, by_chance(small=0, large=1), DISTANCE),
    ]


class Playback(BaseChatModel):
    """Gives one response, cut off at `max_tokens`. A response that is an exception is raised."""

    response: object
    calls: list
    max_tokens: int | None = None

    @property
    def _llm_type(self):
        return "playback"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.calls.append({"messages": messages, "max_tokens": self.max_tokens})
        if isinstance(self.response, Exception):
            raise self.response
        tokens = min(self.response["output_tokens"], self.max_tokens or 2**31)
        is_whole = tokens == self.response["output_tokens"]
        message = AIMessage(
            self.response["text"] if is_whole else "",
            usage_metadata={
                "input_tokens": INPUT_TOKENS,
                "output_tokens": tokens,
                "total_tokens": INPUT_TOKENS + tokens,
            },
            response_metadata={"finish_reason": "stop" if is_whole else "length"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def candidates(**responses):
    """Each response is a text, a `response(...)` or an exception."""
    return [
        Candidate(
            Playback(response=response(name, each) if isinstance(each, str) else each, calls=[]),
            name=name,
            price=Price(input=PRICES.get(name, 1), output=4 * PRICES.get(name, 1)),
        )
        for name, each in responses.items()
    ]


def graph_of(router, responses, **settings):
    return create_metathinker(candidates(**responses), selector=router, **settings)
