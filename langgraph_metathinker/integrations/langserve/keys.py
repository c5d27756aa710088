"""The key that guards every route."""

import os
from base64 import b64decode
from secrets import compare_digest

from fastapi import HTTPException, Request

KEY_VARIABLE = "METATHINKER_API_KEY"


def read_key() -> str | None:
    return os.getenv(KEY_VARIABLE, "").strip() or None


def require_key(request: Request, key: str | None) -> None:
    if key is None or any(compare_digest(sent, key.encode()) for sent in _keys_sent(request)):
        return
    raise HTTPException(
        401,
        "Send the server's key as a Bearer token, or in the X-API-Key header.",
        # Basic makes a browser ask for a password, which is how the playground gets the key.
        headers={"WWW-Authenticate": 'Basic realm="metathinker"'},
    )


def _keys_sent(request: Request) -> list[bytes]:
    keys = [request.headers.get("x-api-key", "").encode("latin-1")]
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        keys.append(credentials.strip().encode("latin-1"))
    elif scheme.lower() == "basic":
        try:
            keys.append(b64decode(credentials).partition(b":")[2])
        except ValueError:
            return keys
    return keys
