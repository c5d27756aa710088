"""Run a policy through the real graph on recorded replies, with no model."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker.answers import final_answer
from langgraph_metathinker.budget import NO_USAGE, Budget, Usage, add_usage, priced_tokens
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.tokens import TOKENS_PER_MESSAGE, count_tokens
from langgraph_metathinker.problem import lettered
from langgraph_metathinker.results import Attempt, Reasoning
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.tuning.collected import (
    Collected,
    Response,
    recorded_candidates,
    recorded_styles,
)
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.results import BASELINE, ORACLE, Result, answering_attempt, new_result
from langgraph_metathinker.vocabulary import unknown

BASELINE_PROMPT_TOKENS = 40
# What a selector's three lines, or a new style's definition, would have cost.
_UNRECORDED_TOKENS = {"select": 20, "synthesize": 120}


@dataclass(frozen=True)
class _PlayedCall:
    step: str
    key: str | None
    """None if the call was not recorded."""
    usage: Usage
    cut: bool


@dataclass
class _Playback:
    """One row's replies, and the calls that the graph has made for it."""

    row: Collected
    calls: list[_PlayedCall] = field(default_factory=list)

    def key_for(self, candidate: str, style: str) -> str | None:
        """A candidate's reply in another style can stand in, but only once, or it would agree with itself."""
        if not self.row.candidates:
            return style if style in self.row.responses else None
        key = self.row.key_of(f"{candidate}/{style}") or self.row.key_of(candidate)
        return None if any(call.key == key for call in self.calls) else key

    def dollars(self, candidate: str, input_tokens: int, output_tokens: int, key: str | None) -> float | None:
        """The cost of these tokens, at the rate of a recorded reply."""
        row = self.row
        response = row.responses[key or row.key_of(candidate) or next(iter(row.responses))]
        recorded = priced_tokens(response.input_tokens or input_tokens, response.output_tokens) or 1
        share = priced_tokens(input_tokens, output_tokens) / recorded
        return None if response.cost is None else response.cost * share


_PLAYBACK: ContextVar[_Playback] = ContextVar("playback")


