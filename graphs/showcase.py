"""The paper's showcase, 24 from 2 4 5 8 6 with a style that the model writes: `python -m graphs.showcase`."""

import json
from typing import Any

from langgraph_metathinker import Budget, Game24, Prompted, create_metathinker
from langgraph_metathinker.models import default_model_name

QUESTION = "Make 24 from 2 4 5 8 6"


def create_showcase(model: Any) -> Any:
    """With no search on offer and no help from the solver, a failed attempt leaves only synthesis."""
    return create_metathinker(
        model,
        styles=["cod"],
        selector=Prompted(synthesize=True),
        domains=[Game24(finish=False)],
        budget=Budget(max_calls=20, max_seconds=900),
    )


if __name__ == "__main__":
    result = create_showcase(default_model_name()).invoke({"question": QUESTION})
    for attempt in result["reasoning"]["attempts"]:
        print(f"{attempt['style']}: {attempt['outcome']}, {attempt['usage']['calls']} calls")
        if "definition" in attempt:
            print(json.dumps(attempt["definition"], indent=2))
    print(result["messages"][-1].text)
