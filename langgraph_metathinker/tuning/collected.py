"""The record that `eval`, `collect` and `tune` share: a request with its graded replies.

A reply's key names its arm: the style in a file of one model's styles, and otherwise the candidate,
with `/style` if it was given one. Replay, fitting, training and the report all read this record.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter
from typing_extensions import TypedDict

from langgraph_metathinker.answers import Answer, read_answer, split_confidence, states_an_answer
from langgraph_metathinker.budget import NO_USAGE, Usage
from langgraph_metathinker.grading import Grade
from langgraph_metathinker.models.tokens import count_tokens
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.tuning.files import Row, at_line
from langgraph_metathinker.tuning.old_files import stored_rows
from langgraph_metathinker.tuning.questions import GAME24, Question, read_questions
from langgraph_metathinker.vocabulary import Effort, Kind, unknown

ACCURACY_WEIGHT = 0.7
"""λ in the paper's label. Anywhere from 0.5 to just under 1, the label is the shortest right reply."""

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, le=1)]
_RECORDED: Grade = {"by": "recorded", "reason": "", "usage": NO_USAGE}


class Reference(TypedDict):
    """The reply that stands in for a question's missing answer."""

    candidate: str
    text: str
    answer: str | None
    kind: Kind
    usage: Usage


@dataclass(frozen=True)
class Response:
    """One reply, or one whole run of an agent."""

    text: str
    """Without its Confidence line."""
    answer: str | None
    score: _Share | None
    """None only for the reply that is itself the reference, which nothing can grade."""
    output_tokens: NonNegativeInt
    """Thinking included."""
    input_tokens: NonNegativeInt | None = None
    """None if it was not recorded."""
    finished: bool = True
    estimated: bool = False
    """The counts are not a provider's."""
    calls: NonNegativeInt = 1
    seconds: _Amount = 0
    cost: _Amount | None = None
    """In dollars."""
    reasoning_tokens: NonNegativeInt = 0
    cached_tokens: NonNegativeInt = 0
    stated_answer: str | None = None
    stated_confidence: _Share | None = None
    asked_confidence: bool = False
    """The request had our line that asks for a confidence."""
    candidate: str = ""
    style: str | None = None
    """None if the file does not say."""
    is_auto: bool = False
    """`auto` chose the style, so it varies from row to row."""
    kind: Kind | None = None
    """One model may write prose where another gives an answer. None stands for the row's kind."""
    grade: Grade | None = None
    """None if the reply was simply compared with the gold answer."""
    tool_calls: Sequence[Row] = ()
    """In OpenAI's chat form."""
    transcript: Sequence[Row] = ()
    """An agent's messages, in OpenAI's chat form."""
    error: str | None = None
    """The traceback of an agent that raised."""
    effort: Effort = "low"
    reasoning: Reasoning | None = None
    """The whole record of a live turn in a style."""

    @property
    def correct(self) -> bool:
        return self.score is None or self.score >= 0.5

    @property
    def recorded_text(self) -> str:
        """The text with its Confidence line."""
        confidence = self.stated_confidence
        return self.text if confidence is None else f"{self.text}\nConfidence: {100 * confidence:g}%"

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
            estimated=self.estimated or self.input_tokens is None,
        )


@dataclass(frozen=True)
class Collected:
    """A request and its replies. Rows of one file need not have the same keys."""

    dataset: str
    question: Question
    kind: Kind
    responses: Mapping[str, Response]
    reference: str | None = None
    """If the row has no gold answer, the key whose first reply the others were compared with."""
    asked_twice: bool = False
    """The reference's entry in `responses` is its second reply, graded against its first."""
    reference_reply: Reference | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Of the command that last wrote the row."""

    @property
    def candidates(self) -> list[str]:
        """The candidates that replied, in the ladder's order."""
        return list(dict.fromkeys(each.candidate for each in self.responses.values()))

    @property
    def verdicts(self) -> list[Grade]:
        """The grades that the judge gave."""
        return [each.grade for each in self.responses.values() if each.grade and each.grade["by"] == "judge"]

    def key_of(self, name: str) -> str | None:
        """The key that an arm or `candidate/style` names, or else that of a candidate's first reply."""
        if name in self.responses:
            return name
        keys = (
            key
            for key, each in self.responses.items()
            if name in (each.candidate, f"{each.candidate}/{each.style}")
        )
        return next(keys, None)

    def label(self, accuracy_weight: float = ACCURACY_WEIGHT, among: Sequence[str] = ()) -> str:
        """The key with the highest λ·correct − (1−λ)·length/longest, of all or `among` some."""
        keys = among or list(self.responses)
        longest = max(self.responses[key].output_tokens for key in keys) or 1

        def utility(key: str) -> float:
            response = self.responses[key]
            length = response.output_tokens / longest
            return accuracy_weight * response.correct - (1 - accuracy_weight) * length

        return max(keys, key=utility)


