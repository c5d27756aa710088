"""Read collect files: each line is a question with the graded replies of several styles or candidates.

A reply's key is its style if there is one plain model, the candidate's name if that has a style of its
own, and otherwise `candidate/style`. Replay and training read these files.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, cast

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from langgraph_metathinker.answers import Answer, read_answer, split_confidence, states_an_answer
from langgraph_metathinker.budget import NO_USAGE, Usage
from langgraph_metathinker.models.tokens import count_tokens
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.styles import BUILT_IN, DIRECT
from langgraph_metathinker.tuning.files import Row, at_line, json_lines
from langgraph_metathinker.tuning.journal import check_row_version, digest
from langgraph_metathinker.tuning.questions import GAME24, Question, read_questions
from langgraph_metathinker.tuning.results import Grade, Reference
from langgraph_metathinker.vocabulary import Kind, unknown

ACCURACY_WEIGHT = 0.7
"""λ in the paper's label. Anywhere from 0.5 to just under 1, the label is the shortest right reply."""

_STYLE_NAMES = {*BUILT_IN, DIRECT.name}
_RECORDED = Grade(by="recorded", reason="", usage=NO_USAGE)


@dataclass(frozen=True)
class Response:
    """One recorded reply."""

    text: str
    """Without its Confidence line."""
    answer: str | None
    correct: bool
    output_tokens: int
    """Thinking included."""
    input_tokens: int | None = None
    """None if it was not recorded."""
    finished: bool = True
    estimated: bool = False
    """The counts are not a provider's."""
    calls: int = 1
    seconds: float = 0
    cost: float | None = None
    """In dollars."""
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    stated_answer: str | None = None
    stated_confidence: float | None = None
    """From 0 to 1."""
    candidate: str | None = None
    """None if the file is of one model's styles."""
    style: str | None = None
    """None if the file names only the candidate."""
    kind: Kind | None = None
    """Set where it differs from the row's: one model may write prose where another gives an answer."""
    grade: Grade | None = None
    """None if the file has no `correct`, and the reply was compared with the gold answer on reading."""
    recorded_text: str = ""
    """With its Confidence line."""

    @property
    def usage(self) -> Usage:
        return Usage(
            calls=self.calls,
            input_tokens=self.input_tokens or 0,
            output_tokens=self.output_tokens,
            reasoning_tokens=self.reasoning_tokens,
            cached_tokens=self.cached_tokens,
            cost=self.cost,
            seconds=self.seconds,
            estimated=self.estimated or not self.input_tokens,
        )


@dataclass(frozen=True)
class Collected:
    """A question and its replies. Rows of one file need not have the same keys."""

    dataset: str
    question: Question
    kind: Kind
    responses: Mapping[str, Response]
    model: str | None = None
    reference: str | None = None
    """If the row has no gold answer, the key whose first reply the others were compared with."""
    asked_twice: bool = False
    """The reference's entry in `responses` is its second reply, graded against its first."""
    self_agreement: float = 1
    """How often the reference agreed with itself, over the file's rows where it was asked twice."""
    reference_reply: Reference | None = None

    @property
    def candidates(self) -> list[str]:
        """The candidates that replied, in the ladder's order. Empty if the row is of one model's styles."""
        return list(dict.fromkeys(each.candidate for each in self.responses.values() if each.candidate))

    def key_of(self, name: str) -> str | None:
        """The key that a style or an arm names, or else that of a candidate's first reply."""
        keys = (key for key, each in self.responses.items() if each.candidate == name)
        return name if name in self.responses else next(keys, None)

    def score(self, correct: bool, tried: Collection[str]) -> float:
        """The credit, from 0 to 1, for a policy that read the replies `tried` and was `correct` or not.

        A policy that read the reference's only reply is graded against a reply that it has seen. Live, it
        would get a new one, so its credit is scaled by how often the reference agrees with itself.
        """
        saw_reference = self.reference in tried and not self.asked_twice
        return correct * (self.self_agreement if saw_reference else 1)

    def label(self, accuracy_weight: float = ACCURACY_WEIGHT, among: Sequence[str] = ()) -> str:
        """The key with the highest λ·correct − (1−λ)·length/longest, of all or `among` some."""
        keys = among or list(self.responses)
        longest = max(self.responses[key].output_tokens for key in keys) or 1

        def utility(key: str) -> float:
            response = self.responses[key]
            length = response.output_tokens / longest
            return accuracy_weight * response.correct - (1 - accuracy_weight) * length

        return max(keys, key=utility)


