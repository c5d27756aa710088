"""`Router`, the selector that `metathinker fit` learns, and reading and writing its file."""

import json
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.routers.cascade import AUTO, RouterFile
from langgraph_metathinker.selection.routers.encoder import load_encoder
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.routers.router_policy import RouterPolicy
from langgraph_metathinker.selection.routers.upgrade import upgraded
from langgraph_metathinker.selection.table import checked_weight
from langgraph_metathinker.styles import BUILT_IN, DIRECT, NONE, Style
from langgraph_metathinker.vocabulary import check_version, explain

VERSION = 3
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
        self._embed = self._load_encoder()

    def policy(self, styles: Mapping[str, Style], ladder: Ladder | None) -> Policy:
        """The policy that follows this router. Every entry point calls this.

        Args:
            styles: The styles on offer.
            ladder: The candidates, or None for one model that the caller already has.

        Raises:
            ValueError: The candidates or the styles are not those that the router was fitted on.
        """
        arms = self._match(styles, ladder.by_name if ladder else {})
        return RouterPolicy(self._file, self._embed, arms, ladder, self._given_weight)

    def _load_encoder(self) -> Callable[[str], Vector] | None:
        file = self._file
        if not file.encoder:
            return None
        encoder = load_encoder(file.encoder)
        if (dimensions := len(encoder.embed("?"))) != file.dimensions:
            raise ValueError(
                f"The router {self.path} was fitted on {file.dimensions} dimensions, "
                f"but its encoder {file.encoder!r} gives {dimensions}."
            )
        return encoder.embed if file.is_from_version_1 else encoder.embed_ends

    def _match(self, styles: Mapping[str, Style], rungs: Mapping[str, Candidate]) -> dict[str, Candidate]:
        """Match each arm to a candidate's name first, and then to a style."""
        arms, offer = self._file.arms, {**styles, DIRECT.name: DIRECT, NONE.name: NONE}
        if not any(name in rungs or arm.candidate in rungs for name, arm in arms.items()) and (
            all(arm.candidate is None or name in offer for name, arm in arms.items())
        ):
            self._require_one_model(arms, rungs)
            self._require_styles(arms, offer, styles)
            return {name: Candidate(None, name=next(iter(rungs), ""), style=offer[name]) for name in arms}

        owners = {name: name if name in rungs else arm.candidate or name for name, arm in arms.items()}
        self._require_candidates(list(dict.fromkeys(owners.values())), list(rungs), self._file.unmeasured)
        wanted = {
            name: arm.style
            for name, arm in arms.items()
            if arm.style and arm.style not in (AUTO, owners[name]) and not rungs[owners[name]].style
        }
        # `collect` may have been given a built-in style that is not among the default ones.
        offer = {**BUILT_IN, **offer}
        self._require_styles(wanted.values(), offer, styles)
        return {
            name: Candidate(None, name=owners[name], style=offer.get(wanted.get(name, ""))) for name in arms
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

    def _require_one_model(self, styles: Collection[str], rungs: Collection[str]) -> None:
        if len(rungs) > 1:
            raise ValueError(
                f"The router {self.path} was fitted on one model's styles ({', '.join(styles)}), not on the "
                f"candidates {', '.join(rungs)}. Collect their replies and fit it again."
            )

    def _require_styles(
        self, needed: Collection[str], known: Collection[str], styles: Collection[str]
    ) -> None:
        if missing := [name for name in dict.fromkeys(needed) if name not in known]:
            raise ValueError(
                f"The router {self.path} needs styles that are not on offer: {', '.join(missing)}. "
                f"Add them to `styles`, or fit a router on those offered: {', '.join(styles)}."
            )


def read_router(path: Path) -> RouterFile:
    """Read a router of any version. Raises ValueError if it is missing, damaged or newer."""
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
        return upgraded(stored)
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