class _StoredReference(Reference):
    key: str
    asked_twice: bool


class _StoredRow(BaseModel):
    dataset: str | None = None
    kind: Kind | None = None
    reference: _StoredReference | None = None
    settings: Row = Field(default_factory=dict)


_RESPONSE = TypeAdapter(Response)
_RESPONSES = TypeAdapter(dict[str, dict[str, Response]])
_FLAG: TypeAdapter[bool | None] = TypeAdapter(bool | None)


def read_collected(path: Path) -> list[Collected]:
    """Read any file of replies. A recorded `correct` is believed, and other replies are graded here."""
    lines = [(line, row) for line, row in stored_rows(path) if row.get("responses")]
    rows = []
    for (line, row), question in zip(lines, read_questions(path, lines), strict=True):
        with at_line(path, line):
            rows.append(_read_row(row, question, path.stem))
    return rows


def read_response(stored: Row, question: Question) -> Response:
    """One reply of a file. Versions 1 and 2 did not store its answer, so that is read again."""
    fields = _fields(stored)
    if "answer" not in stored:
        kind = stored.get("kind") or _kind(question, {"": stored})[0]
        answer = _answer(question, stored, kind, may_be_open=False)
        fields.update(answer=answer and answer.value, stated_answer=answer and answer.stated, kind=kind)
    return _RESPONSE.validate_python(fields)


def stored_response(response: Response) -> Row:
    """A reply as a file holds it."""
    blank = vars(Response("", None, None, 0))
    stored = {name: each for name, each in vars(response).items() if each != blank[name]}
    stored = {name: each for name, each in stored.items() if name not in ("score", "stated_confidence")}
    stored |= {name: list(stored[name]) for name in ("tool_calls", "transcript") if name in stored}
    score = {} if response.score in (0, 1, None) else {"score": response.score}
    always = {"text": response.recorded_text, "answer": response.answer, "finished": response.finished}
    return {**stored, **always, "correct": response.correct, **score, **response.usage}


def load_recordings(sources: Sequence[str]) -> dict[str, list[Collected]]:
    """The rows of several files, by data set."""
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


def recorded_styles(rows: Sequence[Collected]) -> list[str]:
    """The keys that every row has."""
    keys = [key for key in rows[0].responses if all(key in row.responses for row in rows)]
    if not keys:
        raise ValueError("No style was recorded for every question.")
    return keys


def recorded_candidates(rows: Sequence[Collected]) -> list[str]:
    """The candidates of any row, in the ladder's order."""
    fullest_first = sorted((row.candidates for row in rows), key=len, reverse=True)
    return list(dict.fromkeys(name for names in fullest_first for name in names))


def fixed_choices(rows: Sequence[Collected]) -> list[str]:
    """The names that can stand as a policy of one attempt: candidates, and the keys that every row has."""
    candidates = recorded_candidates(rows)
    common = [key for key in rows[0].responses if all(key in row.responses for row in rows)]
    if len(candidates) == 1 and common:
        return common
    has_styles = any(len(row.responses) > len(row.candidates) for row in rows)
    return list(dict.fromkeys([*candidates, *(common if has_styles else ())]))


