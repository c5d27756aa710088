"""Ask models and grade their replies, for `eval`, `collect` and `tune`. Nothing is paid for twice."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, Self, cast

from langchain_core.messages import AIMessage

from langgraph_metathinker.budget import NO_USAGE, Budget, Usage
from langgraph_metathinker.chat_format import message_to_json
from langgraph_metathinker.grading import Grade, grade_reply
from langgraph_metathinker.graph import loop
from langgraph_metathinker.graph.plain import read_plain
from langgraph_metathinker.jobs import adrive
from langgraph_metathinker.models.faults import status_of
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.replies import Reply, usage_of
from langgraph_metathinker.problem import read_problem
from langgraph_metathinker.results import NoReplyError, Reasoning
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.tuning import scoring
from langgraph_metathinker.tuning.collected import (
    Collected,
    Reference,
    Response,
    read_response,
    stored_response,
)
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.interrupted import Interrupted
from langgraph_metathinker.tuning.journal import Journal, replies_of, request_keys, verdict_id
from langgraph_metathinker.tuning.old_files import own_rows
from langgraph_metathinker.tuning.policies import NONE, Conditions, PolicySpec
from langgraph_metathinker.tuning.pricing import given_prices, paid_for
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.runs import response_of
from langgraph_metathinker.tuning.shortlist import is_same_model
from langgraph_metathinker.tuning.spending import Meter, OutOfMoney, RunLimits, RunStatus
from langgraph_metathinker.vocabulary import digest

MAX_FAULTS_IN_A_ROW = 5
# These statuses say that one request was refused, perhaps as too long, and not that the model is down.
_REFUSALS = (400, 413, 422)
# One call is unlikely to write more than this, thinking included.
_LONGEST_REPLY_TOKENS = 32_000


class _Skipped(Exception):
    """The run asks this model no more."""


class _NoReference(Exception):
    """A question has no answer and the baseline gave none, so nothing can be graded."""


@dataclass(eq=False)
class Item:
    """One row of a run, with the replies that are graded so far."""

    question: Question
    key: str
    """Names its request in the file."""
    is_repeated: bool = False
    """If the baseline's reply is the reference, the baseline is asked a second time."""
    responses: dict[str, Response] = field(default_factory=dict)
    shown: Row = field(default_factory=dict)
    """The same replies as the file holds them."""
    order: Mapping[str, int] = field(default_factory=dict)
    """Each key's place in the run, since replies arrive in any order."""
    reference: Row | None = None

    @cached_property
    def stored(self) -> Row:
        return {"dataset": self.question.dataset, **self.question.stored()}

    @property
    def collected(self) -> Collected:
        kind = next((each.kind for each in self.responses.values() if each.style != NONE), None) or "open"
        responses = {key: self.responses[key] for key in sorted(self.responses, key=self.order.__getitem__)}
        row = Collected(self.question.dataset, self.question, kind, responses)
        if not (reference := self.reference):
            return row
        reply = Reference(**{name: reference[name] for name in Reference.__annotations__})  # type: ignore[typeddict-item]
        return replace(row, reference=reference["key"], asked_twice=self.is_repeated, reference_reply=reply)


Job = tuple[Item, Sequence[PolicySpec]]
"""A row gets the replies of all these policies, or of none."""


def items_of(groups: Mapping[str, Sequence[Question]]) -> dict[str, list[Item]]:
    """The rows of each group. The baseline is asked twice on the first, and on a third of the others."""
    keys = request_keys(question.stored() for questions in groups.values() for question in questions)
    return {
        name: [
            Item(question, key, is_repeated=position == 0 or int(key, 16) % 3 == 0)
            for position, (question, key) in enumerate(zip(questions, keys, strict=False))
        ]
        for name, questions in groups.items()
    }


