"""`collect`: ask each candidate in each style, and append each question's graded replies to a file."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from statistics import fmean

from pydantic import TypeAdapter

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage, upgrade_usage
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.tuning.collected import (
    Collected,
    collect_lines,
    fixed_choices,
    read_collected,
    with_confidence,
)
from langgraph_metathinker.tuning.files import Row, at_line
from langgraph_metathinker.tuning.journal import Journal
from langgraph_metathinker.tuning.live import LiveRun, line_name, live_run
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.results import REFERENCE, Grade
from langgraph_metathinker.tuning.statistics import Accuracy, accuracy_summary, mean_cost
from langgraph_metathinker.tuning.workers import RunLimits, RunStatus, run_jobs
from langgraph_metathinker.vocabulary import unknown

AUTO = "auto"
"""In a list of styles, the one that `auto` chooses for each question."""

_USAGE = TypeAdapter(Usage)


class StyleSummary(Accuracy):
    """One style or candidate on one data set. Costs are means for a question."""

    dataset: str
    style: str
    """The name of the style, the candidate or both."""
    candidate: str | None
    cost: float | None
    output_tokens: float
    estimated: bool
    labels: int
    """How many questions have this one as their label."""
    agreement_with: str | None
    """The reference model, if some questions had no answer."""


class Collection:
    """The questions of one collect file, and the replies to get for each.

    Args:
        datasets: The questions, by the name of their data set.
        styles: Each candidate answers in each of these, which may include `AUTO`.
        conditions: The models, and how replies are graded.
    """

    def __init__(
        self, datasets: Mapping[str, Sequence[Question]], styles: Sequence[str], conditions: Conditions
    ) -> None:
        for style in styles:
            if style != AUTO and style not in conditions.known_styles:
                raise unknown("style", style, [*conditions.known_styles, AUTO])
        self.conditions = conditions
        self.settings = {**conditions.settings(datasets), "styles": list(styles)}
        samples = {dataset: conditions.sample(questions) for dataset, questions in datasets.items()}
        self.wanted = [(dataset, question) for dataset, sample in samples.items() for question in sample]
        self.repeated = {(name, id) for name, sample in samples.items() for id in conditions.repeated(sample)}
        candidates: Sequence[str | None] = conditions.candidates or [None]
        self.policies = [
            PolicySpec(
                _key(name, style), effort="low", style=None if style == AUTO else style, candidate=name
            )
            for name in candidates
            for style in sorted(styles, key=lambda style: style != AUTO)
        ]
        self._reference = self.policies[-len(styles)]
        self._second_reply = replace(self._reference, name=REFERENCE)

    def pending(self, path: Path) -> list[tuple[str, Question]]:
        """The questions that the file lacks. Raises ValueError if it was made with other settings."""
        done = {(row.dataset, row.question.id) for row in self._stored(path)}
        return [
            (dataset, question) for dataset, question in self.wanted if (dataset, question.id) not in done
        ]

    def run(self, path: Path, limits: RunLimits) -> tuple[list[Collected], RunStatus]:
        """Collect the questions that the file lacks, and return all that it has."""
        journal, pending = Journal(path, "collect", self.settings), self.pending(path)
        lines = [] if journal.is_empty else collect_lines(path)
        spent = reduce(add_usage, (_spent(path, *line) for line in lines), NO_USAGE)
        status = RunStatus(len(self.wanted), len(self.wanted) - len(pending), spent)

        async def collect(live: LiveRun, dataset: str, question: Question) -> None:
            row = await self._ask(live, dataset, question)
            # Every line is stamped, so that every line is a question, and files can be joined.
            about = {"model": self.settings["model"], "dataset": dataset}
            journal.append({**journal.stamp, **about, **question.stored(), **row})
            live.meter.mark_written(line_name(dataset, question.id))

        if pending:
            written = {line_name(row.get("dataset", ""), row.get("id", "")) for _, row in lines}
            policies = [*self.policies, self._second_reply]
            with live_run(self.conditions, policies, path, written, status, limits) as live:
                run_jobs([partial(collect, live, *each) for each in pending], status, limits)
        return self._stored(path), status

    def _stored(self, path: Path) -> list[Collected]:
        return [] if Journal(path, "collect", self.settings).is_empty else read_collected(path)

    async def _ask(self, live: LiveRun, dataset: str, question: Question) -> Row:
        line, reference = line_name(dataset, question.id), None
        row: Row = {}
        ask = partial(live.ask, line, question=question, confidence=bool(self.conditions.candidates))
        twice = (dataset, question.id) in self.repeated
        if self.conditions.needs_reference(question):
            first = await ask(self._reference)
            reference = live.as_reference(question, first)
            key = _key(self._reference.candidate, first["style"])
            row["reference"] = {"key": key, "asked_twice": twice, **reference}

        responses: dict[str, Row] = {}
        for policy in self.policies:
            if policy.name in responses:  # `auto` chose this style
                continue
            is_reference = reference is not None and policy is self._reference
            reasoning = await ask(self._second_reply if is_reference and twice else policy)
            correct, grade = await live.grade(line, question, reasoning, reference)
            key = row["reference"]["key"] if is_reference else _key(policy.candidate, reasoning["style"])
            responses[key] = _response(policy.candidate, reasoning, correct, grade)
            if row.setdefault("kind", reasoning["kind"]) != reasoning["kind"]:
                responses[key]["kind"] = reasoning["kind"]
        return {**row, "responses": responses}


def summarize_styles(rows: Sequence[Collected], accuracy_weight: float) -> list[StyleSummary]:
    """A row of figures for each data set and each style or candidate."""
    datasets = defaultdict(list)
    for row in rows:
        datasets[row.dataset].append(row)
    summaries = []
    for dataset, group in datasets.items():
        names = fixed_choices(group)
        labels = Counter(
            name for row in group for name in names if row.key_of(name) == row.label(accuracy_weight)
        )
        for name in names:
            keyed = [(row, key) for row in group if (key := row.key_of(name))]
            responses = [row.responses[key] for row, key in keyed]
            summaries.append(
                StyleSummary(
                    dataset=dataset,
                    style=name,
                    candidate=responses[0].candidate,
                    **accuracy_summary([row.score(row.responses[key].correct, [key]) for row, key in keyed]),
                    cost=mean_cost([response.cost for response in responses]),
                    output_tokens=fmean(response.output_tokens for response in responses),
                    estimated=any(response.estimated for response in responses),
                    labels=labels[name],
                    agreement_with=next(
                        (row.reference_reply["candidate"] for row in group if row.reference_reply), None
                    ),
                )
            )
    return summaries


def grades(rows: Sequence[Collected]) -> list[Grade]:
    return [each.grade for row in rows for each in row.responses.values() if each.grade]


def _key(candidate: str | None, style: str) -> str:
    return f"{candidate}/{style}" if candidate else style


def _response(candidate: str | None, reasoning: Reasoning, correct: bool, grade: Grade | None) -> Row:
    last = reasoning["attempts"][-1] if reasoning["attempts"] else None
    text = with_confidence(last["text"], last.get("stated_confidence")) if last else ""
    if last and "tree" in last:  # a path does not always end in its answer, and a dead end has none
        text = "" if last["answer"] is None else f"{text}\nAnswer: {last['answer']}"
    return {
        **({"candidate": candidate, "style": reasoning["style"]} if candidate else {}),
        "text": text,
        "finished": last is not None and last["outcome"] != "cut_off",
        "correct": correct,
        **({"grade": grade} if grade else {}),
        **reasoning["usage"],
    }


def _spent(path: Path, line: int, row: Row) -> Usage:
    """What a line cost to get: its replies, the judge's verdicts, and a reference that was asked twice."""
    responses = row["responses"].values()
    paid = [*responses, *(each["grade"]["usage"] for each in responses if "grade" in each)]
    if row.get("reference", {}).get("asked_twice"):
        paid.append(row["reference"]["usage"])
    with at_line(path, line):
        return reduce(add_usage, (_USAGE.validate_python(upgrade_usage(each)) for each in paid))
