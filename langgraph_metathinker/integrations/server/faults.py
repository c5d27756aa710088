"""What a client is told when a run raises."""

import logging
from dataclasses import dataclass

import httpx
from langchain_core import exceptions

MAX_DETAIL_CHARACTERS = 500

logger = logging.getLogger("langgraph_metathinker.server")


@dataclass(frozen=True)
class Fault:
    status: int
    code: str
    message: str


# The provider's 401 or 404 is about this server's settings. Passed on, it would blame the client's.
_FAULTS: list[tuple[type[Exception] | tuple[type[Exception], ...], Fault]] = [
    (
        exceptions.ContextOverflowError,
        Fault(400, "context_length_exceeded", "The request is too long for the model."),
    ),
    (
        exceptions.ModelInvalidRequestError,
        Fault(400, "provider_refused_request", "The model's provider refused the request."),
    ),
    (
        exceptions.ModelRateLimitError,
        Fault(429, "rate_limit_exceeded", "The model's provider is limiting this server's requests."),
    ),
    (
        (exceptions.ModelAuthenticationError, exceptions.ModelPermissionDeniedError),
        Fault(502, "provider_refused_key", "The model's provider refused this server's key."),
    ),
    (
        (exceptions.ModelTimeoutError, httpx.TimeoutException),
        Fault(504, "provider_timeout", "The model's provider did not answer in time."),
    ),
    (
        (exceptions.ModelConnectionError, httpx.TransportError, ConnectionError),
        Fault(502, "provider_unreachable", "The model's provider could not be reached."),
    ),
]
_PROVIDER_FAILED = Fault(502, "provider_error", "The model's provider failed.")


def explain_fault(error: BaseException) -> Fault:
    """A provider's own words are passed on, as `llm` has taken the key out of them. No other error's are."""
    known = next((fault for kinds, fault in _FAULTS if isinstance(error, kinds)), None)
    if not (known or isinstance(error, exceptions.ModelError) or hasattr(error, "status_code")):
        message = f"The run failed with {type(error).__name__}. The server's log has the details."
        return Fault(500, "internal_error", message)
    fault = known or _PROVIDER_FAILED
    return Fault(fault.status, fault.code, f"{fault.message} {str(error)[:MAX_DETAIL_CHARACTERS]}".strip())


def log_fault(error: BaseException) -> None:
    logger.error("A run failed.", exc_info=error)
