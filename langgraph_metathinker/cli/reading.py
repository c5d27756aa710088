"""How `eval`, `collect` and `tune` read files: their options, and the preview of the first row."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from langgraph_metathinker.cli.common import err

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.datasets import FeatureSample
    from langgraph_metathinker.tuning.questions import Question

_PANEL = "Reading files"
_PREVIEW_CHARACTERS = 1_200
_PREVIEWS = 8

DataArgument = Annotated[
    list[str],
    typer.Argument(
        help="Logs, or files of questions with or without answers: JSON Lines, JSON, CSV, .xlsx or a request "
        "log. Or names: gsm8k, commonsenseqa, logiqa, aime, game24, game24-five."
    ),
]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="ROLE=NAME",
        help="Give a field of the file its role, as in question=Body. The roles are question, context, "
        "choices, answer, messages, system, id, feature and ignore. Repeat it.",
        rich_help_panel=_PANEL,
    ),
]
AnswerAsOption = Annotated[
    Literal["text", "index0", "index1"] | None,
    typer.Option(
        "--answer-as",
        help="What a number means as the answer to a question with choices: a choice's text, "
        "or its index from 0 or from 1.",
        rich_help_panel=_PANEL,
    ),
]
DecimalOption = Annotated[
    Literal["comma", "point"] | None,
    typer.Option("--decimal", help="The decimal mark in the file's answers.", rich_help_panel=_PANEL),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        help="The file's encoding, such as cp1250 or shift_jis, if its letters look wrong.",
        rich_help_panel=_PANEL,
    ),
]


def load_questions(
    sources: list[str],
    field: FieldOption = None,
    answer_as: AnswerAsOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
) -> dict[str, list["Question"]]:
    """Read the data sets, and show on standard error how the first row of each will be asked."""
    from langgraph_metathinker.tuning.datasets import load_datasets
    from langgraph_metathinker.tuning.reading.layout import Layout, read_field_flags

    notes: list[str] = []
    datasets = load_datasets(
        sources, Layout(read_field_flags(field or ()), answer_as, decimal, encoding), notes.append
    )
    for text in [*(preview(name, questions) for name, questions in datasets.items()), *dict.fromkeys(notes)]:
        err.print(text, soft_wrap=True)
    return datasets


def load_features(
    sources: list[str],
    field: FieldOption = None,
    answer_as: AnswerAsOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    *,
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, "FeatureSample"]:
    """Sample each feature of the sources, and show on standard error how its first row will be asked."""
    from langgraph_metathinker.tuning import datasets
    from langgraph_metathinker.tuning.reading.layout import Layout, read_field_flags

    notes: list[str] = []
    layout = Layout(read_field_flags(field or ()), answer_as, decimal, encoding)
    features = datasets.load_features(sources, layout, notes.append, limit=limit, seed=seed)
    shown = [preview(name, each.questions, each.count) for name, each in features.items()]
    # The rest get only their first line.
    shown[_PREVIEWS:] = [text.partition(" The first")[0] for text in shown[_PREVIEWS:]]
    for text in [*shown, *dict.fromkeys(notes)]:
        err.print(text, soft_wrap=True)
    return features


def preview(name: str, questions: list["Question"], total: int = 0) -> str:
    """A data set's size, and its first row as the model will see it. `total` is the size before sampling."""
    from langgraph_metathinker.chat_format import schema_of, tool_names

    first, count = questions[0], len(questions)
    unanswered = sum(question.gold is None for question in questions)
    size = f"{max(total, count):,} {'request' if first.logged else 'question'}{'s' * (max(total, count) > 1)}"
    if total > count:
        size += f", of which {count:,} are sampled"
    if unanswered and not (first.logged and unanswered == count):
        size += ", with no answers" if unanswered == count else f", {unanswered:,} with no answer"
    lines = [f"{name}: {size}. The first, as the model will see it:"]
    lines += [f"  | {line}" for line in _shortened(first.transcript(), _PREVIEW_CHARACTERS).splitlines()]
    if first.tools:
        lines.append(f"  Tools: {_shortened(', '.join(tool_names(first.request)), 200)}")
    if schema := schema_of(first.request):
        lines.append(f"  Schema: {schema.get('title', 'any JSON object')}")
    if first.logged and first.logged.reply:
        reply = first.logged.reply
        said = " ".join([*reply.text.split(), *(f"[{call['name']}]" for call in reply.tool_calls)])
        lines.append(
            f"  Logged reply{f' of {first.logged.model}' * bool(first.logged.model)}: {_shortened(said, 200)}"
        )
    if first.gold is not None:
        wording = {chr(ord("A") + index): f") {choice}" for index, choice in enumerate(first.choices)}
        golds = " or ".join([first.gold + wording.get(first.gold, ""), *first.aliases])
        lines.append(f"  Gold answer: {_shortened(' '.join(golds.split()), 200)}")
    return "\n".join(lines)


def _shortened(text: str, limit: int) -> str:
    """Keep both ends, as a conversation has its instructions first and its question last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [... {len(text) - limit:,} more characters ...] {text[-limit // 2 :]}"
