"""`tune --agent`: run the user's whole agent on each task with each candidate, and score the outcome."""

import asyncio
import inspect
import json
import random
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from langchain_core.messages import AIMessage

from langgraph_metathinker.budget import NO_USAGE, add_usage
from langgraph_metathinker.chat_format import message_to_json, request_from_json, request_to_json
from langgraph_metathinker.domains.checkers import import_function
from langgraph_metathinker.features import label, signature_of
from langgraph_metathinker.integrations.chat_model import ChatMetaThinker
from langgraph_metathinker.jobs import Job, Routine, adrive, drive, function_job, start_thread
from langgraph_metathinker.models.faults import is_outage
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import NoReplyError
from langgraph_metathinker.tuning.collected import Response, stored_response
from langgraph_metathinker.tuning.datasets import FeatureSample
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.formats import read_rows
from langgraph_metathinker.tuning.journal import replies_of
from langgraph_metathinker.tuning.policies import NONE, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.runner import Item, Runner, check_turn
from langgraph_metathinker.tuning.spending import OutOfMoney
from langgraph_metathinker.tuning.tuner import Study
from langgraph_metathinker.tuning.verdicts import Assessment
from langgraph_metathinker.vocabulary import digest

_EXAMPLES = 20
"""Of each kind of request, this many are kept, so that its template can be told from what varies."""
_LONG_CALL = {"input_tokens": 100_000, "output_tokens": 16_000}
_TITLES = ("question", "task", "prompt", "input", "instruction")


def load_tasks(
    sources: Sequence[str], agent: str, encoding: str | None, limit: int | None, seed: int
) -> dict[str, FeatureSample]:
    """The rows of some files as one feature, shuffled, since the rounds take the first as a sample."""
    tasks: list[Question] = []
    for path in map(Path, sources):
        for position, row in enumerate(read_rows(path, encoding), 1):
            titles = (title for key in _TITLES if isinstance(title := row.get(key), str) and title.strip())
            text = next(titles, None) or json.dumps(row, ensure_ascii=False, default=str)
            id = position if row.get("id") in (None, "") else row["id"]
            tasks.append(Task(str(id), text[:2000], dataset=path.stem, row=row))
    if not tasks:
        raise ValueError(f"{', '.join(sources)} has no tasks.")
    # Unlike `shuffle`, this keeps the order of the earlier tasks when more are added.
    draw = random.Random(seed).random
    tasks.sort(key=lambda _: draw())
    module, _, function = agent.rpartition(":")
    name = f"{Path(module).name.removesuffix('.py')}.{function}"
    return {name: FeatureSample(None, len(tasks), tasks[:limit])}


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
        self._examples: Counter[tuple[str, str]] = Counter()
        self._models: dict[str, _CountingModel] = {}
        self._mistake: ValueError | None = None
        self._queue = Lock()

    async def ask(self, item: Item, policy: PolicySpec) -> Row:
        """A task that meets a fault is run again at once. If it meets another, the next run retries it."""
        if self._mistake:
            raise self._mistake
        try:
            return await self._run(item, str(policy.candidate), is_retry=False)
        except Exception as error:
            if isinstance(error, OutOfMoney) or error is self._mistake:
                raise
        return await self._run(item, str(policy.candidate), is_retry=True)

    async def grade(self, item: Item, reply: Response, reference: Response | None) -> Response:
        return reply

    def by_feature(self, study: Study, found: Assessment) -> list[tuple[Study, Assessment]]:
        """The outcome under each feature name that the agent's requests had, with their signature."""
        examples = {
            (item.key, each["kind"]): each
            for item in study.items
            for reply in replies_of(self.journal.rows.get(item.key, {})).values()
            if reply["id"] in self._ids.values()
            for each in reply.get("requests", ())
        }
        requests: dict[str, list[Request]] = {}
        for each in examples.values():
            requests.setdefault(each["feature"] or study.name, []).append(request_from_json(each["body"]))
        return [
            (replace(study, name=name, sample=replace(study.sample, signature=signature_of(made))), found)
            for name, made in requests.items()
        ] or [(study, found)]

    def allowance(self, candidate: str) -> Routine[float | None]:
        """Set dollars aside for a call. Subagents make more calls at once than the total has shares."""
        if self.limits.max_total_cost is None:
            return None
        wanted = dollars(self.conditions.rung(candidate), **_LONG_CALL) or 0
        wait = partial(self.meter.wait_for_allowance, wanted)

        def block() -> float | None:
            if inspect.iscoroutinefunction(self._agent):  # it would hold up the calls that it waits for
                return self.meter.allowance(wanted)
            with self._queue:
                return start_thread(lambda: asyncio.run(wait())).result()  # type: ignore[no-any-return]

        return (yield Job(block, wait))  # type: ignore[no-any-return]

    async def _run(self, item: Item, name: str, *, is_retry: bool) -> Row:
        assert isinstance(item.question, Task)
        if name not in self._models:
            self._models[name] = _CountingModel(candidates=[self.conditions.rung(name)])
        calls, score, error = _Calls(self, name), 0.0, None
        model, started = self._models[name].model_copy(update={"calls": calls}), time.monotonic()
        try:
            try:
                outcome = await function_job(partial(self._agent, model, deepcopy(item.question.row))).arun()
            except (Exception, SystemExit) as raised:
                # An agent that runs into its own deadline twice is too slow with this model.
                if isinstance(raised, TimeoutError) and not is_retry:
                    raise
                error = "".join(traceback.format_exception(raised))
            else:
                score = self._score(outcome, item)
            # The agent may have caught a fault, and gone on to fail for want of that reply.
            if calls.faults and score < 1:
                raise calls.faults.popitem()[1]
        except BaseException:
            self.waste(item, calls.usage)
            raise
        usage = calls.usage | {"seconds": round(time.monotonic() - started, 3)}
        about: Row = {"candidate": name, "style": NONE, "kind": "open", "error": error}
        reply = Response(calls.text, calls.text or "-", score, **usage, **about, transcript=calls.transcript)
        self._examples.update((name, kind) for kind in calls.kinds)
        requests = [
            {"kind": kind, "feature": request.feature, "body": request_to_json(request)}
            for kind, request in calls.kinds.items()
            if self._examples[name, kind] <= _EXAMPLES
        ]
        return stored_response(reply) | ({"requests": requests} if requests else {})

    def _score(self, outcome: Any, item: Item) -> float:
        with suppress(TypeError, ValueError):
            if not isinstance(outcome, str) and 0 <= float(outcome) <= 1:
                return float(outcome)
        self._mistake = ValueError(
            f"{self._name} returned {outcome!r:.80} for task {item.question.id}. "
            "It must return True, False or a score from 0 to 1."
        )
        raise self._mistake


