"""The selector that asks a model."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any, cast, get_args

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.answers.fields import read_fields, read_json_object
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.llm import Call
from langgraph_metathinker.models import ChatModel, load_model
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, failures
from langgraph_metathinker.selection.base import Choice, Selector, TurnView, by_table
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Search, Style
from langgraph_metathinker.vocabulary import Kind

NEW = "new"
MAX_SELECTION_TOKENS = 60

_SELECTION_PROMPT = """\
Decide how to think about the question. Do not answer it. Choose the cheapest style that will get it right.
Kinds: arithmetic (word problems), math (algebra and beyond), commonsense (everyday facts), \
logic (deduction), puzzle (trial and error), open (chat, writing, code, explanation).
{styles}
Reply with three short lines: Kind, Style, Why. The style is one of: {names}."""
_EXAMPLES: tuple[tuple[str, Kind, str, str], ...] = (
    ("Write a toast for my sister.", "open", "direct", "There is nothing to work out."),
    ("What cuts paper?\nA) glue\nB) scissors", "commonsense", "cod", "One fact settles it."),
    ("Find every integer n for which n^2 + 19 is a square.", "math", "cot", "It needs care."),
    ("Six eggs cost $3. What do ten cost?", "arithmetic", "sot", "Two sums settle it."),
)


class Prompted(Selector):
    """Ask a model for the kind, a style and a reason, in one short call.

    Args:
        model: Chooses in place of the graph's own model. It may be a cheaper one.
        synthesize: Lets it write a new style when none fits, or those tried have failed.
    """

    def __init__(self, model: str | Runnable[Any, Any] | None = None, synthesize: bool = True) -> None:
        self.model = None if model is None else load_model(model)
        self.synthesize = synthesize

    def choose(self, view: TurnView) -> Routine[Choice]:
        if view.recognised:
            return by_table(view, view.likely_kind, "Code recognised a puzzle that it can check")
        if view.kind == "open":
            return by_table(view, "open", "The request is open")
        messages = selection_prompt(view.problem, view.styles, self.synthesize)
        call = Call("select", messages, MAX_SELECTION_TOKENS, model=self.model)
        if not view.caller or not view.caller.can_pay(call, keep=answering_call(view.problem)):
            return _fallback(view, "The budget has no room for a selector call")
        reply = yield from view.caller.ask(call)
        kind, name, why = read_selection(reply.text if reply else "", [*view.styles, DIRECT.name, NEW])
        if kind == "open" and view.problem.choices and view.guess.sure:
            return _fallback(view, "The selector took a multiple-choice question for an open one")
        kind = view.kind or kind
        if name == NEW and self.synthesize and NEW not in view.styles:
            written = yield from synthesize(view, kind or view.closed_kind, self.model)
            return written or _fallback(view, "The selector's new style was not usable", kind)
        if name == DIRECT.name and kind is None:
            kind = view.likely_kind
        if kind == "open" and (name is None or name in BUILT_IN):
            return Choice(DIRECT, kind, why or "The selector found the request open.")
        if name is None or name not in view.styles:
            trouble = "named no style on offer" if kind else "could not be read"
            return _fallback(view, f"The selector's reply {trouble}", kind)
        return Choice(view.styles[name], kind or view.closed_kind, why or f"The selector chose {name}.")

    def new_style(self, view: TurnView) -> Routine[Choice | None]:
        return synthesize(view, view.likely_kind, self.model)


def selection_prompt(
    problem: Problem, styles: Mapping[str, Style], may_synthesize: bool
) -> list[BaseMessage]:
    offer = {name: style.description for name, style in {**styles, DIRECT.name: DIRECT}.items()}
    if may_synthesize:
        offer.setdefault(NEW, "only if no style above fits")
    listed = "\n".join(f"Style: {name} ({description})" for name, description in offer.items())
    messages: list[BaseMessage] = [
        SystemMessage(_SELECTION_PROMPT.format(styles=listed, names=", ".join(offer)))
    ]
    for question, kind, style, why in _EXAMPLES:
        if style in offer:
            messages += [HumanMessage(f"Question: {question}"), AIMessage(selection_reply(kind, style, why))]
    return [*messages, HumanMessage(excerpt(problem))]


def selection_reply(kind: Kind, style: str, why: str | None = None) -> str:
    """A reply in the form that the prompt asks for."""
    return f"Kind: {kind}\nStyle: {style}" + (f"\nWhy: {why}" if why else "")


def read_selection(reply: str, styles: Iterable[str]) -> tuple[Kind | None, str | None, str | None]:
    """The kind, the style's name and the reason, each None if the reply does not give it."""
    fields = read_fields(reply, ("kind", "style", "why", "reason", "rationale"))
    # Without labels, only a reply of a few words is safe to search: an essay mentions everything.
    bare = text if not fields and len((text := strip_thinking(reply)).split()) <= 4 else ""
    kind = _first_named(fields.get("kind", bare), get_args(Kind))
    name = _first_named(fields.get("style", bare), styles)
    return cast(Kind | None, kind), name, fields.get("why") or fields.get("reason") or fields.get("rationale")


def _first_named(text: str, names: Iterable[str]) -> str | None:
    words = _words(text)
    for long, short in _LONG_NAMES.items():
        words = words.replace(long, short)
    found = [(words.find(_words(name)), -len(name), name) for name in names if _words(name) in words]
    return min(found)[2] if found else None


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def _fallback(view: TurnView, reason: str, kind: Kind | None = None) -> Choice:
    kind = kind or view.likely_kind
    return by_table(view, kind, f"{reason}, so the fallback goes by the kind, {kind}")


_LONG_NAMES = {
    " chain of thought ": " cot ",
    " chain of draft ": " cod ",
    " sketch of thought ": " sot ",
    " tree of thoughts ": " tot ",
    " algorithm of thoughts ": " aot ",
    " common sense ": " commonsense ",
}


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


MAX_SYNTHESIS_TOKENS = 300
MAX_DESCRIPTION = 300
MAX_INSTRUCTIONS = 2_000
MAX_WIDTH_OR_DEPTH = 10

_SYNTHESIS_PROMPT = """\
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


def synthesize(view: TurnView, kind: Kind, model: ChatModel | None) -> Routine[Choice | None]:
    """None if the budget has no room, or the reply is not a style."""
    tried = ", ".join(attempt["style"] for attempt in view.attempts)
    # Told the failed styles' names, a small model hands one of them back.
    request = [excerpt(view.problem), failures(view.attempts), _REQUEST]
    messages = [
        SystemMessage(_SYNTHESIS_PROMPT),
        HumanMessage(_EXAMPLE_QUESTION),
        AIMessage(json.dumps(_EXAMPLE_STYLE)),
        HumanMessage("\n".join(filter(None, request))),
    ]
    call, caller = Call("synthesize", messages, MAX_SYNTHESIS_TOKENS, model=model), view.caller
    if not caller or not caller.can_pay(call, keep=answering_call(view.problem)):
        return None
    reply = yield from caller.ask(call)
    style = read_style(reply.text, view.styles, caller.calls_left) if reply else None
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
