"""An app with several features, its log, and two scripted models whose faults are known.

| Feature | The small model |
|---|---|
| labels | is always right |
| extraction | gets a field wrong on 32% |
| unsure | is wrong on 20%, and says so if it is asked for a confidence |
| support | picks the wrong tool on 40% |
| facts | is wrong on 30%; the big one thinks on and on about 5%, where both are right |
"""

import json
import re

from tests.mock_provider import ChatCompletions, Request, Say
from tests.tuning.support import BIG, model_of

RULES = "Follow the house rules of the Acme help desk, keep to the facts, and never make anything up. " * 6
NAMES = ["Ada", "Bo", "Cy", "Dee", "Eli", "Fay", "Gus"]
ORDER = {
    "type": "object",
    "properties": {"order": {"type": "integer"}, "urgent": {"type": "boolean"}},
    "required": ["order", "urgent"],
    "additionalProperties": False,
}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "Order", "strict": True, "schema": ORDER}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": name, "parameters": ORDER}}
    for name in ("track", "refund")
]
PROMPTS = {
    "labels": "Label the ticket of {name} as billing, bug or other. Today is day {day}. Give only the label.",
    "extraction": "Extract the order's number from what the customer wrote, and whether it is urgent.",
    "unsure": "Rate the mood of a review for our weekly digest, with one word: glad, sad or cross.",
    "support": "You are a support agent who talks with {name}. Use a tool whenever an order is named.",
    "facts": "Name the warehouse from which a parcel leaves. Reply with nothing but its name, in lower case.",
}


def body(feature, number):
    """What the app sends, in OpenAI's chat form."""
    system = PROMPTS[feature].format(name=NAMES[number % 7], day=number % 28)
    rules = RULES if feature == "labels" else system * 3
    messages = [
        {"role": "system", "content": f"{system} {rules}"},
        {"role": "user", "content": f"This is about case {number}."},
    ]
    extras = {"extraction": {"response_format": SCHEMA}, "support": {"tools": TOOLS}}.get(feature, {})
    return {"messages": messages, "temperature": 0.5, **extras}


def about(request):
    feature = next(name for name, prompt in PROMPTS.items() if prompt[:18] in request.text)
    return feature, int(re.search(r"case (\d+)", request.text)[1])


def truth(feature, number, wrong=False):
    if feature == "support":
        return Say(
            "", hidden_tokens=10, tool_call=(["track", "refund"][wrong], {"order": number, "urgent": False})
        )
    if feature == "extraction":
        return Say(json.dumps({"order": number + wrong, "urgent": number % 2 == 0}))
    words = {"labels": "billing bug other", "unsure": "glad sad cross", "facts": "north south west"}[feature]
    return Say(words.split()[(number + wrong) % 3])


def script(request):
    feature, number = about(request)
    percent, is_big = number * 37 % 100, model_of(request) == BIG
    wrong = (
        not is_big
        and percent < {"labels": 0, "extraction": 32, "unsure": 20, "support": 40, "facts": 30}[feature]
    )
    say = truth(feature, number, wrong)
    if feature == "facts" and is_big:
        return Say(say.text, hidden_tokens=20_000 if percent >= 95 else 100)
    if "Confidence" in request.text:
        return Say(f"{say.text}\nConfidence: {40 if wrong and feature == 'unsure' else 95}")
    return say


def log(features, count, *, named=False, cached=0):
    """The big model's calls, as a gateway would log them."""
    rows, wire = [], ChatCompletions()
    for number in range(count):
        for feature in features:
            sent = {"model": BIG.partition(":")[2], **body(feature, number)}
            request = Request("", {}, sent, *wire.read("", sent))
            say = script(request)
            words = re.findall(r"\s*\S+\s*", say.text)
            request.output_tokens = say.hidden_tokens + len(words)
            response = wire.whole(request, say, words, False)
            if cached:
                response["usage"]["prompt_tokens_details"] = {
                    "cached_tokens": int(cached * request.input_tokens)
                }
            rows.append({"request": sent, "response": response, **({"feature": feature} if named else {})})
    return rows
