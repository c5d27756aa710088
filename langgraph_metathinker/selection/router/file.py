"""A router's file: versioned JSON, never a pickle."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from langgraph_metathinker.selection.router.profile import Cost, Forecast, Line, Profile, Vector
from langgraph_metathinker.vocabulary import Kind, Record, explain

VERSION = 1
Method = Literal["utility", "softmax"]
_REFIT = "Make it again with `metathinker fit`."


class RouterFile(Record):
    version: Literal[1]
    method: Method
    encoder: str = Field(min_length=1)
    dimensions: int = Field(gt=0)
    model: str | None
    """The model whose replies it was fitted on, if they named one."""
    styles: tuple[str, ...]
    cost_weight: Cost
    """Used unless `Router` is given another."""
    kinds: dict[Kind, Profile] = Field(min_length=1)
    softmax: dict[str, Line]
    """Each style's score in the paper's Algorithm 1. Empty for the method `utility`."""

    def ranked(self, kind: Kind, embedding: Vector, price: float) -> list[Forecast]:
        """The kind's styles, best first."""
        forecasts = self.kinds[kind].forecasts(embedding, price)
        scores = {style: line.at(embedding) for style, line in self.softmax.items()}
        return sorted(forecasts, key=lambda each: -scores.get(each.style, float("-inf")))

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if (self.method == "softmax") != bool(self.softmax):
            raise ValueError(f"`softmax` does not go with the method {self.method!r}")
        lines, fitted = list(self.softmax.values()), set[str]()
        for kind, profile in self.kinds.items():
            fitted |= set(profile.styles)
            lines += [line for style in profile.styles.values() for line in (style.accuracy, style.cost)]
            if any(not {*step.after, step.style} <= set(profile.styles) for step in profile.steps):
                raise ValueError(f"a step of {kind} names a style that has no profile")
        if fitted != set(self.styles) or not fitted >= set(self.softmax):
            raise ValueError(f"`styles` should list those that were fitted: {', '.join(sorted(fitted))}")
        if any(len(line.weights) not in (0, self.dimensions) for line in lines):
            raise ValueError(f"a list of weights does not have {self.dimensions} numbers")
        return self


def read_router(path: Path) -> RouterFile:
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"The router {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The router {path} is not whole JSON ({error}). {_REFIT}") from None
    version = stored.get("version") if isinstance(stored, dict) else None
    if version is None:
        raise ValueError(f"{path} is not a router: it has no `version`. Make one with `metathinker fit`.")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"The router {path} has format version {version}; this release reads {VERSION}. "
            "Upgrade langgraph-metathinker to open it."
        )
    try:
        return RouterFile.model_validate(stored)
    except ValidationError as error:
        raise ValueError(f"The router {path} is damaged ({explain(error):.400}). {_REFIT}") from None


def write_router(router: RouterFile, path: Path) -> None:
    """A reader never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_text(router.model_dump_json() + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
