"""Score the graph with LangSmith's `evaluate`. Run: python -m graphs.langsmith_evaluation

It uploads nothing. For an experiment, pass a data set's name as `data`,
the graph as the target, and no `upload_results`.
"""

from typing import Any
from uuid import uuid4

from langsmith import evaluate, tracing_context
from langsmith.schemas import Example

from graphs.metathinker import create_graph
from langgraph_metathinker.integrations.langsmith import correctness, cost, tokens

ANSWERS = {"Six eggs cost $3. What do ten cost?": "5", "Make 24 from 3 3 8 8": "8 / (3 - 8 / 3)"}


def answer(inputs: dict[str, Any]) -> dict[str, Any]:
    with tracing_context(enabled=False):  # `upload_results=False` would still post the graph's traces
        return create_graph().invoke(inputs)


if __name__ == "__main__":
    examples = [
        Example(id=uuid4(), inputs={"question": question}, outputs={"answer": expected})
        for question, expected in ANSWERS.items()
    ]
    for row in evaluate(answer, data=examples, evaluators=[correctness, cost, tokens], upload_results=False):
        print(row["example"].inputs, {each.key: each.score for each in row["evaluation_results"]["results"]})
