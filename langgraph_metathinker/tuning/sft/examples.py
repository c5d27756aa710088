"""Turn collected replies into training examples: the selector's prompt, and the reply it should give.

The prompt lists the styles on offer, so training and loading must agree on them and on their order.
"""

import json
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice
from pathlib import Path

from langchain_core.messages import AIMessage, convert_to_openai_messages

from langgraph_metathinker.problem import Problem
from langgraph_metathinker.selection.prompted import selection_prompt, selection_reply
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.tuning.collected import Collected, recorded_styles

_RATIONALE = "The shortest style likely to solve this {kind} question is {style}."


@dataclass(frozen=True)
class Example:
    label: str
    messages: list[dict[str, str]]
    """The prompt's messages, followed by the reply to learn."""


def label_of(row: Collected, styles: Mapping[str, Style]) -> str | None:
    """The style on offer with the shortest right reply, or None if all were wrong."""
    right = {name: row.responses[name] for name in styles if row.responses[name].correct}
    return replace(row, responses=right).label() if right else None


def make_examples(
    rows: Sequence[Collected], styles: Mapping[str, Style], *, rationale: bool = False
) -> list[Example]:
    """One example for each row that has a label."""
    examples = []
    for row in rows:
        if label := label_of(row, styles):
            # No label says "write a new style", so the prompt does not offer it.
            prompt = selection_prompt(Problem(row.question.text, row.question.choices), styles, False)
            why = _RATIONALE.format(kind=row.kind, style=label) if rationale else None
            reply = AIMessage(selection_reply(row.kind, label, why))
            examples.append(Example(label, convert_to_openai_messages([*prompt, reply])))
    if not examples:
        raise ValueError("No style answered any question correctly, so there is no label to learn.")
    return examples


def sample(examples: Sequence[Example], *, limit: int | None, balanced: bool, seed: int) -> list[Example]:
    """At most `limit` examples, at random. Balancing gives each label an equal share, repeating rare ones."""
    shuffled = random.Random(seed).sample(examples, len(examples))
    chosen = shuffled[:limit]
    if not balanced:
        return chosen
    by_label = defaultdict(list)
    for example in shuffled:
        by_label[example.label].append(example)
    in_turns = chain.from_iterable(zip(*map(cycle, by_label.values()), strict=False))
    return list(islice(in_turns, len(chosen)))


def write_examples(examples: Sequence[Example], path: Path) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.writelines(json.dumps({"messages": example.messages}) + "\n" for example in examples)


def recorded_offer(rows: Sequence[Collected], own: Sequence[Style] = ()) -> dict[str, Style]:
    """The styles that every row has. One in `own` replaces a built-in one of the same name."""
    known = BUILT_IN | {style.name: style for style in own}
    names = recorded_styles(rows)
    if missing := [name for name in names if name not in known]:
        raise ValueError(
            f"The prompt describes every recorded style, and these are not built in: {', '.join(missing)}. "
            "Give the file that defines them with --styles."
        )
    return {name: known[name] for name in names}


def loading_code(selector_model: str, styles: Mapping[str, Style]) -> str:
    """The call that gives `selector_model` the prompt it was trained on."""
    listed = ", ".join(
        repr(name) if style == BUILT_IN.get(name) else f"Style(**{style.definition()!r})"
        for name, style in styles.items()
    )
    selector = f"Prompted(model={selector_model!r}, synthesize=False)"
    return f"create_metathinker(model, styles=[{listed}], selector={selector})"