def with_candidates(rows: Sequence[Collected], names: Sequence[str]) -> list[Collected]:
    """Keep only the replies of these candidates, in this order.

    In a file that names no model, a name may be a key, which is then taken for a candidate.
    """
    recorded = recorded_candidates(rows)
    if len(recorded) == 1 and not any(row.settings for row in rows) and recorded[0] not in names:
        rows = [
            replace(
                row,
                responses={
                    key: replace(each, candidate=key, style=None) for key, each in row.responses.items()
                },
            )
            for row in rows
        ]
        recorded = recorded_candidates(rows)
    for name in names:
        if name not in recorded:
            raise unknown("recorded candidate", name, recorded)

    def kept(row: Collected) -> dict[str, Response]:
        return {key: each for name in names for key, each in row.responses.items() if each.candidate == name}

    return [replace(row, responses=responses) for row in rows if (responses := kept(row))]


def _read_row(row: Row, question: Question, stem: str) -> Collected:
    about, replies = _StoredRow.model_validate(row), row["responses"]
    kind, may_be_open = (about.kind, False) if about.kind else _kind(question, replies)
    fields = {}
    for key, each in replies.items():
        fields[key] = read = _fields(each)
        if "answer" not in each or "id" not in each:
            answer = _answer(question, each, kind, may_be_open)
            read.update(answer=answer and answer.value, stated_answer=answer and answer.stated)
            if read["score"] is not None:
                read["grade"] = each.get("grade") or _RECORDED
            elif question.gold is None:
                raise ValueError(f"`answer` is missing, and the response {key!r:.80} has no `correct`.")
            else:
                read["score"] = question.is_right(answer)
    reference = about.reference
    if reference and not reference["asked_twice"] and reference["key"] in fields:
        fields[reference["key"]]["score"] = None
    responses = _RESPONSES.validate_python({"responses": fields})["responses"]
    collected = Collected(about.dataset or stem, question, kind, responses, settings=about.settings)
    if not reference:
        return collected
    return replace(
        collected, reference=reference["key"], asked_twice=reference["asked_twice"], reference_reply=reference
    )


def _fields(stored: Row) -> Row:
    given = {name: each for name, each in stored.items() if each is not None}
    text, confidence = stored.get("text"), None
    if isinstance(text, str) and stored.get("asked_confidence"):
        text, confidence = split_confidence(text)
    if isinstance(text, str) and "output_tokens" not in given:
        given |= {"output_tokens": count_tokens(stored["text"]), "estimated": True}
    score = given.get("score", _FLAG.validate_python(given.get("correct")))
    return {"answer": None, **given, "text": text, "stated_confidence": confidence, "score": score}


def _kind(question: Question, replies: Mapping[str, Row]) -> tuple[Kind, bool]:
    """The kind of a row that does not say, and whether some of its replies may be prose all the same."""
    if not question.choices and GAME24.recognize(question.text):
        return "puzzle", False
    guess = guess_kind(question.text, question.choices)
    # A gold answer means that the question has a short one. In doubt the replies tell, as in the graph.
    may_be_open = not (question.gold or question.choices or guess.sure)
    if may_be_open and not any(states_an_answer(each["text"]) for each in replies.values()):
        return "open", True
    return cast(Kind, guess.closed_kind if question.gold or may_be_open else guess.kind), may_be_open


def _answer(question: Question, reply: Row, kind: Kind, may_be_open: bool) -> Answer | None:
    text, finished = split_confidence(reply["text"])[0], reply.get("finished", True)
    puzzle = None if question.choices else GAME24.recognize(question.text)
    if puzzle and (expression := GAME24.find_answer(puzzle, text, finished)):
        return Answer(expression, expression)
    is_plain = reply.get("style") == "none" and "correct" in reply
    is_prose = (may_be_open or is_plain) and not states_an_answer(text)
    answer = read_answer(
        reply["text"],
        kind=reply.get("kind") or ("open" if is_prose else kind),
        choices=() if is_prose else question.choices,
        finished=finished,
        question=question.text,
    )
    # Whoever labelled this reply could read it, so it is not one that gave no answer.
    if answer is None and "correct" in reply and "id" not in reply and finished and text.strip():
        return Answer(text.strip(), text.strip())
    return answer