class RecordedModel(BaseChatModel):
    """Plays a row's replies. A call that was not recorded gets an empty one, so a selector falls back."""

    max_tokens: int = 2**31
    """Only a budget, a router's cap or the user cuts a recorded reply short."""

    @property
    def _llm_type(self) -> str:
        return "recorded"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        playback, metadata = _PLAYBACK.get(), run_manager.metadata if run_manager else {}
        step, candidate = metadata["metathinker_step"], metadata["metathinker_candidate"]
        key = playback.key_for(candidate, metadata["metathinker_style"]) if step == "reason" else None
        unrecorded = Response("", None, False, _UNRECORDED_TOKENS.get(step, 0), estimated=True)
        response = playback.row.responses[key] if key else unrecorded

        read = response.input_tokens or sum(count_tokens(each.text) + TOKENS_PER_MESSAGE for each in messages)
        if step == "reason" and not key and playback.row.candidates:  # a rung that this row lacks is skipped
            read = 0
        written, cut = min(response.output_tokens, self.max_tokens), response.output_tokens > self.max_tokens
        played = replace(
            response,
            calls=response.calls if read else 0,
            input_tokens=read,
            output_tokens=written,
            reasoning_tokens=min(response.reasoning_tokens, written),
            cost=playback.dollars(candidate, read, written, key),
            estimated=response.usage["estimated"],
        )
        playback.calls.append(_PlayedCall(step, key, played.usage, cut))
        message = AIMessage(
            _start_of(response, written) if cut else response.recorded_text,
            usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            response_metadata={"finish_reason": "stop" if response.finished and not cut else "length"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def replay(rows: Sequence[Collected], policy: PolicySpec) -> list[Result]:
    """One result a row, as in a run file. A single candidate skips the rows that lack its reply.

    Example:
        rows = read_collected(Path("styles.jsonl"))
        replay(rows, PolicySpec("cot", style="cot"))
        replay(rows, PolicySpec("router", Router(Path("router.json")), "high"))
    """
    player = Player.for_rows(policy, rows, Conditions())
    return [player.play(row) for row in rows if player.can_play(row)]


def players(
    rows: Sequence[Collected], policies: Sequence[PolicySpec], conditions: Conditions
) -> dict[str, "Player | Baseline"]:
    """A player for each policy, then the baseline if `cot` was recorded, and the oracle."""
    found: dict[str, Player | Baseline] = {
        policy.name: Player.for_rows(policy, rows, conditions) for policy in policies
    }
    if all("cot" in row.responses and not row.candidates for row in rows):
        found[BASELINE] = Baseline()
    return found | {ORACLE: Oracle.for_rows(PolicySpec(ORACLE, effort="low"), rows, conditions)}


class Player:
    """A policy's graph on recorded replies.

    Args:
        policy: What to play.
        recorded: The styles on offer.
        own: The user's styles, whose prompts are needed to estimate input tokens.
        budget: The limits for each question.
        max_output_tokens: A longer reply is cut off, and costs the cap.
        candidates: The ladder. Without it, the replies are one model's.
    """

    def __init__(
        self,
        policy: PolicySpec,
        recorded: Sequence[str],
        own: Sequence[Style] = (),
        budget: Budget | None = None,
        max_output_tokens: int | None = None,
        candidates: Sequence[str] = (),
    ) -> None:
        if policy.style and policy.style not in recorded:
            raise unknown("recorded style", policy.style, recorded)
        known = BUILT_IN | {style.name: style for style in own}
        model = RecordedModel(max_tokens=max_output_tokens) if max_output_tokens else RecordedModel()
        ladder = [Candidate(model, name=name) for name in candidates] or model
        styles = [_as_one_call(name, known.get(name)) for name in recorded]
        self._policy, self._styles = policy, recorded
        self._graph = policy.graph(ladder, styles, budget or Budget())

    @classmethod
    def for_rows(cls, policy: PolicySpec, rows: Sequence[Collected], conditions: Conditions) -> "Player":
        own, cap = list(conditions.known_styles.values()), conditions.max_output_tokens
        return cls(policy, styles_to_offer(rows), own, conditions.budget, cap, recorded_candidates(rows))

    def can_play(self, row: Collected) -> bool:
        candidate, style = self._policy.candidate, self._policy.style
        return not candidate or row.key_of(f"{candidate}/{style}" if style else candidate) is not None

    def play(self, row: Collected, key: str | None = None) -> Result:
        """`key` names a recorded reply to play, whatever the policy."""
        policy, kind, options = self._policy, row.kind, {}
        if key is None and policy.candidate and not policy.style:
            key = row.key_of(policy.candidate)
        if key:
            response = row.responses[key]
            style = response.style if response.style in self._styles else None
            policy = replace(policy, style=style, candidate=response.candidate)
            kind = response.kind or kind
        if policy.candidate or (policy.style and kind == "open"):
            options["kind"] = kind  # as it was recorded, and with no selector call

        playback = _Playback(row)
        token = _PLAYBACK.set(playback)
        try:
            reasoning: Reasoning = self._graph.invoke(policy.request(row.question, **options))["reasoning"]
        finally:
            _PLAYBACK.reset(token)
        # Usage is what the recording took, and not what playing it back did.
        played = [call for call in playback.calls if call.step == "reason"]
        reasoning["usage"] = reduce(add_usage, (call.usage for call in playback.calls), NO_USAGE)
        for attempt, call in zip(reasoning["attempts"], played, strict=True):
            attempt["usage"] = call.usage
        if not row.candidates:  # the graph named its one model after RecordedModel
            reasoning["candidate"] = row.model
            reasoning["attempts"] = [{**each, "candidate": row.model} for each in reasoning["attempts"]]
        return _graded(row, policy, reasoning, played)


class Oracle(Player):
    """Knows which replies are right, and plays the cheapest of them: the shortest, if there are no prices."""

    def play(self, row: Collected, key: str | None = None) -> Result:
        keys = list(row.responses) if row.candidates else self._styles
        if row.candidates and all(each.cost is not None for each in row.responses.values()):
            key = min(keys, key=lambda each: (not row.responses[each].correct, row.responses[each].cost))
        return super().play(row, key or row.label(among=keys))


class Baseline:
    def can_play(self, row: Collected) -> bool:
        return True

    def play(self, row: Collected) -> Result:
        return baseline(row)


def baseline(row: Collected) -> Result:
    """The recorded `cot` reply, charged for the question and a 40-token prompt, as without this package."""
    response, question = row.responses["cot"], row.question
    read = BASELINE_PROMPT_TOKENS + count_tokens("\n".join([question.text, *lettered(question.choices)]))
    cost = _Playback(row).dollars("", read, response.output_tokens, "cot")
    plain = replace(response, calls=1, input_tokens=read, cost=cost, estimated=True)
    reasoning = recorded_reasoning(replace(row, responses={"cot": plain}), ["cot"], "cot")
    return recorded_result(row, BASELINE, "low", reasoning, response.correct, ["cot"], "cot")


def recorded_reasoning(row: Collected, tried: Sequence[str], winner: str | None) -> Reasoning:
    """The `reasoning` of a turn that read the replies `tried` and kept `winner`, without running a graph."""
    attempts = {key: _recorded_attempt(key, row.responses[key]) for key in tried}
    source = attempts[winner or tried[-1]]
    answer = source["answer"] if winner else None
    return Reasoning(
        answer=answer,
        status="no_answer" if answer is None else "unchecked",
        stopped=None,
        error=None,
        kind=row.kind,
        candidate=source["candidate"],
        style=source["style"],
        rationale=source["rationale"],
        confidence=None,
        usage=reduce(add_usage, (each["usage"] for each in attempts.values())),
        attempts=list(attempts.values()),
    )


def recorded_result(
    row: Collected,
    policy: str,
    effort: str,
    reasoning: Reasoning,
    correct: bool,
    tried: Sequence[str],
    winner: str | None,
) -> Result:
    """A result whose answer is the recorded reply `winner`, after the replies `tried` were read."""
    result = new_result(row.dataset, row.question, policy, effort, reasoning, correct)
    if winner and (grade := row.responses[winner].grade):
        result["grade"] = grade
    if reference := row.reference_reply:
        result["reference"], result["gold"] = reference, reference["answer"] or ""
        result["score"] = row.score(correct, tried)
    return result


def styles_to_offer(rows: Sequence[Collected]) -> list[str]:
    """The recorded styles. Replies that name only their candidate play as `cot`."""
    if not recorded_candidates(rows):
        return recorded_styles(rows)
    styles = dict.fromkeys(each.style for row in rows for each in row.responses.values())
    return [style for style in styles if style and style != DIRECT.name] or ["cot"]


def _recorded_attempt(key: str, response: Response) -> Attempt:
    attempt = Attempt(
        arm=key,
        candidate=response.candidate,
        reasoning_effort=None,
        style=response.style or "cot",
        rationale="A recorded reply.",
        answer=response.answer,
        outcome="unchecked"
        if response.answer is not None
        else "no_answer"
        if response.finished
        else "cut_off",
        usage=response.usage,
        text=response.text,
    )
    if response.stated_confidence is not None:
        attempt["stated_confidence"] = response.stated_confidence
    return attempt


def _graded(
    row: Collected, policy: PolicySpec, reasoning: Reasoning, played: Sequence[_PlayedCall]
) -> Result:
    """A recorded `correct` is believed, as long as that reply was played whole and is the turn's reply."""
    source = answering_attempt(reasoning)
    call = next(
        (call for each, call in zip(reasoning["attempts"], played, strict=True) if each is source), None
    )
    is_reply = reasoning["answer"] is not None or len(played) == 1
    winner = call.key if call and is_reply and not call.cut else None
    if winner and row.responses[winner].grade:
        correct = row.responses[winner].correct
    else:
        correct = row.question.is_right(final_answer(reasoning))
    tried = [each.key for each in played if each.key]
    return recorded_result(row, policy.name, policy.effort, reasoning, correct, tried, winner)


def _start_of(response: Response, tokens: int) -> str:
    """What a reply shows when it is cut off. Nothing, if the recording may leave out thinking before it."""
    text = response.recorded_text
    if response.candidate or response.reasoning_tokens or 2 * count_tokens(text) < response.output_tokens:
        return ""
    return text[: len(text) * tokens // response.output_tokens]


def _as_one_call(name: str, style: Style | None) -> Style:
    """Only a search's outcome is recorded, so it plays back as one reply at the whole search's cost."""
    if style is None:
        return Style(name=name, description="a recorded style", instructions="")
    return style.model_copy(update={"search": None}) if style.search else style
