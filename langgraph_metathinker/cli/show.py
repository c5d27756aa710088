"""Draw a run in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.cli.common import out

if TYPE_CHECKING:
    from langgraph_metathinker.results import Attempt, Progress, Reasoning, TreeNode

_COLOURS = {
    "verified": "green",
    "agreed": "green",
    "unsolvable": "green",
    "refuted": "red",
    "no_answer": "red",
}
_NODE_STYLES = {"win": "bold green", "expanded": "", "open": ""}


def progress(event: Progress) -> str:
    if event["type"] == "style_chosen":
        return f"Asking {event['candidate']} in {event['style']} ({event['kind']})"
    if event["type"] == "search_stepped":
        reach = f"{event['states']} moves, depth {event['depth']}"
        return f"Searching with {event['style']}: {reach}, {_cost(event['usage'])}"
    return f"{event['style']}: {event['outcome']}"


def result(reply: str, reasoning: Reasoning) -> None:
    for attempt in reasoning["attempts"]:
        if "tree" in attempt:
            out.print(_tree(attempt["style"], attempt["tree"]), "")
    out.print(Text(reply.strip()), "", sep="\n", soft_wrap=True)

    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    facts.add_row("Kind", reasoning["kind"])
    attempts = reasoning["attempts"]
    if reasoning["candidate"]:
        facts.add_row("Model", reasoning["candidate"])
    facts.add_row("Style", reasoning["style"])
    facts.add_row("Why", reasoning["rationale"])
    if len(attempts) > 1 or any(attempt["reasoning_effort"] for attempt in attempts):
        facts.add_row("Attempts", _attempts(attempts))
    if reasoning["kind"] != "open":
        facts.add_row("Answer", Text(reasoning["answer"] or "none"))
    facts.add_row("Status", Text(reasoning["status"], _COLOURS.get(reasoning["status"], "")))
    if reasoning["confidence"] is not None:
        facts.add_row("Confidence", f"{reasoning['confidence']:.0%}")
    if reasoning["stopped"] or reasoning["error"]:
        facts.add_row(
            "Stopped", Text(": ".join(filter(None, [reasoning["stopped"], reasoning["error"]])), "yellow")
        )
    facts.add_row("Cost", _cost(reasoning["usage"]))
    out.print(facts)


def _tree(style: str, nodes: list[TreeNode]) -> Tree:
    """Refused lines are counted, not drawn: a weak model writes many."""
    drawn = {0: Tree(Text(f"{style}: {nodes[0]['text']}", "bold"))}
    refused: dict[int, list[str]] = {}
    for node in nodes[1:]:
        parent, status = node["parent"] or 0, node["status"]
        if status in ("illegal", "repeat"):
            refused.setdefault(parent, []).append(status)
            continue
        notes = [] if node["score"] is None else [f"score {node['score']:g}"]
        notes += [status.replace("_", " ")] if status in ("pruned", "dead_end", "win") else []
        label = node["text"] + (f"  [{', '.join(notes)}]" if notes else "")
        drawn[node["id"]] = drawn[parent].add(Text(label, _NODE_STYLES.get(status, "dim")))
    for parent, statuses in refused.items():
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        drawn[parent].add(Text(f"dropped: {counts}", "dim"))
    return drawn[0]


def _attempts(attempts: list[Attempt]) -> Table:
    """Each attempt's model, thinking level, style, outcome and cost, and why it was made."""
    table = Table.grid(padding=(0, 1))
    table.add_column()
    table.add_column(overflow="fold")
    for number, attempt in enumerate(attempts, 1):
        level = attempt["reasoning_effort"]
        made_by = [attempt["candidate"], level and f"thinking {level}", attempt["style"]]
        stated = attempt.get("stated_confidence")
        outcome = [
            attempt["outcome"],
            attempt.get("reason") or attempt.get("error") or attempt.get("refusal"),
            None if stated is None else f"{stated:.0%} confident",
        ]
        lines = Text(": ".join(", ".join(filter(None, part)) for part in (made_by, outcome)))
        if attempt["usage"]["calls"]:
            lines.append(f"\n{_cost(attempt['usage'])}", "dim")
        if number > 1 and attempt["candidate"]:
            lines.append(f"\n{attempt['rationale']}", "dim")
        table.add_row(f"{number}.", lines)
    return table


def _cost(usage: Usage) -> str:
    calls = f"{usage['calls']} call{'' if usage['calls'] == 1 else 's'}"
    cached = f" ({usage['cached_tokens']:,} cached)" if usage["cached_tokens"] else ""
    thinking = f" ({usage['reasoning_tokens']:,} thinking)" if usage["reasoning_tokens"] else ""
    tokens = f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens']:,} out{thinking}"
    price = "price unknown" if usage["cost"] is None else f"${usage['cost']:.6f}"
    return (
        f"{calls}, {tokens}{' (estimated)' if usage['estimated'] else ''}, {price}, {usage['seconds']:.1f} s"
    )
