"""Keep a model's key out of errors and traces. Some servers repeat the key they refuse."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import SecretStr

# A shorter key is a placeholder for a local server, and hiding it would only garble the message.
MIN_KEY_LENGTH = 8

_SECRET_HEADER = re.compile(r"authorization|api[-_]?key|[-_]token$", re.IGNORECASE)


def hide_keys(error: BaseException, model: Any) -> None:
    """Rewrite the error and its causes in place, so that it keeps its type."""
    keys, errors = _keys_of(model), [error]
    for each in errors:
        each.args = _hidden(each.args, keys)
        vars(each).update(_hidden(vars(each), keys))
        errors += {cause for cause in (each.__cause__, each.__context__) if cause and cause not in errors}


def hide_keys_in(data: dict[str, Any], model: Any) -> None:
    if keys := _keys_of(model):
        data.update(_hidden(data, keys))


def _keys_of(model: Any) -> list[str]:
    keys: list[Any] = []
    for value in list(vars(model).values()):
        if isinstance(value, SecretStr):
            keys.append(value.get_secret_value())
        elif isinstance(value, dict):
            keys += _keys_among(value)
        else:  # a key that comes from a function is known only to the SDK's client
            keys.append(getattr(value, "api_key", None))
    return [key for key in keys if isinstance(key, str) and len(key) >= MIN_KEY_LENGTH]


def _keys_among(headers: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in headers.items():
        if isinstance(value, str) and _SECRET_HEADER.search(str(name)):
            yield value.rpartition(" ")[2]  # without "Bearer"
        elif name == "headers" and isinstance(value, dict):
            yield from _keys_among(value)


def _hidden(value: Any, keys: list[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, "[key]")
    elif type(value) is dict:
        return {name: _hidden(item, keys) for name, item in value.items()}
    elif type(value) in (list, tuple):
        return type(value)(_hidden(item, keys) for item in value)
    return value
