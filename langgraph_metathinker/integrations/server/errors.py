"""What a client is told when its request fails."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from fastapi import HTTPException
from langchain_core import exceptions

from langgraph_metathinker.models.binding import Unsupported
from langgraph_metathinker.models.faults import is_overflow, status_of
from langgraph_metathinker.results import NoReplyError

MAX_DETAIL_CHARACTERS = 500
# OpenAI's SDKs obey this. Without it, they would send every 502 twice more.
NO_RETRY = {"X-Should-Retry": "false"}

_IDENTIFIER = re.compile(r"[a-z][a-z_.\[\]\d]{0,60}")
_TIMEOUT = (504, "timeout", "did not answer in time")
_REFUSED_KEY = (502, "provider_refused_key", "refused this server's key")
_REFUSED_REQUEST = (400, "provider_refused_request", "refused the request")
# Some clients look for these words, and not for the code.
_OVERFLOW = (
    400,
    "context_length_exceeded",
    "found that the request exceeds the context window, the model's maximum context length",
)
_BY_TYPE: dict[Any, tuple[int, str, str]] = {
    (exceptions.ModelTimeoutError, httpx.TimeoutException, TimeoutError): _TIMEOUT,
    (exceptions.ModelConnectionError, httpx.TransportError, ConnectionError): (
        502,
        "provider_unreachable",
        "could not be reached",
    ),
}
# The provider's 401 or 404 is about this server's settings. Passed on as it is, it would blame the client's.
_BY_STATUS: dict[int | None, tuple[int, str, str]] = {
    **dict.fromkeys((400, 413, 422), _REFUSED_REQUEST),
    **dict.fromkeys((401, 403), _REFUSED_KEY),
    **dict.fromkeys((408, 504), _TIMEOUT),
    429: (429, "rate_limit_exceeded", "is limiting this server's requests"),
}

logger = logging.getLogger("langgraph_metathinker.server")


@dataclass
class Fault(Exception):
    status: int
    code: str
    message: str
    param: str | None = None
    """The request's parameter that is at fault."""
    headers: Mapping[str, str] | None = None

    def as_json(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        return {"message": self.message, "type": kind, "param": self.param, "code": self.code}


def invalid(param: str, why: str, where: str | None = None) -> Fault:
    return Fault(400, "invalid_value", f"Invalid '{where or param:.200}': {why:.200}", param)


def unsupported(param: str, remedy: str) -> Fault:
    return Fault(400, "unsupported_parameter", f"This server does not support '{param}'. {remedy}", param)


def explain_fault(error: BaseException, show_details: bool) -> Fault:
    """The fault for any error. A provider's own words can name accounts and hosts, so they are details."""
    if isinstance(error, Fault):
        return error
    if isinstance(error, HTTPException):
        status = 400 if error.status_code == 422 else error.status_code
        code = "invalid_api_key" if status == 401 else "invalid_request"
        return Fault(status, code, str(error.detail), headers=error.headers)
    if isinstance(error, Unsupported):
        return Fault(400, "unsupported_parameter", str(error), error.parameter)
    if isinstance(error, NoReplyError):
        limit = error.reasoning["stopped"]
        message = f"The request reached this server's {limit} limit before a model replied."
        return Fault(504 if limit == "max_seconds" else 400, "budget_exceeded", message, headers=NO_RETRY)
    return _provider_fault(error, show_details) or Fault(
        500, "internal_error", f"The run failed with {type(error).__name__}. The server's log has the cause."
    )


def _provider_fault(error: BaseException, show_details: bool) -> Fault | None:
    theirs = status_of(error)
    by_type = (fault for kinds, fault in _BY_TYPE.items() if isinstance(error, kinds))
    known = _OVERFLOW if is_overflow(error) else next(by_type, None)
    if not (known or theirs or isinstance(error, exceptions.ModelError)):
        return None
    status, code, what = known or _BY_STATUS.get(theirs) or (502, "provider_error", "failed")
    param = None
    if status == 400:  # clients act on codes such as content_filter
        code, param = (code if known else _label(error, "code") or code), _label(error, "param")
    detail = str(error)[:MAX_DETAIL_CHARACTERS] if show_details else "The server's log has its message."
    message = f"The model's provider {what} ({code}). {detail}"
    return Fault(status, code, message, param, _retry_headers(error))


def _label(error: BaseException, name: str) -> str | None:
    value = getattr(error, name, None)
    return value if isinstance(value, str) and _IDENTIFIER.fullmatch(value) else None


def _retry_headers(error: BaseException) -> Mapping[str, str]:
    if isinstance(error, exceptions.ModelError) and not error.is_retryable:
        return NO_RETRY
    wait = getattr(getattr(error, "response", None), "headers", {}).get("retry-after")
    return {"Retry-After": wait} if wait else {}


def log_fault(error: BaseException) -> None:
    """A client is not told the cause, so the operator must be. Only a fault of ours needs a traceback."""
    if _provider_fault(error, False):
        logger.error("A run failed. %s: %s", type(error).__name__, error)
    elif not isinstance(error, Fault | HTTPException | Unsupported | NoReplyError):
        logger.error("A run failed.", exc_info=error)
