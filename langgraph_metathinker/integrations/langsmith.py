"""Evaluators for `langsmith.evaluate`, whose target is a graph or returns a graph's output."""

from typing import Any

from langgraph_metathinker.answers import same_answer

__all__ = ["correctness", "tokens"]


def correctness(outputs: dict[str, Any], reference_outputs: dict[str, Any]) -> dict[str, Any]:
    """True for the example's `answer`, however it is written, or a verified solution to a puzzle.

    An `answer` of None stands for a puzzle with no solution.
    """
    if "answer" not in (reference_outputs or {}):
        raise ValueError('The example has no reference: give it outputs={"answer": ...}.')
    reasoning, expected = _reasoning(outputs), reference_outputs["answer"]
    if reasoning is None:
        return {"key": "correctness", "score": False, "comment": "The run failed."}
    answer, status = reasoning["answer"], reasoning["status"]
    if expected is None:
        score = status == "unsolvable"
    else:
        # A puzzle has many solutions, and the reference is only one of them.
        solved = status == "verified" and reasoning["kind"] == "puzzle"
        score = solved or (answer is not None and same_answer(answer, str(expected)))
    return {"key": "correctness", "score": score}


def tokens(outputs: dict[str, Any]) -> dict[str, Any]:
    """The input and output tokens of every call in the turn, selection included."""
    if (reasoning := _reasoning(outputs)) is None:
        return {"key": "tokens", "score": None, "comment": "The run failed."}
    return {
        "key": "tokens",
        "score": reasoning["usage"]["input_tokens"] + reasoning["usage"]["output_tokens"],
    }


def _reasoning(outputs: dict[str, Any] | None) -> Any:
    """None if the target raised."""
    if not outputs or not any(outputs.values()):
        return None
    if "reasoning" not in outputs:
        raise ValueError("The target's output has no `reasoning`: return the graph's whole output.")
    return outputs["reasoning"]
