"""What the commands share: options, consoles, the choice of a model, and faults as one line."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.config import Config, name_of, read_config
from langgraph_metathinker.styles import DEFAULT_STYLES, Style, load_styles
from langgraph_metathinker.vocabulary import Effort, explain, unknown

NO_ANSWER, FAULT = 1, 2
CHOOSING, LIMITS = "Styles and choosing", "Limits for one request"

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class TextConsole(Console):
    """Prints what models, providers and files say as text: never as markup, nor as a terminal's commands."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


out, err = TextConsole(), TextConsole(stderr=True)

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StylesOption = Annotated[
    Path | None, typer.Option("--styles", help="A TOML file of your own styles.", rich_help_panel=CHOOSING)
]

_EXTRAS = {
    "local": ("mistralrs",),
    "router": ("onnxruntime", "sklearn", "tokenizers"),
    "serve": ("fastapi", "langserve", "sse_starlette", "uvicorn"),
    "sft": ("datasets", "huggingface_hub", "peft", "torch", "transformers", "trl"),
}
_REMEDIES = {
    "ModelConnectionError": "Is the server running? Check its address, such as OPENAI_BASE_URL.",
    "ConnectError": "Is the server running? Check its address.",
    "ConnectionError": "Is the server running? Check its address.",
    "ModelAuthenticationError": "Check the provider's key, such as OPENAI_API_KEY.",
    "ModelNotFoundError": "Check the name given with --model.",
    "ModelRateLimitError": "Wait a little, and run the command again.",
}


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("", text)


def warn(text: str) -> None:
    err.print(text, style="yellow", soft_wrap=True)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of each dataclass among its parameters as flags, so they are written once."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]])
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


@dataclass(frozen=True)
class Setup:
    """The flags that name the models and limit a request. Any that is given wins over the config."""

    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            help='A candidate: "provider:name" or "local:<hub id or folder>", with an optional thinking '
            "level, as in NAME@low. Repeat it, cheapest first.",
        ),
    ] = None
    config_file: Annotated[
        Path | None, typer.Option("--config", help="A metathinker.toml, with the candidates and prices.")
    ] = None
    prices: Annotated[
        list[str] | None,
        typer.Option(
            "--price",
            metavar="MODEL=IN,OUT",
            help="Dollars for a million input and output tokens, for a model with no listed price. "
            "A third number prices cached input. With one model, MODEL= may be left out.",
        ),
    ] = None
    styles_file: StylesOption = None
    max_tokens: Annotated[
        int | None, typer.Option(help="Most tokens, input and output.", rich_help_panel=LIMITS)
    ] = None
    max_calls: Annotated[int | None, typer.Option(help="Most model calls.", rich_help_panel=LIMITS)] = None
    max_seconds: Annotated[float | None, typer.Option(help="Most seconds.", rich_help_panel=LIMITS)] = None

    @cached_property
    def config(self) -> Config | None:
        return read_config(self.config_file) if self.config_file else None

    def budget(self) -> Budget | None:
        """The limits that were given, or None."""
        given = {
            name: each for name in Budget.model_fields if (each := getattr(self, name, None)) is not None
        }
        return Budget(**given) if given else None

    def styles(self) -> list[str | Style] | None:
        return styles_on_offer(self.styles_file or (self.config.styles if self.config else None))

    def names(self) -> list[str]:
        """The candidates that --model or the config names."""
        return self.models or [name_of(each) for each in (self.config.candidates if self.config else ())]

    def candidates(self, names: Sequence[str] = ()) -> list[Candidate]:
        """These candidates, by default the user's, as the config and --price describe them."""
        from langgraph_metathinker.models.ladder import split_level

        names = list(names or self.names() or [default_model()])
        described = {name_of(each): each for each in (self.config.candidates if self.config else ())}
        prices = dict(_read_price(text, names) for text in self.prices or ())
        # A price that names no thinking level holds at every level.
        bare = {name: split_level(name)[0] for name in names}
        for name in prices:
            if name not in bare and name not in bare.values():
                raise unknown("model in --price", name, names)
        return [
            replace(each, price=prices.get(name) or prices.get(bare[name]) or each.price)
            for name in names
            for each in [described.get(name) or Candidate(name)]
        ]


@dataclass(frozen=True)
class Answering(Setup):
    """The flags of the commands that answer requests."""

    effort: Annotated[Effort, typer.Option(help="How many attempts to make, if a request does not say.")] = (
        "medium"
    )
    selector: Annotated[
        str | None, typer.Option(help="auto, prompted, or a router's file.", rich_help_panel=CHOOSING)
    ] = None
    max_cost: Annotated[float | None, typer.Option(help="Most dollars.", rich_help_panel=LIMITS)] = None

    def arguments(self) -> dict[str, Any]:
        """The arguments of `create_metathinker`. They are checked here, and no model is loaded."""
        is_path = self.selector and (Path(self.selector).suffix or Path(self.selector).is_file())
        given = {
            "budget": self.budget(),
            "styles": styles_on_offer(self.styles_file),
            "model": self.candidates() if self.models or self.prices or not self.config else None,
            "config_file": self.config_file,
            "selector": Path(str(self.selector)) if is_path else self.selector,
            "effort": self.effort,
        }
        return {name: value for name, value in given.items() if value is not None}


def default_model() -> str:
    from langgraph_metathinker.models import DEFAULT_LOCAL_MODEL, default_model_name

    name = default_model_name()
    if not os.getenv("METATHINKER_MODEL"):
        weak = ", which runs here and is weak" if name == DEFAULT_LOCAL_MODEL else ""
        warn(f"Using {name}{weak}. Name {'a better one' if weak else 'another'} with --model provider:name.")
    return name


def _read_price(text: str, names: list[str]) -> tuple[str, Price]:
    name, _, numbers = text.rpartition("=")
    if not name and len(names) > 1:
        raise ValueError(f"--price {text} must name its model, as in --price {names[0]}={text}.")
    try:
        dollars = [float(number.strip().removeprefix("$")) for number in numbers.split(",")]
        rates = ("input", "output", "cached_input")[: len(dollars)]
        return name.strip().removesuffix("@*") or names[0], Price(**dict(zip(rates, dollars, strict=True)))
    except ValueError:
        raise ValueError(
            f"--price {text} is not a price. Give dollars for a million input and output tokens, "
            f"as in --price {name or names[0]}=0.4,1.6."
        ) from None


def styles_on_offer(file: Path | None) -> list[str | Style] | None:
    """The default styles and the file's. One of the file's replaces a built-in one of the same name."""
    if file is None:
        return None
    own = load_styles(file)
    return [*(name for name in DEFAULT_STYLES if all(style.name != name for style in own)), *own]


@contextmanager
def faults_in_one_line() -> Iterator[None]:
    """Exit with status 2 and the cause. METATHINKER_DEBUG=1 shows the traceback instead."""
    try:
        yield
    except (typer.Exit, typer.Abort):
        raise
    except Exception as error:
        if os.getenv("METATHINKER_DEBUG"):
            raise
        err.print(f"Error: {' '.join(_cause(error).split())}", style="red", soft_wrap=True)
        raise typer.Exit(FAULT) from None


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return explain(error)
    if isinstance(error, ModuleNotFoundError):
        for extra, modules in _EXTRAS.items():
            if (error.name or "").partition(".")[0] in modules:
                return f'{error.name} is not installed. In the checkout, run: pip install ".[{extra}]"'
    remedies = (_REMEDIES.get(cls.__name__) for cls in type(error).__mro__)
    return f"{str(error) or type(error).__name__} {next(filter(None, remedies), '')}"
