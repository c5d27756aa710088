"""Tell a provider that is down from a request that is wrong."""

import re
from collections.abc import Iterator

from langchain_core import exceptions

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
