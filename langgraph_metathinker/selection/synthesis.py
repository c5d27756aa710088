"""Have a model write a new style. What it writes is validated data, and is never executed."""

import json
import re
from collections.abc import Container
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langgraph_metathinker.answers.fields import read_json_object
from langgraph_metathinker.calls import Call
from langgraph_metathinker.jobs import Steps
from langgraph_metathinker.models import ChatModel
from langgraph_metathinker.results import SOLVER, failures
from langgraph_metathinker.selection.base import Choice, Situation
from langgraph_metathinker.selection.excerpt import answering_call, excerpt
from langgraph_metathinker.styles import BUILT_IN, Search, Style
from langgraph_metathinker.vocabulary import Kind

MAX_SYNTHESIS_TOKENS = 300
MAX_DESCRIPTION = 300
MAX_INSTRUCTIONS = 2_000
MAX_WIDTH_OR_DEPTH = 10

_INSTRUCTIONS = """\
Design a way of reasoning for the question: a new one, or a blend of known ones. Do not answer the question.
Reply with one JSON object: "name", "description" (when the style suits) and "instructions" (what to do).
For trial and error, add "search", with "frontier", "width" (states kept) and "depth" (steps).
The frontier is "breadth", "depth", or "hybrid", which goes wide first and then deep."""
_REQUEST = "Design a new style that suits problems like this."
_EXAMPLE_QUESTION = f"Question: Seat six guests at a round table, with no rivals together.\n{_REQUEST}"
_EXAMPLE_STYLE = {
    "name": "tightest_first",
    "description": "arrangements with many constraints",
    "instructions": "Try several openings, then settle the most constrained part first.",
    "search": {"frontier": "hybrid", "width": 3, "depth": 6},
}


def synthesize(situation: Situation, kind: Kind, model: ChatModel | None) -> Steps[Choice | None]:
    """None if the budget has no room, or the reply is not a style."""
    tried = ", ".join(attempt["style"] for attempt in situation.attempts)
    # Told the failed styles' names, a small model hands one of them back.
    request = [excerpt(situation.problem), failures(situation.attempts), _REQUEST]
    messages = [
        SystemMessage(_INSTRUCTIONS),
        HumanMessage(_EXAMPLE_QUESTION),
        AIMessage(json.dumps(_EXAMPLE_STYLE)),
        HumanMessage("\n".join(filter(None, request))),
    ]
    call, caller = Call("synthesize", messages, MAX_SYNTHESIS_TOKENS, model=model), situation.caller
    if not caller.can_pay(call, keep=answering_call(situation.problem)):
        return None
    reply = yield from caller.ask(call)
    style = read_style(reply.text, situation.styles, caller.calls_left) if reply else None
    if style is None:
        return None
    cause = f"after {tried} failed" if tried else "as none on offer fits"
    return Choice(style, kind, f"The selector wrote {style.name} {cause}: {style.description}")


def read_style(reply: str, taken: Container[str], calls_left: int) -> Style | None:
    """The style that a reply defines, under a name of its own and clamped to the calls that are left."""
    written = read_json_object(reply) or {}
    name, description, instructions = (written.get(key) for key in ("name", "description", "instructions"))
    if isinstance(instructions, list) and all(isinstance(step, str) for step in instructions):
        instructions = "\n".join(instructions)
    if not (isinstance(name, str) and isinstance(description, str) and isinstance(instructions, str)):
        return None
    name = "_".join(re.findall(r"[^\W_]+", name))[:40]
    if not name or not instructions.strip():
        return None
    while name in taken or name in BUILT_IN or name == SOLVER:
        name += "_new"
    try:
        return Style(
            name=name,
            description=description[:MAX_DESCRIPTION],
            instructions=instructions[:MAX_INSTRUCTIONS],
            search=_clamped(written["search"], calls_left) if written.get("search") else None,
        )
    except ValueError:
        return None


def _clamped(search: Any, calls_left: int) -> Search:
    if not isinstance(search, dict):
        raise ValueError("search settings must be an object")
    most = max(min(MAX_WIDTH_OR_DEPTH, calls_left), 1)
    settings = {key: search[key] for key in Search.model_fields if search.get(key) is not None}
    sizes = {key: min(value, most) for key, value in settings.items() if isinstance(value, int | float)}
    checked = Search.model_validate(settings | sizes)
    return checked.model_copy(
        update={"width": min(checked.width, most), "depth": checked.depth and min(checked.depth, most)}
    )
