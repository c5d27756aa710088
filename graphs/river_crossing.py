"""A second Domain, of another shape than Game of 24: `python -m graphs.river_crossing`."""

import re

from langgraph_metathinker import Domain, Move, Verdict, create_metathinker
from langgraph_metathinker.models import default_model_name

CARGO = {"wolf", "goat", "cabbage"}
EVERYONE = CARGO | {"farmer"}
LOAD = re.compile(r"\b(wolf|goat|cabbage|nothing)\b")
QUESTION = "A farmer must ferry a wolf, a goat and a cabbage over a river, one at a time. How?"

Banks = dict[str, list[str]]  # who is on the far bank, and the loads that got them there


class RiverCrossing(Domain):
    goal = 'The answer lists the load of each crossing in order, with "nothing" for an empty boat.'
    rules = (
        "Get everyone to the far bank. The farmer crosses with one item from his bank, or nothing. "
        "Left alone, the wolf eats the goat and the goat eats the cabbage. Write one move a line: take ITEM"
    )
    examples = (("Near bank: cabbage farmer goat. Far bank: wolf", "take cabbage\ntake goat\ntake nothing"),)

    def recognize(self, question: str) -> Banks | None:
        words = set(re.findall(r"\w+", question.lower()))
        return {"far": [], "loads": []} if words >= CARGO | {"river"} else None

    def describe(self, state: Banks) -> str:
        near = sorted(EVERYONE - set(state["far"]))
        return f"Near bank: {' '.join(near) or 'empty'}. Far bank: {' '.join(state['far']) or 'empty'}"

    def play(self, state: Banks, line: str) -> Move | None:
        if not (named := LOAD.search(line.lower())):
            return None
        far, boat = set(state["far"]), {"farmer", named[1]} - {"nothing"}
        bank = far if "farmer" in far else EVERYONE - far
        left_alone = bank - boat
        if not boat <= bank or ("goat" in left_alone and len(left_alone) > 1):
            return None
        after = {"far": sorted(far ^ boat), "loads": [*state["loads"], named[1]]}
        answer = ", ".join(after["loads"]) if far ^ boat == EVERYONE else None
        return Move(f"take {named[1]}", after, answer)

    def check(self, start: Banks, answer: str) -> Verdict:
        state = start
        for number, load in enumerate(LOAD.findall(answer.lower()), 1):
            if not (move := self.play(state, load)):
                return Verdict(False, f"crossing {number} cannot take {load}")
            state = move.state
        return Verdict(True) if set(state["far"]) == EVERYONE else Verdict(False, "not everyone is across")


if __name__ == "__main__":
    result = create_metathinker(default_model_name(), domains=[RiverCrossing()]).invoke(
        {"question": QUESTION}
    )
    print(result["messages"][-1].text, result["reasoning"]["status"], sep="\n")
