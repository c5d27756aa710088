"""The models that a turn may use: each with a thinking level, a price and perhaps a style."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field

from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Record

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
"""The thinking levels that providers name, lowest first."""


class Price(Record):
    """What a model costs, in dollars for a million tokens.

    Args:
        input: The price of input tokens.
        output: The price of output tokens, hidden reasoning included.
        cached_input: The price of input that is read from the provider's prompt cache. By default, `input`.
    """

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)


@dataclass(frozen=True, repr=False)
class Candidate:
    """One rung of a ladder: a model, and how it should think.

    Args:
        model: A LangChain chat model, or a name such as `"openai:gpt-5.4-mini"` or
            `"openai:gpt-5.4-mini@low"`.
        name: What results, routers and `options={"candidate": ...}` call it. By default the text given as
            `model`, or a model object's own model name, followed by `@level` if there is a level.
        style: The style that it always uses, as a name or a `Style`. By default the selector chooses.
        reasoning_effort: The thinking level, such as `"low"` or `"high"`. `"none"` turns thinking off.
            By default the model is left as you set it. The level is set on a copy of the model.
        price: By default, the price that `genai-prices` lists under the model's name.

    Example:
        Candidate(my_model, name="big", reasoning_effort="high", price=Price(input=2, output=8))
    """

    model: "str | Runnable[Any, Any]"
    _: KW_ONLY
    name: str | None = None
    style: str | Style | None = None
    reasoning_effort: str | None = None
    price: Price | None = None

    def __post_init__(self) -> None:
        for field in ("name", "reasoning_effort"):
            value = getattr(self, field)
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise ValueError(f"A candidate's {field} must be text that is not blank, not {value!r:.80}.")
        if not isinstance(self.style, str | Style | None):
            raise ValueError(f"A candidate's style must be a name or a Style, not {self.style!r:.80}.")
        if not isinstance(self.price, Price | None):
            raise ValueError(
                f"A candidate's price must be a Price(input=..., output=...), not {self.price!r:.80}."
            )

    def __repr__(self) -> str:
        # A model's own repr can show a key that is among its headers.
        model = repr(self.model) if isinstance(self.model, str) else f"{type(self.model).__name__}(...)"
        given = (f"{key}={value!r}" for key, value in vars(self).items() if key != "model" and value)
        return f"Candidate({', '.join([model, *given])})"


@dataclass(frozen=True)
class Rung:
    """A loaded candidate, whose model has its thinking level applied."""

    name: str
    model: "Runnable[Any, Any]"
    style: str | Style | None = None
    reasoning_effort: str | None = None
    price: Price | None = None
    """Only a price that the user gave. `llm.is_priced` also knows the listed ones."""
    thinks: bool = False
    """The model reasons before it replies, so it needs no visible chain of thought."""
