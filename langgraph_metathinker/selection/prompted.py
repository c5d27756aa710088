"""The selector that asks a model to choose a style, or to write a new one."""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.answers import read_fields, read_json_object, strip_thinking
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Call
from langgraph_metathinker.models.ladder import load_ladder
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, failures
from langgraph_metathinker.selection.view import Plan, Selector, TurnView, by_table, in_prose, without_model
from langgraph_metathinker.styles import ADAPTIVE, BUILT_IN, DIRECT, TERSE, Search, Style
from langgraph_metathinker.vocabulary import Kind

NEW = "new"
MAX_SELECTION_TOKENS = 60

_SELECTION_PROMPT = """\
Decide how to think about the question. Do not answer it. Choose the cheapest style that will get it right.
Kinds: arithmetic (word problems), math (algebra and beyond), commonsense (everyday facts), \
logic (deduction), puzzle (trial and error), open (chat, writing, code, explanation, advice, \
a person's own situation, several questions).
{styles}
Reply with three short lines: Kind, Style, Why. The style is one of: {names}."""
_MODEL_PROMPT = """
Before Why, add a line Model, with the weakest model that will reply well: from 1 (small talk, simple \
writing) to {strongest} (hard work, or advice on health, law or money)."""
_HARD_OPEN_REQUEST = "My employer wants me to sign a non-compete clause today. What should I do?"
_EXAMPLES: tuple[tuple[str, Kind, str, str], ...] = (
    ("Write a toast for my sister.", "open", "direct", "There is nothing to work out."),
    ("What cuts paper?\nA) glue\nB) scissors", "commonsense", "cod", "One fact settles it."),
    ("Find every integer n for which n^2 + 19 is a square.", "math", "cot", "It needs care."),
    ("Six eggs cost $3. What do ten cost?", "arithmetic", "sot", "Two sums settle it."),
)


class Prompted(Selector):
    """Ask a model for the kind, a style and a reason, in one short call.

    With several candidates, it also says which of them should reply to an open request.

    Args:
        model: Chooses in place of the graph's cheapest candidate. A chat model, a name such as
            "openai:gpt-6-luna@low", or a Candidate.
        synthesize: Lets it write a new style when none fits, or those tried have failed.
    """

    picks_candidate = True

    def __init__(
        self, model: str | Runnable[Any, Any] | Candidate | None = None, synthesize: bool = True
    ) -> None:
        if isinstance(model, list | tuple):
            raise ValueError("Prompted takes one model, not a list. Give the list to create_metathinker.")
        self.rung = None if model is None else load_ladder(model).rungs[0]
        self.model = self.rung.model if self.rung else None
        self.synthesize = synthesize

    def choose(self, view: TurnView, candidates: Sequence[str] = ()) -> Routine[Plan]:
        # At low effort, or with a checker, a turn starts at the first candidate whatever the request.
        candidates = () if view.effort == "low" or view.has_checks else candidates
        if view.domain or view.is_plain or (view.kind == "open" and not candidates):
            return without_model(view)
        messages = selection_prompt(view.problem, view.styles, self.synthesize, candidates)
        call = Call("select", messages, MAX_SELECTION_TOKENS, rung=self.rung)
        if view.caller and view.caller.can_pay(call, keep=answering_call(view.problem)):
            reply = yield from view.caller.ask(call)
            text = reply.text if reply else ""
            plan = yield from self._plan_in(text, view)
        else:
            text, plan = "", _fallback(view, "The budget has no room for a selector call")
        if candidates and (plan.kind == "open" or plan.may_be_open):
            return _with_candidate(plan, text, candidates)
        return plan

    def new_style(self, view: TurnView) -> Routine[Plan | None]:
        return synthesize(view, view.likely_kind, self.rung)

    def _plan_in(self, reply: str, view: TurnView) -> Routine[Plan]:
        """What a reply chose, or a fallback where it cannot be followed."""
        kind, name, why = read_selection(reply, [*view.styles, DIRECT.name, NEW])
        if kind == "open" and view.problem.choices and view.guess.sure:
            return _fallback(view, "The selector took a multiple-choice question for an open one")
        kind = view.kind or kind
        if name == NEW and self.synthesize and NEW not in view.styles:
            written = yield from synthesize(view, kind or view.closed_kind, self.rung)
            if written is None:
                return _fallback(view, "The selector's new style was not usable", kind)
            return _fit_for_a_person(written, view)
        if name == DIRECT.name and kind is None:
            kind = view.likely_kind
        if kind == "open" and (name is None or name in BUILT_IN):
            return Plan(DIRECT, kind, why or "The selector found the request open.")
        if name is None or name not in view.styles:
            trouble = "named no style on offer" if kind else "could not be read"
            return _fallback(view, f"The selector's reply {trouble}", kind)
        plan = Plan(view.styles[name], kind or view.closed_kind, why or f"The selector chose {name}.")
        return _fit_for_a_person(plan, view)


