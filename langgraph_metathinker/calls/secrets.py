"""Keep a model's key out of errors. Some servers repeat the key they refuse."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import SecretStr

# A shorter key is a placeholder for a local server, and hiding it would only garble the message.
MIN_KEY_LENGTH = 8


def hide_keys(error: BaseException, model: Any) -> None:
    """Rewrite the error and its causes in place, so that it keeps its type."""
    keys = [key for key in _keys(model) if len(key) >= MIN_KEY_LENGTH]
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in seen:
        seen.append(cause)
        cause.args = _hidden(cause.args, keys)
        vars(cause).update(_hidden(vars(cause), keys))
        cause = cause.__cause__ or cause.__context__


def _keys(model: Any) -> Iterator[str]:
    if isinstance(model, RunnableBindingBase):
        yield from _keys(model.bound)
    elif isinstance(model, RunnableWithFallbacks):
        for each in model.runnables:
            yield from _keys(each)
    else:
        yield from (
            value.get_secret_value() for value in vars(model).values() if isinstance(value, SecretStr)
        )


def _hidden(value: Any, keys: list[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, "[key]")
    elif type(value) is dict:
        return {name: _hidden(item, keys) for name, item in value.items()}
    elif type(value) in (list, tuple):
        return type(value)(_hidden(item, keys) for item in value)
    return value
