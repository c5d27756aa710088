"""What the commands share: options, consoles, the choice of a model, and faults as one line."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from rich.console import Console

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.styles import DEFAULT_STYLES, Style
from langgraph_metathinker.styles.files import load_styles
from langgraph_metathinker.vocabulary import explain

NO_ANSWER, FAULT = 1, 2

# A model's text is never read as markup.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        help='"provider:name" or "local:<hub id or folder>". '
        "Default: METATHINKER_MODEL, else a provider whose key is set, else a small local model.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StylesOption = Annotated[Path | None, typer.Option("--styles", help="A TOML file of your own styles.")]
SelectorOption = Annotated[str, typer.Option(help="auto, prompted, or a router's file.")]
MaxTokensOption = Annotated[int, typer.Option(help="Most tokens for a question, input and output.")]
MaxCallsOption = Annotated[int, typer.Option(help="Most model calls for a question.")]
MaxSecondsOption = Annotated[float, typer.Option(help="Most seconds for a question.")]
DEFAULT_BUDGET = Budget()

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


def model_name(given: str | None) -> str:
    from langgraph_metathinker.models import DEFAULT_LOCAL_MODEL, default_model_name

    name = given or default_model_name()
    if not given and not os.getenv("METATHINKER_MODEL"):
        weak = ", which runs here and is weak" if name == DEFAULT_LOCAL_MODEL else ""
        other = "a better one" if weak else "another"
        err.print(
            f"Using {name}{weak}. Name {other} with --model provider:name.", style="yellow", soft_wrap=True
        )
    return name


def selector_or_path(given: str) -> str | Path:
    return Path(given) if Path(given).suffix or Path(given).is_file() else given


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