_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _StoredResponse(BaseModel):
    text: str
    finished: bool = True
    correct: bool | None = None
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None
    cached_tokens: NonNegativeInt | None = None
    estimated: bool = False
    calls: PositiveInt = 1
    seconds: _Amount = 0
    cost: _Amount | None = None
    candidate: str | None = None
    style: str | None = None
    kind: Kind | None = None
    grade: Grade | None = None


class _StoredReference(Reference):
    key: str
    asked_twice: bool


class _StoredRow(BaseModel):
    dataset: str | None = None
    model: str | None = None
    kind: Kind | None = None
    reference: _StoredReference | None = None
    responses: dict[str, _StoredResponse] = Field(min_length=1)


def read_collected(path: Path) -> list[Collected]:
    """Read a collect file. A recorded `correct` is believed, and other replies are graded here."""
    lines = collect_lines(path)
    stored = [_validated(path, line, row) for line, row in lines]
    questions = read_questions(path, lines)
    of_candidates = _keys_name_candidates(stored, [row for _, row in lines])
    rows = [
        _graded(row, question, path.stem, of_candidates)
        for row, question in zip(stored, questions, strict=True)
    ]
    repeats = [row.responses[row.reference].correct for row in rows if row.reference and row.asked_twice]
    agreement = fmean(repeats) if repeats else 1
    return [replace(row, self_agreement=agreement) if row.reference else row for row in rows]


def load_recordings(sources: Sequence[str]) -> dict[str, list[Collected]]:
    """The rows of several collect files, by data set."""
    datasets: dict[str, dict[str, Collected]] = {}
    for source in sources:
        if not Path(source).is_file():
            raise ValueError(f"There is no file {source!r}. --replay reads files from `metathinker collect`.")
        for row in read_collected(Path(source)):
            if datasets.setdefault(row.dataset, {}).setdefault(row.question.id, row) is not row:
                raise ValueError(
                    f"{source}: question {row.question.id} of {row.dataset} is also in another file."
                )
    return {name: list(rows.values()) for name, rows in datasets.items()}


def collect_lines(path: Path) -> list[tuple[int, Row]]:
    """The numbered rows. A question that `collect` wrote twice with the same settings counts once."""
    lines: dict[int | str, tuple[int, Row]] = {}
    for line, row in json_lines(path, may_be_torn=True):
        identity = [row.get(name) for name in ("settings", "dataset", "id", "question")]
        lines.setdefault(digest(identity) if "settings" in row and "id" in row else line, (line, row))
    return list(lines.values())


def recorded_styles(rows: Sequence[Collected]) -> list[str]:
    """The keys that every row has."""
    keys = [key for key in rows[0].responses if all(key in row.responses for row in rows)]
    if not keys:
        raise ValueError("No style was recorded for every question.")
    return keys


def recorded_candidates(rows: Sequence[Collected]) -> list[str]:
    """The candidates of any row, in the ladder's order. Empty if the rows are of one model's styles."""
    fullest_first = sorted((row.candidates for row in rows), key=len, reverse=True)
    return list(dict.fromkeys(name for names in fullest_first for name in names))


def fixed_choices(rows: Sequence[Collected]) -> list[str]:
    """The names that can stand as a policy of one attempt: candidates, and the keys that every row has."""
    candidates = recorded_candidates(rows)
    common = [key for key in rows[0].responses if all(key in row.responses for row in rows)]
    if not candidates:
        return recorded_styles(rows)
    has_styles = any(len(row.responses) > len(row.candidates) for row in rows)
    return list(dict.fromkeys([*candidates, *(common if has_styles else ())]))


def with_candidates(rows: Sequence[Collected], names: Sequence[str]) -> list[Collected]:
    """Keep only the replies of these candidates, in this order. A name may also be a key."""
    recorded = recorded_candidates(rows) or list(dict.fromkeys(key for row in rows for key in row.responses))
    for name in names:
        if name not in recorded:
            raise unknown("recorded candidate", name, recorded)

    def kept(row: Collected) -> dict[str, Response]:
        return {
            key: each if each.candidate else replace(each, candidate=key, style=None)
            for name in names
            for key, each in row.responses.items()
            if name == (each.candidate or key)
        }

    return [replace(row, responses=responses) for row in rows if (responses := kept(row))]


