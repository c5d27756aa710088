"""The models that a turn may use: each with a thinking level, a price and perhaps a style."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import ConfigDict, Field

from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Record

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
"""The thinking levels that providers name, lowest first."""


class Price(Record):
    """What a model costs, in dollars for a million tokens.

    Args:
        input: The price of input tokens.
        output: The price of output tokens, hidden reasoning included.
        cached_input: The price of input that is read from the provider's prompt cache. By default, `input`.
        cache_write: The price of input that is written to that cache. By default, `input`.
        cache_write_1h: The price of a write that lasts an hour, as Claude offers. By default, `cache_write`.
    """

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cache_write_1h: float | None = Field(default=None, ge=0, allow_inf_nan=False)


@dataclass(frozen=True, repr=False)
class Candidate:
    """A model that may answer, and how it should think.

    Args:
        model: A LangChain chat model, or a name such as `"openai:gpt-6-luna"` or
            `"openai:gpt-6-luna@low"`.
        name: What results, routers and `options={"candidate": ...}` call it. By default the text given as
            `model`, or a model object's own model name, followed by `@level` if there is a level.
        style: The style that it always uses, as a name or a `Style`. By default the selector chooses.
        reasoning_effort: The thinking level, such as `"low"` or `"high"`. `"none"` turns thinking off.
            By default the model is left as you set it. The level is set on a copy of the model.
        price: By default, the price that `genai-prices` lists under the model's name.
        timeout: Seconds that one call may take before the next candidate is asked. By default 120, or half
            of the turn's time left if that is less. The last candidate has none by default.
        base_url: The server of a model that is given by name, in place of the provider's own.
        api_key_env: The environment variable that holds the key for that model. Without it, the
            provider's usual key is sent only to the provider's own servers.

    Example:
        Candidate(my_model, name="big", reasoning_effort="high", price=Price(input=2, output=8))
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    model: Any
    _: KW_ONLY
    name: str = ""
    style: str | Style | None = None
    reasoning_effort: str | None = None
    price: Price | None = None
    timeout: float | None = None
    base_url: str | None = None
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"A candidate's timeout must be seconds above 0, not {self.timeout!r:.80}.")
        for field in ("name", "reasoning_effort", "base_url", "api_key_env"):
            value = self.name or None if field == "name" else getattr(self, field)
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise ValueError(f"A candidate's {field} must be text that is not blank, not {value!r:.80}.")
        # Neither value is shown, as it may hold a key.
        if self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise ValueError("A candidate's base_url must start with http:// or https://.")
        if self.api_key_env and not self.api_key_env.isidentifier():
            raise ValueError("A candidate's api_key_env must be the name of a variable, not the key itself.")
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
