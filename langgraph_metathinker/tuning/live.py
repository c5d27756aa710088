"""Put questions to live models and grade the replies, for `eval`, `collect` and `tune`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_metathinker.budget import NO_USAGE, Budget, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import adrive
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.prices import dollars, is_priced
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.tuning import grading
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.grading import FinalReply
from langgraph_metathinker.tuning.journal import digest, prepare
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.results import Grade, Reference
from langgraph_metathinker.tuning.spending import Meter
from langgraph_metathinker.tuning.workers import NoReference, RunLimits, RunStatus

# One call is unlikely to write more than this, thinking included.
_LONGEST_REPLY_TOKENS = 32_000


def line_name(*parts: str) -> str:
    """Names a line of a run or collect file, for the meter."""
    return digest(parts)


def require_prices(rungs: Iterable[Candidate], needed_by: str) -> None:
    if unpriced := dict.fromkeys(rung.name for rung in rungs if not is_priced(rung)):
        raise ValueError(
            f"{needed_by} needs a price for every model, and none is known for {', '.join(unpriced)}. "
            "Give one with --price."
        )


@contextmanager
def live_run(
    conditions: Conditions,
    policies: Iterable[PolicySpec],
    path: Path,
    written: Collection[str],
    status: RunStatus,
    limits: RunLimits,
) -> Iterator["LiveRun"]:
    """Load the models and build the graphs, so that a bad setting fails before anything is spent."""
    conditions.checker_function  # noqa: B018 (a checker that cannot be imported fails here)
    rungs = [*conditions.ladder.rungs, conditions.judge_rung]
    if limits.max_total_cost is not None:
        require_prices(rungs, "--max-total-cost")
    graphs = {
        policy.name: policy.graph(conditions.capped_ladder, conditions.styles, conditions.budget)
        for policy in policies
    }
    prepare(path)
    dearest_call = max(dollars(rung, output_tokens=_LONGEST_REPLY_TOKENS) or 0 for rung in rungs)
    meter = Meter(path, written, status, limits, dearest_call)
    try:
        yield LiveRun(conditions, graphs, meter)
    finally:
        meter.close()


class LiveRun:
    """Asks and grades. `line` is always the `line_name` of the line that a call is for."""

    def __init__(self, conditions: Conditions, graphs: dict[str, Any], meter: Meter) -> None:
        self.meter = meter
        self._conditions, self._graphs = conditions, graphs
        self._charged: set[str] = set()

    async def ask(self, line: str, policy: PolicySpec, question: Question, **options: Any) -> Reasoning:
        """The policy's reply. A policy of another name gets a reply of its own."""
        request = policy.request(question, **options)

        async def call(allowance: float | None) -> Reasoning:
            if allowance is not None:
                request["options"]["budget"] = {"max_cost": allowance}
            reasoning: Reasoning = (await self._graphs[policy.name].ainvoke(request))["reasoning"]
            return reasoning

        models, settings = policy.candidate or self._conditions.models, self._conditions.reply_settings
        key = digest([line, request, policy.name, policy.effort, policy.router_digest, models, settings])
        return await self.meter.pay(line, key, call)

    def as_reference(self, question: Question, reasoning: Reasoning) -> Reference:
        """Raises NoReference if the last candidate's reply has nothing to compare with."""
        reply = FinalReply.of(reasoning)
        if not reply.text:
            raise NoReference
        answer = (reply.answer.value if question.choices else reply.answer.stated) if reply.answer else None
        return Reference(
            candidate=self._conditions.models[-1],
            text=reply.text,
            answer=answer,
            kind=reply.kind,
            usage=reasoning["usage"],
        )

    async def grade(
        self, line: str, question: Question, reasoning: Reasoning, reference: Reference | None
    ) -> tuple[bool, Grade | None]:
        """Whether the reply is right, and the grounds if a checker or the judge said so."""
        checker = self._conditions.checker_function
        if checker and (checked := await grading.check(checker, question, reasoning)):
            return checked
        reply = FinalReply.of(reasoning)
        if (correct := grading.compare(question, reply, reference)) is not None:
            return correct, None
        expected = reference["text"] if reference else question.gold or ""
        judge, judgements, usage = self._conditions.judge_rung.name, [], NO_USAGE
        for prompt in grading.judge_prompts(question, reply.text, expected):
            key = digest([line, judge, prompt[-1].text])
            judgements.append(await self.meter.pay(line, key, partial(self._judge, prompt)))
            # Candidates that gave the same reply share one verdict, which only the first is charged for.
            if key not in self._charged:
                self._charged.add(key)
                usage = add_usage(usage, judgements[-1]["usage"])
        return grading.read_judgements([each["text"] for each in judgements], usage)

    async def _judge(self, prompt: list[BaseMessage], allowance: float | None) -> Row:
        rung = self._conditions.judge_rung
        budget = Budget(max_seconds=self._conditions.budget.max_seconds, max_cost=allowance)
        caller = Caller(rung, budget, NO_USAGE, {})
        reply = await adrive(caller.ask(Call("evaluate", prompt, grading.MAX_JUDGE_TOKENS, rung=rung)))
        if caller.fault:
            raise caller.fault
        if reply is None and caller.stopped != "max_cost":
            return {"usage": caller.usage, "stopped": "error", "error": f"The judge met {caller.stopped}."}
        return {"text": reply.text if reply else "", "usage": caller.usage, "stopped": caller.stopped}