def _fit_for_a_person(plan: Plan, view: TurnView) -> Plan:
    """Overrule a terse style and a forced answer line for a request that plainly needs prose."""
    plainly_open = view.guess.sure and view.likely_kind == "open"
    if view.kind or plan.kind == "open" or not (view.needs_prose or plainly_open):
        return plan
    if plan.style in TERSE:
        return in_prose(view).after(f"The choice was {plan.style.name}, which is too terse here.")
    return replace(plan, may_be_open=not plan.style.search)


def _fallback(view: TurnView, reason: str, kind: Kind | None = None) -> Plan:
    """The table's style for the kind that the selector named, or else what `auto` would choose."""
    if kind is None:
        return without_model(view).after(f"{reason}, so the fallback goes by the wording.")
    return _fit_for_a_person(
        by_table(view, kind, f"{reason}, so the fallback goes by the kind, {kind}"), view
    )


def _with_candidate(plan: Plan, reply: str, candidates: Sequence[str]) -> Plan:
    """The candidate that the reply numbers. If it cannot be read at all, the strongest."""
    fields = read_fields(reply, ("kind", "style", "model"))
    by_number = {str(number): name for number, name in enumerate(candidates, 1)}
    if not fields:
        name, why = candidates[-1], "No model was chosen, so it goes to {}."
    elif found := _first_named(fields.get("model", ""), [*candidates, *by_number]):
        name, why = found if found in candidates else by_number[found], "The selector chose {}."
    else:
        return plan
    return replace(plan, candidate=name, rationale=f"{plan.rationale} {why.format(name)}")


def selection_prompt(
    problem: Problem, styles: Mapping[str, Style], may_synthesize: bool, candidates: Sequence[str] = ()
) -> list[BaseMessage]:
    """The messages of a selector call. `adaptive` is not offered, since it only puts the choice off."""
    offer = {
        name: style.description
        for name, style in {**styles, DIRECT.name: DIRECT}.items()
        if style != ADAPTIVE
    }
    if may_synthesize:
        offer.setdefault(NEW, "only if no style above fits")
    listed = "\n".join(f"Style: {name} ({description})" for name, description in offer.items())
    system = _SELECTION_PROMPT.format(styles=listed, names=", ".join(offer))
    if candidates:
        system += _MODEL_PROMPT.format(strongest=len(candidates))
    messages: list[BaseMessage] = [SystemMessage(system)]
    for question, kind, style, why in _EXAMPLES:
        if style in offer:
            model = "Model: 1\n" if candidates else ""
            reply = selection_reply(kind, style, why).replace("Why:", f"{model}Why:")
            messages += [HumanMessage(f"Question: {question}"), AIMessage(reply)]
    if candidates:
        reply = f"Kind: open\nStyle: direct\nModel: {len(candidates)}\nWhy: A mistake would be costly."
        messages += [HumanMessage(f"Question: {_HARD_OPEN_REQUEST}"), AIMessage(reply)]
    return [*messages, HumanMessage(excerpt(problem))]


def selection_reply(kind: Kind, style: str, why: str | None = None) -> str:
    """A reply in the form that the prompt asks for."""
    return f"Kind: {kind}\nStyle: {style}" + (f"\nWhy: {why}" if why else "")


def read_selection(reply: str, styles: Iterable[str]) -> tuple[Kind | None, str | None, str | None]:
    """The kind, the style's name and the reason, each None if the reply does not give it."""
    fields = read_fields(reply, ("kind", "style", "why", "reason", "rationale"))
    # A reply without labels is searched only if it is a few words long: a longer one may mention any name.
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
    """An estimate of the reasoning call. A selector call is made only if the budget can pay for both."""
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


def synthesize(view: TurnView, kind: Kind, rung: Candidate | None) -> Routine[Plan | None]:
    """Have a model write a style for the question. None if there is no budget or no usable reply."""
    tried = ", ".join(attempt["style"] for attempt in view.attempts)
    # The failed styles' names are left out, or a small model would copy one of them.
    goal = view.domain.goal if view.domain else ""
    request = [excerpt(view.problem), goal, failures(view.attempts), _REQUEST]
    messages = [
        SystemMessage(_SYNTHESIS_PROMPT),
        HumanMessage(_EXAMPLE_QUESTION),
        AIMessage(json.dumps(_EXAMPLE_STYLE)),
        HumanMessage("\n".join(filter(None, request))),
    ]
    call, caller = Call("synthesize", messages, MAX_SYNTHESIS_TOKENS, rung=rung), view.caller
    if not caller or not caller.can_pay(call, keep=answering_call(view.problem)):
        return None
    reply = yield from caller.ask(call)
    style = read_style(reply.text, view.styles, caller.calls_left) if reply else None
    if style is None:
        return None
    cause = f"after {tried} failed" if tried else "as none on offer fits"
    return Plan(style, kind, f"The selector wrote {style.name} {cause}: {style.description}")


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