class _Calls:
    """What one run of the agent asked of its model. Subagents may call from several threads."""

    def __init__(self, runner: AgentRunner, candidate: str) -> None:
        self.usage, self.text = NO_USAGE, ""
        self.faults: dict[str, Exception] = {}
        """Those that are no failing of the candidate's, by request, until the agent sends that again."""
        self.kinds: dict[str, Request] = {}
        self._runner, self._candidate = runner, candidate
        self._threads: list[list[Row]] = []
        self._lock = Lock()

    @property
    def transcript(self) -> list[Row]:
        return [message for thread in self._threads for message in thread]

    def make(self, request: Request, answer: Callable[[Request], Routine[AIMessage]]) -> Routine[AIMessage]:
        sent = list(map(message_to_json, request.messages))
        allowance, reasoning, reply = None, None, None
        try:
            allowance = yield from self._runner.allowance(self._candidate)
            budget = self._runner.call_limits(allowance)
            options = {"candidate": self._candidate, "style": NONE, "budget": budget}
            try:
                reply = yield from answer(replace(request, options=options))
                reasoning = reply.response_metadata["reasoning"]
            except NoReplyError as error:
                check_turn(reasoning := error.reasoning)
                raise
            check_turn(reasoning)
            self.faults.pop(repr(sent), None)
            return reply
        except Exception as error:
            if reply or isinstance(error, OutOfMoney) or is_outage(error):
                self.faults[repr(sent)] = error
            raise
        finally:
            usage = reasoning["usage"] if reasoning else NO_USAGE
            self._runner.meter.settle(allowance, usage)
            with self._lock:
                self.usage = add_usage(self.usage, usage)
                self.kinds.setdefault(f"{request.feature} {label(request)}", request)
                self._add_to_transcript(sent, reply)

    def _add_to_transcript(self, sent: list[Row], reply: AIMessage | None) -> None:
        """Each call repeats its conversation so far, of which the transcript takes only what is new."""
        thread = next((each for each in reversed(self._threads) if _continues(sent, each)), None)
        if thread is None:
            self._threads.append(thread := [])
        thread += sent[len(thread) :]
        if reply:
            thread.append(message_to_json(reply))
            self.text = reply.text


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
        call = calls.make(request, lambda request: answer(request, *arguments, **keywords))

        async def arun() -> AIMessage:
            with closing(call):  # a call that the agent cancels gives its dollars back at once
                return await adrive(call)

        return (yield Job(partial(drive, call), arun))  # type: ignore[no-any-return]
