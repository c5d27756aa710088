"""Tools for an agent. Bad arguments come back as a tool message, and do not end the agent's run."""

from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.graph.state import CompiledStateGraph
from pydantic import Field, StringConstraints

from langgraph_metathinker.answers import final_answer
from langgraph_metathinker.domains import game24
from langgraph_metathinker.problem import MAX_QUESTION_CHARACTERS
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.vocabulary import Record, explain

DESCRIPTION = (
    "Work out one self-contained question that needs careful reasoning: arithmetic, maths, logic or a "
    "puzzle. Returns the answer and how far it was checked."
)
_ASSURANCES = {
    "verified": "verified by code",
    "agreed": "two ways of reasoning agreed",
    "unchecked": "not checked",
}


class _ReasonArguments(Record):
    question: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUESTION_CHARACTERS),
        Field(description="The whole question, with every fact it needs and any choices as lettered lines."),
    ]


class _VerifyArguments(Record):
    expression: str = Field(description='For example "8 / (3 - 8 / 3)".')
    numbers: list[int] = Field(min_length=1, description="The hand, for example [3, 3, 8, 8].")
    target: int = Field(default=24, description="The value to reach.")


def create_reasoning_tool(
    graph: CompiledStateGraph[Any, Any, Any, Any], *, name: str = "reason", description: str = DESCRIPTION
) -> BaseTool:
    """Make a tool of a graph from `create_metathinker`. The tool message's artifact is `reasoning`.

    Args:
        graph: The graph to ask. Each call stands alone, whatever its checkpointer.
        name: The tool's name.
        description: Tells the agent when to call it.

    Example:
        tool = create_reasoning_tool(create_metathinker("openai:gpt-6-luna"))
        agent = create_agent("openai:gpt-6-luna", tools=[tool])
    """
    # Each call stands alone. The graph's own checkpointer would ask for a thread, and keep its history.
    threadless = graph.copy({"checkpointer": None})

    def reason(question: str, config: RunnableConfig) -> tuple[str, Reasoning]:
        return _result(threadless.invoke({"question": question}, config))

    async def areason(question: str, config: RunnableConfig) -> tuple[str, Reasoning]:
        return _result(await threadless.ainvoke({"question": question}, config))

    return StructuredTool(
        name=name,
        description=description,
        args_schema=_ReasonArguments,
        func=reason,
        coroutine=areason,
        response_format="content_and_artifact",
        handle_validation_error=_bad_arguments,
    )


def _result(output: dict[str, Any]) -> tuple[str, Reasoning]:
    reasoning: Reasoning = output["reasoning"]
    # With no answer the reply says why, and an open request's reply is the result.
    answer = final_answer(reasoning)
    if answer is None or reasoning["kind"] == "open":
        return str(output["messages"][-1].text), reasoning
    return f"Answer: {answer.stated} ({_ASSURANCES[reasoning['status']]})", reasoning


def _bad_arguments(error: Any) -> str:
    return f"Bad arguments. {explain(error)}"


def _verify(expression: str, numbers: list[int], target: int = 24) -> str:
    verdict = game24.verify(expression, numbers, target)
    if verdict.ok:
        return f"Correct: it uses each number once and makes {target}."
    return f"Wrong: the expression {verdict.reason}."


verify_game24: BaseTool = StructuredTool(
    name="verify_game24",
    description=(
        "Check a Game of 24 solution in exact arithmetic: each number used once, only + - * / and brackets."
    ),
    args_schema=_VerifyArguments,
    func=_verify,
    handle_validation_error=_bad_arguments,
)
