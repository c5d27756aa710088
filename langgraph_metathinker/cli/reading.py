"""How `eval`, `collect` and `tune` read files: their options, and the preview of the first row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from langgraph_metathinker.cli.common import err
from langgraph_metathinker.tuning import figures

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.datasets import FeatureSample
    from langgraph_metathinker.tuning.questions import Question
    from langgraph_metathinker.tuning.reading.layout import Layout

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


@dataclass(frozen=True)
class Reading:
    """The flags that say how to read a file. What was read is shown on standard error."""

    field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help="Give a field of the file its role, as in question=Body. The roles are question, context, "
            "choices, answer, messages, system, id, feature and ignore. Repeat it.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    answer_as: Annotated[
        Literal["text", "index0", "index1"] | None,
        typer.Option(
            help="What a number means as the answer to a question with choices: a choice's text, "
            "or its index from 0 or from 1.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    decimal: Annotated[
        Literal["comma", "point"] | None,
        typer.Option(help="The decimal mark in the file's answers.", rich_help_panel=_PANEL),
    ] = None
    encoding: Annotated[
        str | None,
        typer.Option(help="Such as cp1250 or shift_jis, if the letters look wrong.", rich_help_panel=_PANEL),
    ] = None

    def questions(self, sources: list[str]) -> dict[str, list["Question"]]:
        from langgraph_metathinker.tuning.datasets import load_datasets

        notes: list[str] = []
        datasets = load_datasets(sources, self._layout(), notes.append)
        _show([preview(name, questions) for name, questions in datasets.items()], notes)
        return datasets

    def features(self, sources: list[str], limit: int, seed: int) -> dict[str, "FeatureSample"]:
        from langgraph_metathinker.tuning.datasets import load_features

        notes: list[str] = []
        features = load_features(sources, self._layout(), notes.append, limit=limit, seed=seed)
        _show([preview(name, each.questions, each.count) for name, each in features.items()], notes)
        return features

    def _layout(self) -> "Layout":
        from langgraph_metathinker.tuning.reading.layout import Layout, read_field_flags

        return Layout(read_field_flags(self.field or ()), self.answer_as, self.decimal, self.encoding)


def _show(previews: list[str], notes: list[str]) -> None:
    sizes = [text.partition(" The first")[0] for text in previews[_PREVIEWS:]]
    err.print(*previews[:_PREVIEWS], *sizes, *dict.fromkeys(notes), sep="\n", soft_wrap=True)


def preview(name: str, questions: list["Question"], total: int = 0) -> str:
    """A data set's size, and its first row as the model will see it. `total` is the size before sampling."""
    from langgraph_metathinker.chat_format import schema_of, tool_names, transcript

    first, count = questions[0], len(questions)
    unanswered = sum(question.gold is None for question in questions)
    size = figures.count(max(total, count), "request" if first.logged else "question")
    if total > count:
        size += f", of which {count:,} are sampled"
    if unanswered and not (first.logged and unanswered == count):
        size += ", with no answers" if unanswered == count else f", {unanswered:,} with no answer"
    lines = [f"{name}: {size}. The first, as the model will see it:"]
    lines += [f"  | {line}" for line in first.transcript(_PREVIEW_CHARACTERS).splitlines()]
    logged, schema = first.logged, schema_of(first.request)
    details = {
        "Tools": ", ".join(tool_names(first.request)),
        "Schema": schema and schema.get("title", "any JSON object"),
        "Gold answer": first.gold and " or ".join([first.gold_text, *first.aliases]),
    }
    if logged and logged.reply:
        details["Logged reply" + f" of {logged.model}" * bool(logged.model)] = transcript([logged.reply], 200)
    lines += [f"  {label}: {' '.join(str(text).split()):.250}" for label, text in details.items() if text]
    return "\n".join(lines)
