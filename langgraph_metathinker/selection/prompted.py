"""The selector that asks a model."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast, get_args

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.answers.fields import read_fields
from langgraph_metathinker.calls import Call
from langgraph_metathinker.jobs import Steps
from langgraph_metathinker.models import load_model
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import answered
from langgraph_metathinker.selection.base import Choice, Selector, Situation, by_table
from langgraph_metathinker.selection.excerpt import answering_call, excerpt
from langgraph_metathinker.selection.synthesis import synthesize
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Kind

NEW = "new"
MAX_SELECTION_TOKENS = 60
FAILURES_BEFORE_SYNTHESIS = 2

_INSTRUCTIONS = """\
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

    def choose(self, situation: Situation) -> Steps[Choice]:
        if situation.recognised:
            return by_table(situation, situation.likely_kind, "Code recognised a puzzle that it can check")
        if situation.kind == "open":
            return by_table(situation, "open", "The request is open")
        messages = selection_prompt(situation.problem, situation.styles, self.synthesize)
        call = Call("select", messages, MAX_SELECTION_TOKENS, model=self.model)
        if not situation.caller.can_pay(call, keep=answering_call(situation.problem)):
            return _fallback(situation, "The budget has no room for a selector call")
        reply = yield from situation.caller.ask(call)
        kind, name, why = read_selection(reply.text if reply else "", [*situation.styles, DIRECT.name, NEW])
        if kind == "open" and situation.problem.choices and situation.guess.sure:
            return _fallback(situation, "The selector took a multiple-choice question for an open one")
        kind = situation.kind or kind
        if name == NEW and self.synthesize and NEW not in situation.styles:
            written = yield from synthesize(situation, kind or situation.closed_kind, self.model)
            return written or _fallback(situation, "The selector's new style was not usable", kind)
        if name == DIRECT.name and kind is None:
            kind = situation.likely_kind
        if kind == "open" and (name is None or name in BUILT_IN):
            return Choice(DIRECT, kind, why or "The selector found the request open.")
        if name is None or name not in situation.styles:
            trouble = "named no style on offer" if kind else "could not be read"
            return _fallback(situation, f"The selector's reply {trouble}", kind)
        return Choice(
            situation.styles[name], kind or situation.closed_kind, why or f"The selector chose {name}."
        )

    def choose_again(self, situation: Situation) -> Steps[Choice | None]:
        attempts = situation.attempts
        next_on_offer = yield from super().choose_again(situation)
        stuck = not answered(attempts) and (
            next_on_offer is None or len(attempts) >= FAILURES_BEFORE_SYNTHESIS
        )
        if (
            not (self.synthesize and stuck)
            or situation.memo
            or any("definition" in each for each in attempts)
        ):
            return next_on_offer
        if written := (yield from synthesize(situation, situation.likely_kind, self.model)):
            return written
        if next_on_offer is None:
            return None
        rationale = f"The selector's new style was not usable. {next_on_offer.rationale}"
        return replace(next_on_offer, rationale=rationale, memo={"synthesis_failed": True})


def selection_prompt(
    problem: Problem, styles: Mapping[str, Style], may_synthesize: bool
) -> list[BaseMessage]:
    offer = {name: style.description for name, style in {**styles, DIRECT.name: DIRECT}.items()}
    if may_synthesize:
        offer.setdefault(NEW, "only if no style above fits")
    listed = "\n".join(f"Style: {name} ({description})" for name, description in offer.items())
    messages: list[BaseMessage] = [SystemMessage(_INSTRUCTIONS.format(styles=listed, names=", ".join(offer)))]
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


def _fallback(situation: Situation, reason: str, kind: Kind | None = None) -> Choice:
    kind = kind or situation.likely_kind
    return by_table(situation, kind, f"{reason}, so the fallback goes by the kind, {kind}")


_LONG_NAMES = {
    " chain of thought ": " cot ",
    " chain of draft ": " cod ",
    " sketch of thought ": " sot ",
    " tree of thoughts ": " tot ",
    " algorithm of thoughts ": " aot ",
    " common sense ": " commonsense ",
}
