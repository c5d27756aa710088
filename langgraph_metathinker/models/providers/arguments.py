"""Read the arguments of a call, which each provider and client spells in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel

from langgraph_metathinker.chat_format import tool_names
from langgraph_metathinker.request import Request


class Unsupported(ValueError):
    """The model cannot honour a part of the request. `parameter` is that part's name in OpenAI's API."""

    def __init__(self, parameter: str, model: str = "", reason: str = "") -> None:
        super().__init__(f"{model or 'The model'} cannot honour `{parameter}`{reason and ': '}{reason}.")
        self.parameter = parameter


@dataclass(frozen=True)
class ToolChoice:
    """A `tool_choice`. If there are `names`, the model may call only those tools."""

    mode: Literal["auto", "none", "required"] | None = None
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: Any) -> "ToolChoice":
        if not given:
            return cls()
        if given in (True, "any", "required"):
            return cls("required")
        if given in ("auto", "none"):
            return cls(given)
        if not isinstance(given, Mapping):
            return cls("required", (given,) if isinstance(given, str) else tuple(given))
        inner = given.get("allowed_tools") or given.get("function_calling_config") or given
        if "mode" in inner:
            names = inner.get("allowed_function_names") or _names(inner.get("tools", ()))
            return cls("required" if (mode := inner["mode"].lower()) == "any" else mode, tuple(names))
        return cls.read(_names([dict(given)])[0])

    @property
    def forced_name(self) -> str | None:
        """The tool that must be called, if there is just one."""
        return self.names[0] if self.mode == "required" and len(self.names) == 1 else None

    def allowed(self, tools: list[Any]) -> list[Any]:
        """The tools to offer a model that cannot be told which of them it may call."""
        if self.forced_name or not self.names:
            return tools
        return [tool for tool, name in zip(tools, _names(tools), strict=True) if name in self.names]


def from_extra_body(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in settings.get("extra_body", {}).items() if key in names}


def is_function(tool: Any) -> bool:
    """Whether a tool is a function in OpenAI's form."""
    return isinstance(tool, Mapping) and tool.get("type") == "function"


def json_schema_of(response_format: Any) -> dict[str, Any] | None:
    """The schema that a `response_format` names. It is empty for any JSON object, and None for text."""
    if isinstance(response_format, type) and issubclass(response_format, BaseModel):
        return _schema_of_class(response_format)
    if not isinstance(response_format, Mapping):
        return None if response_format is None else convert_to_json_schema(response_format)
    if response_format.get("type") in ("text", "json_object"):
        return None if response_format["type"] == "text" else {}
    if response_format.get("type") == "json_schema":
        return dict(response_format.get("json_schema", response_format).get("schema") or {})
    return dict(response_format["schema"] if "name" in response_format else response_format)


def as_response_format(schema: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `json_schema_of`."""
    named = {"name": schema.get("title", "response"), "schema": schema}
    return {"type": "json_schema", "json_schema": named} if schema else {"type": "json_object"}


def _names(tools: Sequence[Any]) -> list[str]:
    return tool_names(Request((), tools))


@lru_cache(maxsize=256)
def _schema_of_class(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()
