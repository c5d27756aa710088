"""The help desk of a bike shop, which uses a model in three ways. Run it to answer the new tickets."""

import json
from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

TICKETS = Path(__file__).with_name("tickets.jsonl")

TRIAGE = [
    ("system", "Label a bike shop's ticket as payment, delivery, repair or account. Reply with one word."),
    ("user", "The courier left my parcel at the wrong house."),
    ("assistant", "delivery"),
    ("user", "I can't remember my password."),
    ("assistant", "account"),
    ("user", "My card was charged twice."),
    ("assistant", "payment"),
    ("user", "The back brake squeals and barely stops me."),
    ("assistant", "repair"),
]
BOOKING = (
    "Read a request for a workshop slot. Reply with the customer's first name and the day they want, "
    'as JSON on one line, like {{"name": "Sam", "day": "Friday"}}. The request came in on {date}.'
)
TRACKING = "Look up the order that the customer asks about."


class Booking(BaseModel):
    name: str
    day: Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]


def track_order(number: int) -> str:
    """Find where an order is."""
    return f"Order {number} is on its way."


def triage(model, ticket):
    messages = [*TRIAGE, ("user", ticket["text"])]
    return model.invoke(messages, temperature=0, max_tokens=20).text


def booking(model, ticket):
    messages = [("system", BOOKING.format(date=ticket["date"])), ("user", ticket["text"])]
    return model.with_structured_output(Booking).invoke(messages, temperature=0, max_tokens=40)


def tracking(model, ticket):
    messages = [("system", TRACKING), ("user", ticket["text"])]
    reply = model.bind_tools([track_order], tool_choice="any").invoke(messages, temperature=0, max_tokens=40)
    return [track_order(**call["args"]) for call in reply.tool_calls]


FEATURES = {"triage": triage, "booking": booking, "tracking": tracking}


def read_tickets(path=TICKETS):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def answer_tickets(model):
    """Answer every new ticket, and print the first of each feature."""
    answered = Counter()
    for ticket in read_tickets():
        result = FEATURES[ticket["feature"]](model, ticket)
        if not answered[ticket["feature"]]:
            print(f"{ticket['text']} -> {result}")
        answered[ticket["feature"]] += 1
    print(f"Answered {answered.total()} tickets.")


if __name__ == "__main__":
    from langgraph_metathinker import ChatMetaThinker

    # Before: model = ChatOpenAI(model="SmolLM3-3B", base_url="http://127.0.0.1:8765/v1", api_key="none")
    model = ChatMetaThinker(config_file="tuned/metathinker.toml", log="requests.db", audit=0.1)
    answer_tickets(model)
