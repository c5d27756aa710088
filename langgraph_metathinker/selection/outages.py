"""Leave a failing candidate alone for a while, and then let one request probe it."""

import logging
from dataclasses import dataclass
from threading import Lock
from time import monotonic

from langchain_core.exceptions import ModelTimeoutError

from langgraph_metathinker.models.faults import is_outage
from langgraph_metathinker.vocabulary import describe

FIRST_PAUSE_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 300.0
PROBE_SECONDS = 120.0
"""How long other requests keep away while one probes."""

logger = logging.getLogger("langgraph_metathinker")


@dataclass
class _Outage:
    cause: str
    pause: float = 0
    until: float = 0


class Outages:
    """What this process has seen of each candidate's provider."""

    def __init__(self) -> None:
        self._outages: dict[str, _Outage] = {}
        self._lock = Lock()

    def reason_to_skip(self, name: str) -> str | None:
        """Why the candidate should not be called now. Once its pause is over, one caller gets None."""
        with self._lock:
            if not ((outage := self._outages.get(name)) and outage.pause):
                return None
            if monotonic() < outage.until:
                return f"It was not called, since it is down. {outage.cause}"
            outage.until = monotonic() + PROBE_SECONDS
            return None

    def note(self, name: str, fault: Exception | None) -> None:
        """Learn from a call. One fault may be a blip, unless it was a hang or named a time to wait."""
        if fault is None or not is_outage(fault):
            if (outage := self._outages.pop(name, None)) and outage.pause:
                logger.warning("%s is answering again.", name)
            return
        with self._lock:
            is_repeat, asked = name in self._outages, _retry_after(fault)
            outage = self._outages.setdefault(name, _Outage(describe(fault)))
            # Calls that were already under way fail together, and that is one outage and not many.
            is_known = monotonic() < outage.until < monotonic() + outage.pause
            if is_known or not (is_repeat or asked or isinstance(fault, ModelTimeoutError)):
                return
            outage.pause = min(max(asked, 2 * outage.pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            outage.cause, outage.until = describe(fault), monotonic() + outage.pause
        logger.warning("%s is down, and is left alone for %.0f s. %s", name, outage.pause, outage.cause)


def _retry_after(fault: Exception) -> float:
    seconds = str(getattr(getattr(fault, "response", None), "headers", {}).get("retry-after", ""))
    return float(seconds) if seconds.replace(".", "", 1).isdecimal() else 0
