"""When a turn has done enough."""

from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.base import votes_for
from langgraph_metathinker.vocabulary import Effort, Kind

# Three steps an attempt keep a turn inside the recursion limit of 25 that `batch` and tools impose.
MAX_ATTEMPTS: dict[Effort, int] = {"low": 1, "medium": 3, "high": 6}


def is_enough(attempts: list[Attempt], effort: Effort, kind: Kind) -> bool:
    standing = answered(attempts)
    if len(attempts) >= MAX_ATTEMPTS[effort] or any(each["outcome"] == "confirmed" for each in standing):
        return True
    if effort == "high" and kind != "open":  # two open replies never match word for word
        return any(votes_for(attempt, standing) > 1 for attempt in standing)
    return bool(standing)
