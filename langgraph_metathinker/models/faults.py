"""A provider's errors: tell an outage from a wrong request, and hide any key that the server repeats."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core import exceptions
from pydantic import SecretStr

from langgraph_metathinker.jobs import OutOfTime

_STATUSES = {
    exceptions.ContextOverflowError: 400,
    exceptions.ModelInvalidRequestError: 400,
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelPermissionDeniedError: 403,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRateLimitError: 429,
}

# No key, no credit, no such model, too slow, retired, too many requests.
_OUTAGE_STATUSES = (401, 402, 403, 404, 408, 410, 429)

# Google answers a bad key with 400, and so does Anthropic an empty account, and Groq a retired model.
_OUTAGE_WORDS = ("api key not valid", "api key expired", "credit balance is too low", "decommissioned")

# LangChain knows only OpenAI's, Anthropic's and Google's own words for a prompt that is too long.
_OVERFLOW_WORDS = re.compile(
    r"context[ _](length|window|size)|maximum prompt length|max_model_len", re.IGNORECASE
)

# By name, so that no SDK has to be imported.
_UNREACHABLE = ("TransportError", "APIConnectionError", "ClientConnectionError", "EndpointConnectionError")

# A shorter key is a placeholder for a local server, and hiding it would only garble the message.
MIN_KEY_LENGTH = 8

_SECRET_HEADER = re.compile(r"authorization|api[-_]?key|[-_]token$", re.IGNORECASE)


def status_of(error: BaseException) -> int | None:
    """The HTTP status that the provider answered with, if it answered."""
    for each in _with_causes(error):
        # Google's SDK calls it `code`, and its LangChain package keeps that error only as the cause.
        response = getattr(each, "response", None)
        found = (getattr(each, "status_code", None), getattr(each, "code", None))
        for status in (*found, getattr(response, "status_code", None)):
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)


def is_outage(error: BaseException) -> bool:
    """Whether any request would fail now: the model is down, busy, slow or retired, or the key is bad."""
    if status := status_of(error):
        text = str(error).lower()
        return status >= 500 or status in _OUTAGE_STATUSES or any(word in text for word in _OUTAGE_WORDS)
    return any(
        isinstance(each, TimeoutError | ConnectionError | OutOfTime)
        or getattr(each, "is_retryable", False)
        or any(kind.__name__ in _UNREACHABLE for kind in type(each).__mro__)
        for each in _with_causes(error)
    )


def is_overflow(error: BaseException) -> bool:
    """Whether the provider refused the request because it does not fit the model's context."""
    is_named = status_of(error) in (400, 413, 422) and _OVERFLOW_WORDS.search(str(error))
    return bool(is_named) or isinstance(error, exceptions.ContextOverflowError)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # causes can form a loop
        if error is None:
            return
        yield error
        error = error.__cause__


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
