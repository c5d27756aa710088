"""`tune --agent`: run the user's whole agent on each task with each candidate, and score the outcome."""

import inspect
import json
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any

from langchain_core.messages import AIMessage

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.chat_format import message_to_json, request_from_json, request_to_json
from langgraph_metathinker.domains.checkers import import_function
from langgraph_metathinker.features import label, signature_of
from langgraph_metathinker.integrations.chat_model import ChatMetaThinker
from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.faults import is_outage
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import NoReplyError
from langgraph_metathinker.tuning.collected import Response, stored_response
from langgraph_metathinker.tuning.datasets import FeatureSample
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.formats import read_rows
from langgraph_metathinker.tuning.journal import digest, replies_of
from langgraph_metathinker.tuning.policies import NONE, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.runner import Item, Runner, check_turn
from langgraph_metathinker.tuning.spending import OutOfMoney
from langgraph_metathinker.tuning.tuner import Study
from langgraph_metathinker.tuning.verdicts import Assessment

_TRIES = 2
"""A task that meets an outage is run again at once. If it meets another, the next run retries it."""
_EXAMPLES = 20
"""Of each kind of request, this many are kept, so that its template can be told from what varies."""
_TITLES = ("question", "task", "prompt", "input", "instruction")


def load_tasks(
    sources: Sequence[str], agent: str, encoding: str | None, limit: int | None, seed: int
) -> dict[str, FeatureSample]:
    """The rows of some files as one feature, shuffled, since the rounds take the first as a sample."""
    name, questions = agent.rpartition(":")[2], []
    for path in map(Path, sources):
        for position, row in enumerate(read_rows(path, encoding), 1):
            text = next(
                (row[key] for key in _TITLES if isinstance(row.get(key), str) and row[key].strip()), None
            )
            text = text or json.dumps(row, ensure_ascii=False, default=str)
            id = str(row.get("id") or position)
            questions.append(Task(id, text[:2000], dataset=path.stem, row=row))
    if not questions:
        raise ValueError(f"{', '.join(sources)} has no tasks.")
    questions.sort(key=lambda task: digest([seed, task.stored()["task"]]))
    return {name: FeatureSample(None, len(questions), list(questions[:limit]))}


def code_of(agent: str) -> str:
    """Names an agent by its module's source, since an outcome holds only for the code that gave it."""
    function = import_function(agent, "--agent")
    try:
        return digest([agent, inspect.getsource(inspect.getmodule(function) or function)])
    except (OSError, TypeError):
        return agent


@dataclass(frozen=True)
class Task(Question):
    """A row for an agent. Its text only names it in the report."""

    row: Row = field(default_factory=dict, hash=False)

    def stored(self) -> Row:
        return super().stored() | {"task": digest(json.dumps(self.row, sort_keys=True, default=str))}


