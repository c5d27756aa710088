"""Keep choosing cheap: a selector reads an excerpt, and never spends what the answer needs."""

from langgraph_metathinker.calls import Call
from langgraph_metathinker.problem import Problem

MAX_QUESTION = 2_000
MAX_EARLIER_TURN = 400
EARLIER_TURNS = 2
TOKENS_KEPT_FOR_ANSWER = 500


def excerpt(problem: Problem) -> str:
    """The question, after enough of the conversation to make sense of a follow-up."""
    earlier = [
        f"Earlier {'question' if turn.type == 'human' else 'reply'}: {_clipped(turn.text, MAX_EARLIER_TURN)}"
        for turn in problem.conversation[-EARLIER_TURNS:]
    ]
    return "\n".join([*earlier, f"Question: {_clipped(problem.text, MAX_QUESTION)}"])


def answering_call(problem: Problem) -> Call:
    """Stands for the attempt to come, when a selector asks whether the budget can pay for both."""
    return Call("reason", [*problem.history, problem.as_message()], TOKENS_KEPT_FOR_ANSWER)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} [...] {text[-length // 2 :]}"
