"""`Router`, the selector that `metathinker fit` learns, and reading and writing its file."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.routers.cascade import CascadeFile, question_features
from langgraph_metathinker.selection.routers.cascade_policy import CascadePolicy, Match
from langgraph_metathinker.selection.routers.encoder import load_encoder
from langgraph_metathinker.selection.routers.style_router import StyleRouterFile, StyleRouterPolicy
from langgraph_metathinker.selection.table import checked_weight
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import check_version, explain

VERSION = 2
RouterFile = StyleRouterFile | CascadeFile
_REFIT = "Make it again with `metathinker fit`."


class Router:
    """Choose candidates and styles by what was measured on your own questions.

    Args:
        path: A file from `metathinker fit` or `metathinker tune`.
        cost_weight: The points of accuracy that 100 priced tokens have to buy. 0 ignores cost.
            By default it is the file's: the one that met the fit's target, or else 1.

    Example:
        create_metathinker([small, large], selector=Router("router.json"))
    """

    def __init__(self, path: str | PathLike[str], cost_weight: float | None = None) -> None:
        self.path = Path(path)
        self._file = read_router(self.path)
        self._given_weight = None if cost_weight is None else checked_weight(cost_weight)
        self.cost_weight = self._file.cost_weight if cost_weight is None else cost_weight
        self._encoder = load_encoder(self._file.encoder)
        if (dimensions := len(self._encoder.embed("?"))) != self._file.dimensions:
            raise ValueError(
                f"The router {self.path} was fitted on {self._file.dimensions} dimensions, "
                f"but its encoder {self._file.encoder!r} gives {dimensions}."
            )

    def policy(self, styles: Mapping[str, Style], ladder: Ladder | None = None) -> Policy:
        """The policy that follows this router. `create_metathinker` and the middleware call this.

        Args:
            styles: The styles on offer.
            ladder: The candidates, or None for the model of an agent.

        Raises:
            ValueError: The candidates or the styles are not those that the router was fitted on.
        """
        file = self._file
        if isinstance(file, CascadeFile):
            matches = self._match(file, styles, ladder)
            describe = partial(question_features, self._encoder)
            return CascadePolicy(file, describe, matches, ladder, self._given_weight)
        self._require_one_model(file.styles, ladder)
        self._require_styles(file.styles, styles)
        return StyleRouterPolicy(file, lambda text: self._encoder.embed(text), self.cost_weight, ladder)

    def _match(
        self, file: CascadeFile, styles: Mapping[str, Style], ladder: Ladder | None
    ) -> dict[str, Match]:
        """Match each key to a candidate's name first, and then to a style."""
        rungs = ladder.by_name if ladder else {}
        offer = {**styles, DIRECT.name: DIRECT}
        if not any(name in rungs or arm.candidate in rungs for name, arm in file.arms.items()) and (
            all(arm.candidate is None or name in offer for name, arm in file.arms.items())
        ):
            self._require_one_model(list(file.arms), ladder)
            self._require_styles(list(file.arms), offer)
            return {name: Match(next(iter(rungs), None), offer[name]) for name in file.arms}

        owners = {name: name if name in rungs else arm.candidate or name for name, arm in file.arms.items()}
        self._require_candidates(list(dict.fromkeys(owners.values())), list(rungs), file.unmeasured)
        wanted = {
            name: arm.style
            for name, arm in file.arms.items()
            if arm.style and name not in rungs and not rungs[owners[name]].style
        }
        # `collect` may have been given a built-in style that is not among the default ones.
        offer = {**BUILT_IN, **offer}
        self._require_styles(list(wanted.values()), offer)
        return {
            name: Match(owners[name], offer[wanted[name]] if name in wanted else None) for name in file.arms
        }

    def _require_candidates(self, fitted: list[str], given: list[str], optional: Collection[str]) -> None:
        differences = {
            "Missing": [name for name in fitted if name not in given],
            "Not fitted": [name for name in given if name not in fitted and name not in optional],
        }
        if found := [f"{label}: {', '.join(names)}." for label, names in differences.items() if names]:
            raise ValueError(
                f"The router {self.path} was fitted on the candidates {', '.join(fitted)}. {' '.join(found)} "
                "Give the same ones, named with Candidate(model, name=...) if need be, or fit it again."
            )

    def _require_one_model(self, styles: Collection[str], ladder: Ladder | None) -> None:
        if ladder and len(ladder.rungs) > 1:
            raise ValueError(
                f"The router {self.path} was fitted on one model's styles ({', '.join(styles)}), not on the "
                f"candidates {', '.join(ladder.by_name)}. Collect their replies and fit it again."
            )

    def _require_styles(self, needed: Collection[str], styles: Mapping[str, Style]) -> None:
        if missing := [name for name in dict.fromkeys(needed) if name not in styles]:
            raise ValueError(
                f"The router {self.path} needs styles that are not on offer: {', '.join(missing)}. "
                f"Add them to `styles`, or fit a router on those offered: {', '.join(styles)}."
            )


def read_router(path: Path) -> RouterFile:
    """Read a router of either version. Raises ValueError if it is missing, damaged or newer."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"The router {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The router {path} is not whole JSON ({error}). {_REFIT}") from None
    version = stored.get("version") if isinstance(stored, dict) else None
    if version is None:
        raise ValueError(f"{path} is not a router: it has no `version`. Make one with `metathinker fit`.")
    check_version(f"The router {path}", version, VERSION)
    try:
        return (StyleRouterFile if version == 1 else CascadeFile).model_validate(stored)
    except ValidationError as error:
        raise ValueError(f"The router {path} is damaged ({explain(error):.400}). {_REFIT}") from None


def write_router(router: RouterFile, path: Path) -> None:
    """Write through a temporary file, so that a reader never sees half a router."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.partial")
    try:
        temporary.write_text(router.model_dump_json() + "\n", encoding="utf-8")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