class Runner:
    """Use it in a `with` block, which saves the file at its end.

    Args:
        path: The file. Every reply in it that fits is used again, and is priced and graded afresh.
        conditions: The models, and how replies are graded.
        limits: What the run may spend.
        reference: The baseline's policy. Where a question has no answer, its first reply stands in for one.
        settings: What the file should say of this run.
    """

    def __init__(
        self, path: Path, conditions: Conditions, limits: RunLimits, reference: PolicySpec, settings: Row
    ) -> None:
        self.conditions, self.limits, self.status = conditions, limits, RunStatus()
        self.journal = Journal(path, own_rows(path))
        self._interrupted = Interrupted(path, conditions)
        self.last_faults: dict[str, Exception] = {}
        """By the name of a policy."""
        self._reference, self._stamp = reference, settings
        self._items: dict[Item, None] = {}
        self._order: dict[str, int] = {}
        self._ids: dict[Any, str] = {}
        self._settings: dict[Any, Settings] = {}
        self._locks: dict[Any, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._faults_in_a_row: Counter[str | None] = Counter()
        self._charged: set[tuple[str, str]] = set()
        self._has_spent = False
        self._loop = asyncio.Runner()  # one for all rounds, as a client's open connections belong to it
        conditions.checker_function  # noqa: B018 (one that cannot be imported fails before any call)
        paid = [usage for row in self.journal.rows.values() for usage in paid_for(row, conditions)]
        self.meter = Meter(self.status, limits, paid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._loop.close()
        if isinstance(error, OSError):  # the lines so far are on the disk, and there is no room for more
            return
        rows = {item.key: item.stored | self._graded(item, item.shown) for item in self._items if item.shown}
        self.journal.finish(rows, self._stamp, self.conditions.method())

    def has(self, item: Item, policy: PolicySpec) -> bool:
        """Whether this reply needs no call."""
        known = replies_of(self.journal.rows.get(item.key, {}))
        is_first = self._is_first(item, policy)
        return (is_first and self.is_logged(item)) or self._id(item, policy, is_first) in known

    def measure(self, jobs: Sequence[Job]) -> None:
        """Do the jobs, a few at a time. One that meets a fault is left undone, for the next run to retry."""
        for item, policies in jobs:
            self._items[item], item.order = None, self._order
            for policy in policies:
                self._order.setdefault(policy.name, len(self._order))
        lacking = {
            each.name: each for item, policies in jobs for each in policies if not self.has(item, each)
        }
        if lacking and not self._has_spent:
            self._prepare(lacking.values())
        self.status.total += len(jobs)
        self.limits.on_progress(self.status)
        waiting = iter(jobs)

        async def work() -> None:
            for job in waiting:
                await self._do(*job)
                self.limits.on_progress(self.status)
                await asyncio.sleep(0)  # Ctrl-C acts only at a wait, and a stored reply has none

        async def work_together() -> None:
            await asyncio.gather(*(work() for _ in range(min(self.limits.concurrency, len(jobs)))))

        self._loop.run(work_together())

    async def ask(self, item: Item, policy: PolicySpec) -> Row:
        """Get a new reply, as the file holds it. Raises OutOfMoney or the provider's fault."""
        names = [policy.candidate] if policy.candidate else self.conditions.names
        async with self._paying(item, names) as bill:
            budget, cap = self.call_limits(bill.allowance), self.conditions.max_output_tokens
            request = policy.request(item.question, budget=budget, max_output_tokens=cap)
            message = None
            try:
                message = await adrive(loop.run(self._settings_of(policy), request, {}, style_bare=True))
                reasoning: Reasoning = message.response_metadata["reasoning"]
            except NoReplyError as error:
                reasoning = error.reasoning
            except Exception as error:
                bill.usage = getattr(error, "reasoning", {}).get("usage", NO_USAGE)
                raise
            bill.usage = reasoning["usage"]
            check_turn(reasoning)
        return self._stored(reasoning, message, policy, is_auto="style" not in request.options)

    async def grade(self, item: Item, reply: Response, reference: Response | None) -> Response:
        """The reply with its score. Raises if the checker or the judge gave no verdict."""
        question, checker = item.question, self.conditions.checker_function
        grade = await scoring.check(checker, question, reply) if checker else None
        if not grade and (correct := scoring.compare(question, reply, reference)) is not None:
            return replace(reply, score=correct, grade=None)
        expected = scoring.as_message(reference) if reference else scoring.gold_message(question)
        message = scoring.as_message(reply)
        grade = grade or await adrive(grade_reply(question.request, message, expected, None))
        grade = grade or await self._judged(item, message, expected)
        return replace(reply, score=grade["correct"], grade=grade)

    def call_limits(self, allowance: float | None) -> Row:
        """The user's limits for one turn. One that hangs is given up even if they set none."""
        given = self.conditions.budget.model_dump(exclude_unset=True) if self.conditions.budget else {}
        return {
            "max_seconds": Budget().max_seconds,
            **given,
            **({"max_cost": allowance} if allowance else {}),
        }

    def waste(self, item: Item, usage: Usage) -> None:
        """Record calls that were paid for and are of no use."""
        if usage["calls"]:
            self.journal.add(item.key, {"wasted": usage}, item.stored)

    def _stored(
        self, reasoning: Reasoning, message: AIMessage | None, policy: PolicySpec, is_auto: bool
    ) -> Row:
        reply = response_of(reasoning)
        candidate = reply.candidate or policy.candidate or self.conditions.names[0]
        reply = replace(reply, is_auto=is_auto, candidate=candidate)
        if policy.confidence:
            reply = replace(reply, asked_confidence=True)
        if reply.style == NONE and message:
            calls = message_to_json(message).get("tool_calls", ())
            is_all_said = len(reasoning["attempts"]) == 1 and not reasoning["stopped"]
            reply = replace(
                reply, text=message.text, tool_calls=calls, reasoning=None if is_all_said else reasoning
            )
        return stored_response(reply)

    def _left_over(self, item: Item, policy: PolicySpec, is_first: bool) -> Row | None:
        is_reference = policy.name == self._reference.name and self.conditions.needs_reference(item.question)
        roles = {"is_first": is_reference and is_first, "is_second": is_reference and not is_first}
        if not (reasoning := self._interrupted.find(item.question, policy, **roles)):
            return None
        self.meter.settle(None, reasoning["usage"])
        return self._stored(cast(Reasoning, reasoning), None, policy, is_auto=not policy.style)

    def _prepare(self, policies: Iterable[PolicySpec]) -> None:
        """Let a bad setting fail before anything is spent."""
        if self.limits.max_total_cost is not None:
            self.conditions.require_prices(self.conditions.by_name, "--max-total-cost")
        for policy in policies:
            self._settings_of(policy)
        self.limits.before_spending()
        self.journal.prepare()
        self._has_spent = True

    def _settings_of(self, policy: PolicySpec) -> Settings:
        key = policy.style, policy.selector, policy.effort, policy.config_file
        if key not in self._settings:
            self._settings[key] = policy.settings(self.conditions.ladder, self.conditions.styles)
        return self._settings[key]

    async def _do(self, item: Item, policies: Sequence[PolicySpec]) -> None:
        status, graded = self.status, {}
        try:
            for policy in policies:
                if policy.name not in graded:  # or else `auto` chose this style
                    stored, reply = await self._measured(item, policy)
                    key = policy.name.replace("{style}", str(reply.style))
                    graded[key] = stored, reply
                    self._order.setdefault(key, self._order[policy.name])
        except _Skipped:
            return
        except OutOfMoney:
            status.out_of_money = True
        except _NoReference:
            status.without_reference += 1
        except Exception as error:
            if isinstance(error, OSError) and error.filename == str(self.journal.path):
                raise
            status.faults, status.fault = status.faults + 1, error
            self.last_faults[policy.name] = error
        else:
            status.done += 1
            for key, (stored, reply) in graded.items():
                item.responses[key], item.shown[key] = reply, stored
            before = self.journal.rows.get(item.key, {}).get("responses", {})
            if changed := {key: stored for key, (stored, _) in graded.items() if before.get(key) != stored}:
                self.journal.add(
                    item.key, self._graded(item, changed), item.stored | {"settings": self._stamp}
                )

    async def _measured(self, item: Item, policy: PolicySpec) -> tuple[Row, Response]:
        reference = await self._reference_of(item) if self.conditions.needs_reference(item.question) else None
        is_first = self._is_first(item, policy)
        stored = await self._reply(item, policy, is_first)
        reply = replace(read_response(stored, item.question), effort=policy.effort)
        reply = (
            replace(reply, score=None, grade=None)
            if reference and is_first
            else await self.grade(item, reply, reference)
        )
        ungraded = {name: each for name, each in stored.items() if name not in ("grade", "score")}
        return ungraded | stored_response(reply), reply

    def _graded(self, item: Item, shown: Row) -> Row:
        in_order = {key: shown[key] for key in sorted(shown, key=self._order.__getitem__)}
        return {"kind": item.collected.kind, "reference": item.reference, "responses": in_order}

    def _is_first(self, item: Item, policy: PolicySpec) -> bool:
        """Whether this policy's reply is the baseline's first, which the log or the reference supplies."""
        if policy.name != self._reference.name:
            return False
        # A log with no token counts needs a sample of real ones, to tell what the baseline costs.
        needs_counts = self.is_logged(item) and not self.is_counted(item)
        return not (item.is_repeated and (needs_counts or self.conditions.needs_reference(item.question)))

    def is_logged(self, item: Item) -> bool:
        logged, policy = item.question.logged, self._reference
        if not (logged and logged.reply and (logged.reply.text.strip() or logged.reply.tool_calls)):
            return False
        model = self.conditions.by_name[str(policy.candidate)].model
        return policy.style_for(item.question) == NONE and is_same_model(logged.model or model, model)

    def is_counted(self, item: Item) -> bool:
        """Whether the log has the baseline's reply, and its token counts too."""
        return self.is_logged(item) and bool(item.question.logged and item.question.logged.usage)

    def _id(self, item: Item, policy: PolicySpec, is_first: bool) -> str:
        is_reference = is_first and self.conditions.needs_reference(item.question)
        key = policy.name, policy.style_for(item.question), is_reference
        if key not in self._ids:
            self._ids[key] = self.conditions.reply_id(policy, key[1], role=is_reference and "reference")
        return self._ids[key]

    async def _reference_of(self, item: Item) -> Response:
        reply = read_response(await self._reply(item, self._reference, is_first=True), item.question)
        if reply.answer is None and not (reply.style == NONE and reply.text.strip()):
            raise _NoReference
        item.reference = {
            "key": self._reference.name.replace("{style}", str(reply.style)),
            "asked_twice": item.is_repeated,
            "candidate": reply.candidate,
            "text": reply.text or reply.answer,
            "answer": reply.answer if item.question.choices else reply.stated_answer or reply.answer,
            "kind": reply.kind or "open",
            "usage": reply.usage,
        }
        return reply

    async def _reply(self, item: Item, policy: PolicySpec, is_first: bool) -> Row:
        if is_first and self.is_logged(item):
            return {"id": "logged", "logged": True, **stored_response(self.logged_reply(item.question))}
        id, status = self._id(item, policy, is_first), self.status
        async with self._locks[item.key, id]:  # several policies may wait for one reference
            if stored := replies_of(self.journal.rows.get(item.key, {})).get(id):
                return stored
            status.out_of_tokens |= status.tokens >= self.limits.max_total_tokens
            async with self._counting_faults(policy.candidate):
                stored = {
                    "id": id,
                    **(self._left_over(item, policy, is_first) or await self.ask(item, policy)),
                }
            stored |= {"prices": prices} if (prices := given_prices(stored, self.conditions)) else {}
            self.journal.add(item.key, {"earlier": [stored]}, item.stored)
            return stored

    def logged_reply(self, question: Question) -> Response:
        assert question.logged and question.logged.reply
        message, prompt = question.logged.reply, question.request.messages
        rung = self.conditions.rung(str(self._reference.candidate))
        usage = usage_of(rung, message, list(prompt), rung.model)
        answer = read_plain(message, read_problem(prompt))
        return Response(
            message.text,
            answer.value if answer else None,
            None,
            **usage | {"seconds": question.logged.seconds or 0},
            stated_answer=answer.stated if answer else None,
            finished=Reply.of(message).finished,
            candidate=rung.name,
            style=NONE,
            kind="open",
            tool_calls=message_to_json(message).get("tool_calls", ()),
        )

    async def _judged(self, item: Item, reply: AIMessage, expected: AIMessage) -> Grade:
        judge = self.conditions.judge_name
        id = verdict_id(self.conditions.identity(judge), _substance(reply), _substance(expected))
        async with self._locks[item.key, id]:
            if not (stored := self.journal.rows.get(item.key, {}).get("verdicts", {}).get(id)):
                async with self._counting_faults(f"judge {judge}"):
                    stored = {**await self._ask_judge(item, reply, expected), "candidate": judge}
                stored["prices"] = given_prices(stored, self.conditions)
                self.journal.add(item.key, {"verdicts": {id: stored}}, item.stored)
        grade = {name: each for name, each in stored.items() if name in Grade.__annotations__}
        # Candidates that gave the same reply share one verdict, which only the first is charged for.
        if (item.key, id) in self._charged:
            grade["usage"] = NO_USAGE
        self._charged.add((item.key, id))
        return cast(Grade, grade)

    async def _ask_judge(self, item: Item, reply: AIMessage, expected: AIMessage) -> Grade:
        misses: list[tuple[Usage, str]] = []
        async with self._paying(item, [self.conditions.judge_name]) as bill:
            limits = self.call_limits(bill.allowance)
            budget = Budget(max_seconds=limits["max_seconds"], max_cost=bill.allowance)
            request, judge = item.question.request, self.conditions.judge_rung
            grade = await adrive(
                grade_reply(
                    request, reply, expected, judge, budget=budget, on_miss=lambda *miss: misses.append(miss)
                )
            )
            bill.usage = grade["usage"] if grade else misses[0][0]
            if grade:
                return grade
            if "max_cost" in misses[0][1]:
                raise OutOfMoney
            self.status.without_verdict += 1
            raise RuntimeError(misses[0][1])

    @asynccontextmanager
    async def _counting_faults(self, model: str | None) -> AsyncIterator[None]:
        """A model that keeps failing is asked no more. The others go on."""
        if self.status.is_stopped or self._faults_in_a_row[model] >= MAX_FAULTS_IN_A_ROW:
            raise _Skipped
        try:
            yield
        except OutOfMoney:
            raise
        except Exception as error:
            self._faults_in_a_row[model] += status_of(error) not in _REFUSALS
            raise
        self._faults_in_a_row[model] = 0

    @asynccontextmanager
    async def _paying(self, item: Item, names: Sequence[str]) -> AsyncIterator["_Bill"]:
        wanted = 0.0
        if self.limits.max_total_cost is not None:
            rungs = map(self.conditions.rung, names)
            wanted = max(dollars(rung, output_tokens=_LONGEST_REPLY_TOKENS) or 0 for rung in rungs)
        bill = _Bill(await self.meter.wait_for_allowance(wanted))
        try:
            yield bill
        except Exception:
            self.waste(item, bill.usage)
            raise
        finally:
            self.meter.settle(bill.allowance, bill.usage)


@dataclass
class _Bill:
    allowance: float | None
    usage: Usage = field(default_factory=NO_USAGE.copy)


def check_turn(reasoning: Reasoning) -> None:
    """Raise if a turn met a fault or a timeout, since its answer is then not the one it would have given."""
    faults = (
        each.get("error") or "A call failed." for each in reasoning["attempts"] if each["outcome"] == "error"
    )
    if reasoning["stopped"] == "max_cost":
        raise OutOfMoney
    if reasoning["stopped"] == "max_seconds":
        raise TimeoutError("A reply took too long. --max-seconds gives it more time.")
    if fault := reasoning["error"] if reasoning["stopped"] == "error" else next(faults, None):
        raise RuntimeError(fault)


def _substance(message: AIMessage) -> Any:
    """What a verdict depends on. A tool call's id differs each time."""
    calls = [[call["name"], call["args"]] for call in message.tool_calls]
    return digest([message.text, calls]) if calls else message.text.strip()
