"""Read a search's replies: lines of moves, and numbered scores."""

import re

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.calls import Reply

MAX_LINES = 100
MAX_LINE_LENGTH = 2_000

_NUMBER = r"\d{1,3}(?:\.\d{1,9})?"
_LABELLED = re.compile(r"\W{0,5}(?:[^\W\d]{1,12} ?)?(\d{1,3})[*\"]{0,2} ?(?:[:)=]|\.(?!\d)|[-–] )(.*)")
_LEADING_SCORE = re.compile(rf"[ *]{{0,5}}({_NUMBER})(?: ?/ ?10)?\**(?:,?$| ?[(,.–-] ?[^\W\d])")
_TRAILING_SCORE = re.compile(
    rf"(?:[:=>(–-]|score|rating)[ *]{{0,5}}({_NUMBER})(?: ?/ ?10)?[*). ]{{0,5}}$", re.I
)


def read_lines(reply: Reply) -> list[str]:
    """The lines that are whole: the last one of a reply that was cut off is not."""
    lines = strip_thinking(reply.text).splitlines()[: None if reply.finished else -1]
    return [line.strip() for line in lines if 0 < len(line.strip()) <= MAX_LINE_LENGTH][:MAX_LINES]


def read_scores(reply: Reply, count: int) -> list[float | None]:
    """A score from 0 to 10 for each of `count` candidates, or None where the reply gives none."""
    lines = read_lines(reply)
    bare = re.split(r"[\s,]+", " ".join(lines).strip("[] "))
    if len(bare) == count and all(re.fullmatch(_NUMBER, each) for each in bare):
        lines = [f"{number}: {score}" for number, score in enumerate(bare, 1)]
    scores: dict[int, float] = {}
    for labelled in filter(None, map(_LABELLED.fullmatch, lines)):
        score = _LEADING_SCORE.match(labelled[2]) or _TRAILING_SCORE.search(labelled[2])
        if score and float(score[1]) <= 10:
            scores.setdefault(int(labelled[1]), float(score[1]))
    return [scores.get(number) for number in range(1, count + 1)]
