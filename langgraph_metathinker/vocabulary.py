"""The closed sets of words that settings and results are made of."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

Kind = Literal["arithmetic", "math", "commonsense", "logic", "puzzle", "open"]
Effort = Literal["low", "medium", "high"]
Status = Literal["verified", "agreed", "unchecked", "unsolvable", "refuted", "no_answer"]
Outcome = Literal["confirmed", "unchecked", "refuted", "cut_off", "no_answer", "error"]
Stop = Literal["max_tokens", "max_calls", "max_seconds", "max_cost", "error"]
Step = Literal["select", "synthesize", "reason", "propose", "evaluate", "format"]


def unknown(what: str, name: object, valid: Iterable[str]) -> ValueError:
    return ValueError(f"Unknown {what} {name!r:.80}. Valid values: {', '.join(valid)}.")


def check_version(what: str, found: object, newest: int) -> None:
    """Refuse stored data from a newer release. A version that is no number is left to the format's reader."""
    if isinstance(found, int) and found > newest:
        raise ValueError(
            f"{what} has format version {found}; this release reads {newest}. "
            "Upgrade langgraph-metathinker to open it."
        )


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line."""
    findings = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{where}: {what}".replace("Value error, ", "").lstrip(": ") for where, what in findings)


class Record(BaseModel):
    """Validated, immutable data whose errors name the valid keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise unknown(f"{cls.__name__} key", key, cls.model_fields)
        return data


def digest(value: Any) -> str:
    """A short hash, which stands for something large. Stored files hold these, so it must not change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]
