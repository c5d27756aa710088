"""Build a call's messages. Fixed text comes first, where providers and local runtimes can cache it."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from langgraph_metathinker.engines.task import Task

_RESULT = 'Use the question\'s language. Finish with a line that starts "Answer:" and gives only the result.'
_LETTER = 'Use the question\'s language. Finish with a line that starts "Answer:" and gives only the letter.'


def answer_format(task: Task) -> str:
    if task.problem.kind == "open":
        return ""
    return _LETTER if task.problem.choices else _RESULT


def prompt(
    task: Task, instructions: Sequence[str], examples: Sequence[tuple[str, str]], request: HumanMessage
) -> list[BaseMessage]:
    conversation = task.problem.conversation
    shown: list[BaseMessage] = []
    if conversation:  # as turns, the examples would pass for a part of the conversation
        instructions = [*instructions, *(f"\nExample:\n{question}\n{reply}" for question, reply in examples)]
    else:  # turns carry a format far better than an instruction does
        shown = [turn for question, reply in examples for turn in (HumanMessage(question), AIMessage(reply))]
    parts = ["\n".join(filter(None, instructions)), task.system_prompt, *task.problem.system_texts]
    system = "\n\n".join(filter(None, parts))
    return [*([SystemMessage(system)] if system else []), *shown, *conversation, request]
