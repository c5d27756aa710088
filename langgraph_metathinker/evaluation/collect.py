"""Run every style on every question, and append each question's replies to a collect file."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from statistics import fmean

from langgraph_metathinker.evaluation.collected import Collected, read_collected, recorded_styles
from langgraph_metathinker.evaluation.files import Row
from langgraph_metathinker.evaluation.journal import Journal, digest
from langgraph_metathinker.evaluation.policies import Conditions, LivePolicy, PolicySpec
from langgraph_metathinker.evaluation.questions import Question
from langgraph_metathinker.evaluation.statistics import Accuracy, accuracy_summary
from langgraph_metathinker.evaluation.workers import RunLimits, RunStatus, run_jobs
from langgraph_metathinker.results import Reasoning


class StyleSummary(Accuracy):
    dataset: str
    style: str
    output_tokens: float
    estimated: bool
    labels: int
    """How many questions have this style as their label."""


class Collection:
    def __init__(
        self, datasets: Mapping[str, Sequence[Question]], styles: Sequence[str], conditions: Conditions
    ) -> None:
        self._styles, self._conditions = styles, conditions
        self._wanted = [
            (dataset, question)
            for dataset, questions in datasets.items()
            for question in conditions.sample(questions)
        ]
        contents = {
            name: digest([astuple(each) for each in questions]) for name, questions in datasets.items()
        }
        self.settings = {**conditions.settings(), "datasets": contents, "styles": list(styles)}

    def run(self, path: Path, limits: RunLimits) -> tuple[list[Collected], RunStatus]:
        """Collect the questions that the file lacks, and return all that it has."""
        journal = Journal(path, "collect", self.settings)
        stored = [] if journal.is_empty else read_collected(path)
        done = {(row.dataset, row.question.id) for row in stored}
        pending = [(name, question) for name, question in self._wanted if (name, question.id) not in done]
        spent = sum(
            (each.input_tokens or 0) + each.output_tokens for row in stored for each in row.responses.values()
        )
        status = RunStatus(len(self._wanted), len(self._wanted) - len(pending), spent)
        if not pending:
            return stored, status
        live = {style: LivePolicy(PolicySpec(style, style=style), self._conditions) for style in self._styles}

        async def collect(dataset: str, question: Question) -> int:
            responses = {
                style: _response(question, await policy.ask(question)) for style, policy in live.items()
            }
            # Every line is stamped, so that every line is a question, and files can be joined.
            journal.append(
                {
                    **journal.stamp,
                    "model": self._conditions.model,
                    "dataset": dataset,
                    "id": question.id,
                    "question": question.text,
                    **({"choices": question.choices} if question.choices else {}),
                    "answer": question.gold,
                    "responses": responses,
                }
            )
            return sum(each["input_tokens"] + each["output_tokens"] for each in responses.values())

        journal.prepare()
        run_jobs([partial(collect, *each) for each in pending], status, limits)
        return [] if journal.is_empty else read_collected(path), status


def summarize_styles(rows: Sequence[Collected], accuracy_weight: float) -> list[StyleSummary]:
    datasets = defaultdict(list)
    for row in rows:
        datasets[row.dataset].append(row)
    summaries = []
    for dataset, group in datasets.items():
        labels = Counter(row.label(accuracy_weight) for row in group)
        for style in recorded_styles(group):
            responses = [row.responses[style] for row in group]
            summaries.append(
                StyleSummary(
                    dataset=dataset,
                    style=style,
                    **accuracy_summary([response.correct for response in responses]),
                    output_tokens=fmean(response.output_tokens for response in responses),
                    estimated=any(response.estimated for response in responses),
                    labels=labels[style],
                )
            )
    return summaries


def _response(question: Question, reasoning: Reasoning) -> Row:
    last = reasoning["attempts"][-1] if reasoning["attempts"] else None
    text = last["text"] if last else ""
    if last and "tree" in last:  # a path does not always end in its answer, and a dead end has none
        text = "" if last["answer"] is None else f"{text}\nAnswer: {last['answer']}"
    return {
        "text": text,
        "finished": last is not None and last["outcome"] != "cut_off",
        "correct": question.is_right(reasoning["answer"]),
        **reasoning["usage"],
    }
