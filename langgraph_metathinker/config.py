"""`metathinker.toml`: what `tune` writes, a person reviews, and every entry point runs."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, ValidationError, model_validator

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.vocabulary import Record, check_version, explain, unknown

VERSION = 1

Share = Annotated[float, Field(ge=0, le=1)]

_PREFACE = """\
# Written by `metathinker tune`, for you to review and edit. Load it with ChatMetaThinker(config_file=...).
# Keys come from the environment, such as OPENAI_API_KEY."""
_NOTES = {
    "baseline": "what the app used before; it answers any request that no feature below matches",
    "price": "dollars for a million tokens",
    "rollout": "the share of conversations that get the policy; the rest get the baseline",
    "max_loss": "points; if audits show a greater loss, the feature goes back to the baseline",
    "n": "from here on, what tune measured; costs are dollars a request, or an agent's task",
    "signature": "hashes by which a request with no feature name is recognised",
}


class Feature(Record):
    """One use of a model in an app: how it is answered, and what `tune` measured.

    Accuracies run from 0 to 1, losses are in points, and costs are the mean dollars of a request.
    """

    policy: str = ""
    """The policy in words. Nothing reads it."""
    verdict: Literal["deploy", "trial", "keep"] = "trial"
    rollout: Share = 0
    """The share of conversations that get the policy. The rest get the baseline."""
    candidates: tuple[str, ...] = ()
    """Those that the policy uses. With no router, the first one answers."""
    style: str | None = None
    """With no router, the style that it answers in, or `auto`. By default the request goes as written."""
    confidence: bool = False
    """With no router, whether it is asked for a confidence, as it was when it was measured."""
    router: Path | None = None
    """A JSON file of fitted weights, beside the config."""
    max_loss: float = Field(default=1, ge=0)

    n: int = 0
    accuracy: float | None = None
    cost: float | None = None
    baseline_accuracy: float | None = None
    baseline_cost: float | None = None
    loss_bound: float | None = None
    self_agreement: float | None = None
    """How often the baseline agreed with its own earlier reply, where the rows had no answers."""
    agreement: float | None = None
    """How often the policy matched the baseline, where the rows had answers or outcomes. Audits do not."""
    baseline_output_tokens: float | None = None
    """The mean, thinking included. The request log estimates a request's cost at the baseline from it."""

    signature: dict[str, Any] | None = None
    """How a request with no feature name is recognised. It holds no text of a request."""


class Config(Record):
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    baseline: str | None = None
    """The candidate that the app used before. By default the last."""
    candidates: list[Candidate] = Field(min_length=1)
    checkers: tuple[str, ...] = ()
    """Functions, each named as `module:function`."""
    styles: Path | None = None
    """A file of the user's own styles."""
    judge: str | None = None
    """The candidate that grades prose in an audit. By default the baseline."""
    audit: Share | None = None
    features: dict[str, Feature] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [name_of(candidate) for candidate in self.candidates]
        used = [name for feature in self.features.values() for name in feature.candidates]
        for name in filter(None, [self.baseline, self.judge, *used]):
            if name not in names:
                raise unknown("candidate", name, names)
        return self


def name_of(candidate: Candidate) -> str:
    """What a candidate whose model is given by name is called once it is loaded."""
    model, level = str(candidate.model).strip(), candidate.reasoning_effort
    return candidate.name or (f"{model}@{level}" if level and not model.endswith(f"@{level}") else model)


def read_config(path: str | PathLike[str]) -> Config:
    """Read a config. Its paths are then absolute. Raises ValueError, which names the cause."""
    path = Path(path)
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        check_version(f"The config {path}", stored.get("version"), VERSION)
        config = Config.model_validate(stored)
    except OSError as error:
        raise ValueError(f"The config {path} cannot be read: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"The config {path} is not valid TOML in UTF-8: {error}") from None
    except ValidationError as error:
        raise ValueError(f"The config {path} is not valid: {explain(error)}") from None
    folder = path.resolve().parent
    features = {
        name: feature.model_copy(update={"router": feature.router and folder / feature.router})
        for name, feature in config.features.items()
    }
    return config.model_copy(
        update={"features": features, "styles": config.styles and folder / config.styles}
    )


def write_config(config: Config, path: Path) -> None:
    """Write a config for people to read. A file that was there and differs is kept, as `NAME.previous`."""

    stored = config.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    candidates, features = stored.pop("candidates"), stored.pop("features", {})
    tables = [_table(_PREFACE, {"version": VERSION, **stored}, _NOTES)]
    tables += [_table("[[candidates]]", each, _NOTES) for each in candidates]
    for place, name in enumerate(features):
        # The keys that a person is meant to read or edit are written even at their defaults.
        values = config.features[name].model_dump(mode="json", exclude_none=True)
        values = {key: each for key, each in values.items() if each is not False}
        tables.append(_table(f"[features.{_key(name)}]", values, _NOTES if place == 0 else {}))
    text = "\n\n".join(tables) + "\n"
    if path.exists() and path.read_bytes() != text.encode():
        path.replace(path.with_name(f"{path.name}.previous"))
    path.write_bytes(text.encode())


def _table(heading: str, values: dict[str, Any], notes: dict[str, str]) -> str:
    lines = [heading] if heading else []
    for key, value in values.items():
        note = f"  # {notes[key]}" if key in notes else ""
        lines.append(f"{_key(key)} = {_inline(value)}{note}")
    return "\n".join(lines)


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).rpartition(" = ")[0]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_inline(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").strip()