class AgentRunner(Runner):
    """A runner whose replies are whole runs of `function(model, row)`."""

    def __init__(self, agent: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._name, self._agent = agent, import_function(agent, "--agent")
        self._examples: Counter[str] = Counter()
        self._models: dict[str, _CountingModel] = {}

    async def ask(self, item: Item, policy: PolicySpec) -> Row:
        for _ in range(_TRIES - 1):
            try:
                return await self._run(item, policy)
            except Exception as error:
                if not is_outage(error):
                    raise
        return await self._run(item, policy)

    async def grade(self, item: Item, reply: Response, reference: Response | None) -> Response:
        return reply

    def by_feature(self, study: Study, found: Assessment) -> list[tuple[Study, Assessment]]:
        """The outcome under each feature name that the agent's requests had, with their signature."""
        rows = (self.journal.rows.get(item.key, {}) for item in study.items)
        requests: dict[str, list[Request]] = {}
        for reply in chain.from_iterable(replies_of(row).values() for row in rows):
            for each in reply.get("requests", ()) if reply["id"] in self._ids.values() else ():
                requests.setdefault(each["feature"] or study.name, []).append(request_from_json(each["body"]))
        return [
            (replace(study, name=name, sample=replace(study.sample, signature=signature_of(made))), found)
            for name, made in requests.items()
        ] or [(study, found)]

    async def _run(self, item: Item, policy: PolicySpec) -> Row:
        assert isinstance(item.question, Task)
        name, score, error = str(policy.candidate), 0.0, None
        if name not in self._models:
            self._models[name] = _CountingModel(candidates=[self.conditions.rung(name)])
        calls = _Calls(self, name)
        model, started = self._models[name].model_copy(update={"calls": calls}), time.monotonic()
        try:
            try:
                outcome = await function_job(partial(self._agent, model, deepcopy(item.question.row))).arun()
            except Exception as raised:
                error = "".join(traceback.format_exception(raised))
            else:
                score = self._score(outcome, item)
            # The agent may have caught the fault, and gone on to fail for want of that reply.
            if calls.fault and score < 1:
                raise calls.fault
        except BaseException:
            self.waste(item, calls.usage)
            raise
        text = next(
            (each.get("content") for each in reversed(calls.transcript) if each["role"] == "assistant"), ""
        )
        text = text if isinstance(text, str) else ""
        reply = Response(
            text,
            text or "-",
            score,
            **calls.usage | {"seconds": round(time.monotonic() - started, 3)},
            candidate=name,
            style=NONE,
            kind="open",
            transcript=calls.transcript,
            error=error,
        )
        requests = []
        for kind, request in calls.kinds.items():
            self._examples[kind] += 1
            if self._examples[kind] <= _EXAMPLES:
                requests.append({"feature": request.feature, "body": request_to_json(request)})
        return stored_response(reply) | ({"requests": requests} if requests else {})

    def _score(self, outcome: Any, item: Item) -> float:
        with suppress(TypeError, ValueError):
            if not isinstance(outcome, str) and 0 <= float(outcome) <= 1:
                return float(outcome)
        raise ValueError(
            f"{self._name} returned {outcome!r:.80} for task {item.question.id}. "
            "It must return True, False or a score from 0 to 1."
        )


class _Calls:
    """What one run of the agent asked of its model. Subagents may call from several threads."""

    def __init__(self, runner: Runner, candidate: str) -> None:
        self.fault: Exception | None = None
        """One that is no failing of the candidate's."""
        self.kinds: dict[str, Request] = {}
        self._runner, self._candidate = runner, candidate
        self._usages: list[Usage] = []
        self._threads: list[list[Row]] = []
        self._lock = Lock()

    @property
    def usage(self) -> Usage:
        return reduce(add_usage, self._usages, NO_USAGE)

    @property
    def transcript(self) -> list[Row]:
        return [message for thread in self._threads for message in thread]

    def make(self, request: Request, answer: Callable[[Request], Routine[AIMessage]]) -> Routine[AIMessage]:
        allowance, reasoning, reply = None, None, None
        try:
            allowance = self._runner.meter.allowance()
            options = {
                "candidate": self._candidate,
                "style": NONE,
                "budget": self._runner.call_limits(allowance),
            }
            try:
                reply = yield from answer(replace(request, options=options))
                reasoning = reply.response_metadata["reasoning"]
            except NoReplyError as error:
                check_turn(reasoning := error.reasoning)
                raise
            check_turn(reasoning)
            return reply
        except Exception as error:
            if isinstance(error, OutOfMoney | TimeoutError) or is_outage(error):
                self.fault = error
            raise
        finally:
            usage = reasoning["usage"] if reasoning else NO_USAGE
            self._runner.meter.settle(allowance, usage)
            self._record(request, reply, usage)

    def _record(self, request: Request, reply: AIMessage | None, usage: Usage) -> None:
        """Each call repeats its conversation so far, of which the transcript takes only what is new."""
        sent = list(map(message_to_json, request.messages))
        with self._lock:
            self._usages.append(usage)
            self.kinds.setdefault(f"{request.feature} {label(request)}", request)
            thread = next((each for each in reversed(self._threads) if _continues(sent, each)), None)
            if thread is None:
                self._threads.append(thread := [])
            thread += [*sent[len(thread) :], *([message_to_json(reply)] if reply else [])]


def _continues(sent: Sequence[Mapping[str, Any]], thread: Sequence[Mapping[str, Any]]) -> bool:
    return len(sent) >= len(thread) and all(
        (ours["role"], ours.get("content") or "") == (theirs["role"], theirs.get("content") or "")
        for ours, theirs in zip(sent, thread, strict=False)
    )


class _CountingModel(ChatMetaThinker):
    """The model that the app will run, held to one candidate."""

    calls: Any = None

    def _answer(self, request: Request, *arguments: Any, **keywords: Any) -> Routine[AIMessage]:
        answer = super()._answer
        calls: _Calls = self.calls
        return calls.make(request, lambda request: answer(request, *arguments, **keywords))
