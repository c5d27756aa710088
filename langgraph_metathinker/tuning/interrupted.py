"""Replies that version 2 left in `FILE.partial`: paid for, on rows that an interrupted run did not finish."""

from itertools import product
from pathlib import Path

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.tuning.files import Row, json_lines
from langgraph_metathinker.tuning.old_files import BUILT_IN_PROMPTS, upgrade_reasoning
from langgraph_metathinker.tuning.policies import AUTO, NONE, Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.vocabulary import digest


class Interrupted:
    """That file names a reply only by a hash of how it was asked, so the hash is worked out as it was."""

    def __init__(self, path: Path, conditions: Conditions) -> None:
        partial, self._conditions = path.with_name(f"{path.name}.partial"), conditions
        lines = json_lines(partial, may_be_torn=True) if partial.is_file() else ()
        self._saved = {row.get("key"): row.get("result") for _, row in lines}

    def find(self, question: Question, policy: PolicySpec, *, is_first: bool, is_second: bool) -> Row | None:
        """The record of a reply. `is_first` and `is_second` mark the baseline's two as a reference."""
        if not self._saved or policy.style_for(question) == NONE:
            return None
        method, style = self._conditions.method(), policy.style or AUTO
        settings = {
            "budget": Budget(**method["budget"]).model_dump(),  # its seconds were written as 300.0
            "max_output_tokens": method["max_output_tokens"],
            "prompts": method["prompts"] or BUILT_IN_PROMPTS,
        }
        asked = {"messages": question.messages} if question.messages else {"question": question.text}
        lines = [digest([question.dataset, *named, question.id]) for named in ([], [policy.name])]
        names = ["reference, first" if is_first else policy.name, style, f"{policy.candidate}/{style}"]
        # A lone model was not named in the request.
        candidates = [policy.candidate, *([None] if len(self._conditions.names) == 1 else [])]
        for line, name, candidate in product(lines, ["reference"] if is_second else names, candidates):
            options = {**policy.request(question).options, "style": policy.style, "choices": question.choices}
            if not candidate:
                options.pop("candidate", None)
            how = [name, policy.effort, policy.router_digest, candidate or self._conditions.names, settings]
            if reasoning := self._saved.get(digest([line, asked | {"options": options}, *how])):
                return upgrade_reasoning(reasoning)
        return None
