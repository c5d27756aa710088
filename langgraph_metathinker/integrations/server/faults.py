"""What a client is told when its request fails."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from langchain_core import exceptions

MAX_DETAIL_CHARACTERS = 500

logger = logging.getLogger("langgraph_metathinker.server")


@dataclass
class Fault(Exception):
    status: int
    code: str
    message: str
    param: str | None = None
    """The request's parameter that is at fault."""
    headers: Mapping[str, str] | None = None


# The provider's 401 or 404 is about this server's settings. Passed on as it is, it would blame the client's.
_PROVIDER_FAULTS: dict[Any, tuple[int, str, str]] = {
    exceptions.ContextOverflowError: (400, "context_length_exceeded", "found the request too long"),
    exceptions.ModelInvalidRequestError: (400, "provider_refused_request", "refused the request"),
    exceptions.ModelRateLimitError: (429, "rate_limit_exceeded", "is limiting this server's requests"),
    exceptions.ModelAuthenticationError: (502, "provider_refused_key", "refused this server's key"),
    (exceptions.ModelTimeoutError, httpx.TimeoutException): (504, "timeout", "did not answer in time"),
    (exceptions.ModelConnectionError, httpx.TransportError, ConnectionError): (
        502,
        "provider_unreachable",
        "could not be reached",
    ),
}


def explain_fault(error: BaseException) -> Fault:
    """A provider's own words are passed on, as `llm` has taken the key out of them. No other error's are."""
    known = next((fault for kinds, fault in _PROVIDER_FAULTS.items() if isinstance(error, kinds)), None)
    if not (known or isinstance(error, exceptions.ModelError) or hasattr(error, "status_code")):
        message = f"The run failed with {type(error).__name__}. The server's log has the details."
        return Fault(500, "internal_error", message)
    status, code, what = known or (502, "provider_error", "failed")
    message = f"The model's provider {what}. {str(error)[:MAX_DETAIL_CHARACTERS]}".strip()
    return Fault(status, code, message, headers=_retry_headers(error))


def _retry_headers(error: BaseException) -> dict[str, str]:
    """OpenAI's SDKs obey these. Without them, they would send every 502 twice more."""
    if isinstance(error, exceptions.ModelError) and not error.is_retryable:
        return {"X-Should-Retry": "false"}
    wait = getattr(getattr(error, "response", None), "headers", {}).get("retry-after")
    return {"Retry-After": wait} if wait else {}


def log_fault(error: BaseException) -> None:
    logger.error("A run failed.", exc_info=error)
