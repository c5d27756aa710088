"""What LangServe's playground shows. The page prints streamed text, and ignores statuses and error events."""

import json
from typing import Any

from fastapi import HTTPException, Response

from langgraph_metathinker.results import Reasoning, answered, stated
from langgraph_metathinker.selection.policy import votes_for

STANDS_ALONE = "Each request stands alone. To follow up, add the earlier turns under Messages."
_LONGEST_ANSWER_SHOWN = 60


def summary(reasoning: Reasoning) -> str:
    """The lines that follow the reply."""
    usage, standing = reasoning["usage"], answered(reasoning["attempts"])
    lines = [f"Status: {reasoning['status']}"]
    if standing and votes_for(standing[0], standing) < len(standing):
        answers = (f"{stated(each):.{_LONGEST_ANSWER_SHOWN}} ({each['arm']})" for each in standing)
        lines.append(f"The attempts disagreed: {', '.join(answers)}.")
    if reasoning["stopped"] == "error":
        lines.append(f"A fault stopped the run early. {reasoning['error']}")
    elif reasoning["stopped"]:
        lines.append(f"The run stopped early, at its {reasoning['stopped']} limit.")
    if reasoning["candidate"]:
        lines.append(f"Model: {reasoning['candidate']}")
    lines.append(f"Style: {reasoning['style']}. {reasoning['rationale']}")
    tokens = f"Tokens: {usage['input_tokens']} in, {usage['output_tokens']} out."
    cost = "" if usage["cost"] is None else f" Cost: ${usage['cost']:.6f}."
    lines.append(f"Calls: {usage['calls']}. {tokens}{cost}")
    if usage["estimated"]:
        lines.append("These counts are estimates: the provider did not give them for every call.")
    return "\n".join([*lines, STANDS_ALONE])


def refusal(error: HTTPException) -> Response:
    """A refusal as an event stream that holds its cause as text, and then ends in an error."""
    cause = error.detail if isinstance(error.detail, str) else " ".join(map(_sentence, error.detail))
    log: dict[str, Any] = {"streamed_output": [cause], "final_output": None, "logs": {}}
    events = {
        "data": {"ops": [{"op": "replace", "path": "", "value": log}]},
        "error": {"status_code": error.status_code, "message": cause},
    }
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events.items())
    return Response(body, error.status_code, media_type="text/event-stream")


def _sentence(finding: dict[str, Any]) -> str:
    """One of pydantic's findings. Its location starts with "input", which the form does not show."""
    where = ".".join(map(str, finding["loc"][1:]))
    return f"{where}: {finding['msg'].removeprefix('Value error, ').rstrip('.')}.".removeprefix(": ")
