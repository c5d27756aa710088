"""Draw a run in the terminal."""

import re

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.cli.common import out
from langgraph_metathinker.results import Attempt, Progress, Reasoning, TreeNode

_COLOURS = {
    "verified": "green",
    "agreed": "green",
    "unsolvable": "green",
    "refuted": "red",
    "no_answer": "red",
}
_NODE_STYLES = {"win": "bold green", "expanded": "", "open": ""}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def progress(event: Progress) -> str:
    if event["type"] == "style_chosen":
        return f"Thinking with {event['style']} ({event['kind']})"
    if event["type"] == "search_stepped":
        reach = f"{event['states']} moves, depth {event['depth']}"
        return f"Searching with {event['style']}: {reach}, {_cost(event['usage'])}"
    return f"{event['style']}: {event['outcome']}"


def result(reply: str, reasoning: Reasoning) -> None:
    for attempt in reasoning["attempts"]:
        if "tree" in attempt:
            out.print(_tree(attempt["style"], attempt["tree"]), "")
    out.print(_text(reply.strip()), "", sep="\n", soft_wrap=True)

    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    facts.add_row("Kind", reasoning["kind"])
    facts.add_row("Style", reasoning["style"])
    facts.add_row("Why", _text(reasoning["rationale"]))
    if len(reasoning["attempts"]) > 1:
        facts.add_row("Attempts", _text("\n".join(map(_summary, reasoning["attempts"]))))
    if reasoning["kind"] != "open":
        facts.add_row("Answer", _text(reasoning["answer"] or "none"))
    facts.add_row("Status", _text(reasoning["status"], _COLOURS.get(reasoning["status"], "")))
    if reasoning["confidence"] is not None:
        facts.add_row("Confidence", f"{reasoning['confidence']:.0%}")
    if reasoning["stopped"] or reasoning["error"]:
        facts.add_row(
            "Stopped", _text(": ".join(filter(None, [reasoning["stopped"], reasoning["error"]])), "yellow")
        )
    facts.add_row("Cost", _cost(reasoning["usage"]))
    out.print(facts)


def _tree(style: str, nodes: list[TreeNode]) -> Tree:
    """Refused lines are counted, not drawn: a weak model writes many."""
    drawn = {0: Tree(_text(f"{style}: {nodes[0]['text']}", "bold"))}
    refused: dict[int, list[str]] = {}
    for node in nodes[1:]:
        parent, status = node["parent"] or 0, node["status"]
        if status in ("illegal", "repeat"):
            refused.setdefault(parent, []).append(status)
            continue
        notes = [] if node["score"] is None else [f"score {node['score']:g}"]
        notes += [status.replace("_", " ")] if status in ("pruned", "dead_end", "win") else []
        label = node["text"] + (f"  [{', '.join(notes)}]" if notes else "")
        drawn[node["id"]] = drawn[parent].add(_text(label, _NODE_STYLES.get(status, "dim")))
    for parent, statuses in refused.items():
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        drawn[parent].add(_text(f"dropped: {counts}", "dim"))
    return drawn[0]


def _summary(attempt: Attempt) -> str:
    return ", ".join(filter(None, [f"{attempt['style']}: {attempt['outcome']}", attempt.get("reason")]))


def _cost(usage: Usage) -> str:
    calls = f"{usage['calls']} call{'' if usage['calls'] == 1 else 's'}"
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    return f"{calls}, {tokens}{' (estimated)' if usage['estimated'] else ''}, {usage['seconds']:.1f} s"


def _text(text: str, style: str = "") -> Text:
    """A model's control characters must not reach the terminal."""
    return Text(_CONTROL.sub("", text), style)