def with_confidence(text: str, stated_confidence: float | None) -> str:
    """A reply as it is stored: with the Confidence line that the graph took off it."""
    return text if stated_confidence is None else f"{text}\nConfidence: {100 * stated_confidence:g}%"


def _validated(path: Path, line: int, row: Row) -> _StoredRow:
    with at_line(path, line):
        check_row_version(row)
        if "responses" not in row:
            raise ValueError("`responses` is missing. Make this file with `metathinker collect`.")
        stored = _StoredRow.model_validate(row)
        if stored.reference and stored.reference["key"] not in stored.responses:
            raise ValueError(f"the reference {stored.reference['key']!r:.80} is not among the responses.")
        ungraded = [key for key, each in stored.responses.items() if each.correct is None]
        if ungraded and row.get("answer") in (None, ""):
            raise ValueError(f"`answer` is missing, and the response {ungraded[0]!r:.80} has no `correct`.")
    return stored


def _keys_name_candidates(stored: Sequence[_StoredRow], raw: Sequence[Row]) -> bool:
    """`collect` records this. In a file from elsewhere, only a ladder's replies have these marks."""
    responses = [(key, each) for row in stored for key, each in row.responses.items()]
    if any(each.candidate for _, each in responses):
        return True
    if any("settings" in row for row in raw) or any(key in _STYLE_NAMES for key, _ in responses):
        return False
    return any("answer" not in row for row in raw) or any(
        each.cost is not None or set(key) & set("/:@") or split_confidence(each.text)[1] is not None
        for key, each in responses
    )


def _graded(row: _StoredRow, question: Question, stem: str, of_candidates: bool) -> Collected:
    puzzle = None if question.choices else GAME24.recognize(question.text)
    guess = guess_kind(question.text, question.choices)
    # A gold answer means that the question has a short one. In doubt the replies tell, as in the graph.
    may_be_open = not (row.kind or puzzle or question.gold or question.choices or guess.sure)
    likely = guess.closed_kind if question.gold or may_be_open else guess.kind
    if may_be_open and not any(states_an_answer(each.text) for each in row.responses.values()):
        likely = "open"
    kind = row.kind or cast(Kind, "puzzle" if puzzle else likely)
    responses = {}
    for key, stored in row.responses.items():
        text, confidence = split_confidence(stored.text)
        is_prose = may_be_open and not states_an_answer(text)
        if puzzle and (expression := GAME24.find_answer(puzzle, text, stored.finished)):
            answer: Answer | None = Answer(expression, expression)
        else:
            answer = read_answer(
                stored.text,
                kind=stored.kind or ("open" if is_prose else kind),
                choices=question.choices,
                finished=stored.finished,
                question=question.text,
            )
        candidate, style = _split_key(key, stored) if of_candidates else (None, key)
        responses[key] = Response(
            text=text,
            answer=answer.value if answer else None,
            correct=question.is_right(answer) if stored.correct is None else stored.correct,
            output_tokens=count_tokens(stored.text) if stored.output_tokens is None else stored.output_tokens,
            input_tokens=stored.input_tokens,
            finished=stored.finished,
            estimated=stored.estimated or stored.output_tokens is None,
            calls=stored.calls,
            seconds=stored.seconds,
            cost=stored.cost,
            reasoning_tokens=stored.reasoning_tokens or 0,
            cached_tokens=stored.cached_tokens or 0,
            stated_answer=answer.stated if answer else None,
            stated_confidence=confidence,
            candidate=candidate,
            style=style,
            kind=stored.kind,
            grade=None if stored.correct is None else stored.grade or _RECORDED,
            recorded_text=stored.text,
        )
    collected = Collected(row.dataset or stem, question, kind, responses, row.model)
    if not (reply := row.reference):
        return collected
    return replace(collected, reference=reply["key"], asked_twice=reply["asked_twice"], reference_reply=reply)


def _split_key(key: str, stored: _StoredResponse) -> tuple[str, str | None]:
    """The candidate and the style. A model's own name may contain a slash."""
    if stored.candidate:
        return stored.candidate, stored.style
    candidate, _, style = key.rpartition("/")
    return (candidate, style) if candidate and style in _STYLE_NAMES else (key, None)
