"""Evaluators for `langsmith.evaluate`, whose target is a graph or returns a graph's output."""

from typing import Any

from langgraph_metathinker.answers import final_answer, is_right

__all__ = ["correctness", "cost", "tokens"]


def correctness(
    outputs: dict[str, Any], reference_outputs: dict[str, Any], inputs: dict[str, Any] | None = None
) -> dict[str, Any]:
    """True for the example's `answer`, however it is written, or a verified solution to a puzzle.

    Args:
        outputs: The graph's output.
        reference_outputs: The example's outputs. An `answer` of None stands for a puzzle with no solution.
        inputs: The example's inputs. Their `question` may say which unit a bare reference is in.
    """
    if "answer" not in (reference_outputs or {}):
        raise ValueError('The example has no reference: give it outputs={"answer": ...}.')
    reasoning, expected = _reasoning(outputs), reference_outputs["answer"]
    if reasoning is None:
        return {"key": "correctness", "score": False, "comment": "The run failed."}
    answer, status = final_answer(reasoning), reasoning["status"]
    if expected is None:
        score = status == "unsolvable"
    else:
        # A puzzle has many solutions, and the reference is only one of them.
        solved = status == "verified" and reasoning["kind"] == "puzzle"
        question = str((inputs or {}).get("question", ""))
        score = solved or (answer is not None and is_right(answer, str(expected), question))
    return {"key": "correctness", "score": score}


def tokens(outputs: dict[str, Any]) -> dict[str, Any]:
    """The input and output tokens of every call in the turn, selection included.

    Args:
        outputs: The graph's output.
    """
    if (reasoning := _reasoning(outputs)) is None:
        return {"key": "tokens", "score": None, "comment": "The run failed."}
    return {
        "key": "tokens",
        "score": reasoning["usage"]["input_tokens"] + reasoning["usage"]["output_tokens"],
    }


def cost(outputs: dict[str, Any]) -> dict[str, Any]:
    """The dollars that the turn cost, selection included. There is no score if a price is unknown.

    Args:
        outputs: The graph's output.
    """
    if (reasoning := _reasoning(outputs)) is None:
        return {"key": "cost", "score": None, "comment": "The run failed."}
    if (dollars := reasoning["usage"].get("cost")) is None:
        return {"key": "cost", "score": None, "comment": "A price is unknown: give Candidate(price=...)."}
    # LangSmith rounds a score to four decimals, which would make a cheap turn free. The comment is exact.
    return {"key": "cost", "score": dollars, "comment": f"${dollars:.8f}"}


def _reasoning(outputs: dict[str, Any] | None) -> Any:
    """The output's `reasoning`, or None if the target raised."""
    if not outputs or not any(outputs.values()):
        return None
    if "reasoning" not in outputs:
        raise ValueError("The target's output has no `reasoning`: return the graph's whole output.")
    return outputs["reasoning"]
