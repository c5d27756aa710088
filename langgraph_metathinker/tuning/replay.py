"""Play recorded replies: one under a cap, or a whole policy through the loop that answers live requests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker.answers import final_answer
from langgraph_metathinker.budget import NO_USAGE, add_usage, priced_tokens, usage_metadata
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import message_from_json
from langgraph_metathinker.graph import loop
from langgraph_metathinker.jobs import drive
from langgraph_metathinker.models.tokens import TOKENS_PER_MESSAGE, count_tokens
from langgraph_metathinker.problem import lettered
from langgraph_metathinker.results import NoReplyError, Reasoning
from langgraph_metathinker.styles import BUILT_IN, DIRECT, NONE, Style
from langgraph_metathinker.tuning.collected import Collected, Response, recorded_candidates, recorded_styles
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.runs import (
    BASELINE,
    ORACLE,
    Result,
    answering_attempt,
    new_result,
    results_of,
)
from langgraph_metathinker.vocabulary import unknown

BASELINE_PROMPT_TOKENS = 40
# What a selector's three lines, or a new style's definition, would have cost.
_UNRECORDED_TOKENS = {"select": 20, "synthesize": 120}


def within(response: Response, limit: int | None) -> Response:
    """A recorded reply under a cap on its output. A longer one is cut off, and costs the cap."""
    if limit is None or response.output_tokens <= limit:
        return response
    read, text = response.input_tokens or 0, response.text
    share = priced_tokens(read, limit) / priced_tokens(read, response.output_tokens)
    # Nothing shows if the recording may leave out thinking that came before the text.
    is_hidden = response.reasoning_tokens or 2 * count_tokens(text) < response.output_tokens
    return replace(
        response,
        text="" if is_hidden else text[: len(text) * limit // response.output_tokens],
        answer=None,
        stated_answer=None,
        stated_confidence=None,
        tool_calls=(),
        score=0,
        finished=False,
        output_tokens=limit,
        reasoning_tokens=min(response.reasoning_tokens, limit),
        cost=response.cost and response.cost * share,
        seconds=response.seconds * limit / response.output_tokens,
    )


def replay(rows: Sequence[Collected], policy: PolicySpec) -> list[Result]:
    """One result a row, as in a run file. A single candidate skips the rows that lack its reply.

    Example:
        rows = read_collected(Path("styles.jsonl"))
        replay(rows, PolicySpec("cot", style="cot"))
        replay(rows, PolicySpec("router", Router(Path("router.json")), "high"))
    """
    player = Player(policy, rows, Conditions())
    return [player.play(row) for row in rows if player.can_play(row)]


def players(
    rows: Sequence[Collected], policies: Sequence[PolicySpec], conditions: Conditions
) -> dict[str, "Player | Baseline"]:
    """A player for each policy, then the baseline if `cot` was recorded, and the oracle."""
    found: dict[str, Player | Baseline] = {each.name: Player(each, rows, conditions) for each in policies}
    if all("cot" in row.responses for row in rows):
        found[BASELINE] = Baseline()
    return found | {ORACLE: Oracle(PolicySpec(ORACLE, effort="low"), rows, conditions)}


def styles_to_offer(rows: Sequence[Collected]) -> list[str]:
    """The recorded styles. Replies that name only their candidate play as `cot`."""
    if _are_styles(rows):
        return recorded_styles(rows)
    styles = dict.fromkeys(each.style for row in rows for each in row.responses.values())
    return [style for style in styles if style and style != DIRECT.name] or ["cot"]


def as_one_call(names: Iterable[Any], known: dict[str, Style] = BUILT_IN) -> dict[str, Style]:
    """Only a search's outcome is recorded, so it plays back as one reply at the whole search's cost."""
    known = {**known, NONE.name: NONE}
    blank = partial(Style, description="a recorded style", instructions="")
    styles = {name: known.get(name) or blank(name=name) for name in names}
    return {name: each.model_copy(update={"search": None}) for name, each in styles.items()}


@dataclass(frozen=True)
class _Call:
    step: str
    key: str | None
    """None if the call was not recorded."""
    reply: Response


@dataclass
class _Tape:
    """The row that is being played, and the calls that have been made for it."""

    row: Collected
    key: str | None = None
    """The reply to play, whatever is asked for."""
    calls: list[_Call] = field(default_factory=list)

    def key_for(self, candidate: str, style: str, asks_confidence: bool) -> str | None:
        """A candidate's reply in another style can stand in, but only once, or it would agree with itself."""
        replies = self.row.responses
        if self.key or _are_styles([self.row]):
            return self.key or (style if style in replies else None)
        own = (key for key, each in replies.items() if each.candidate == candidate)
        key = min(
            own,
            key=lambda key: (replies[key].style != style, replies[key].asked_confidence != asks_confidence),
            default=None,
        )
        return None if any(call.key == key for call in self.calls) else key

    def play(self, messages: list[BaseMessage], labels: dict[str, Any], cap: int | None) -> AIMessage:
        step, candidate = labels["metathinker_step"], labels["metathinker_candidate"]
        asks = any('"Confidence:"' in each.text for each in (messages[0], messages[-1]))
        key = self.key_for(candidate, labels["metathinker_style"], asks) if step == "reason" else None
        if key:
            reply = self.row.responses[key]
        elif step == "reason" and not _are_styles([self.row]):  # a rung that this row lacks is skipped
            reply = Response("", None, 0, 0, 0, calls=0, cost=_dollars(self.row, candidate, 0, 0))
        else:
            reply = Response("", None, 0, _UNRECORDED_TOKENS.get(step, 0))
        if reply.calls and not reply.input_tokens:
            read = sum(count_tokens(each.text) + TOKENS_PER_MESSAGE for each in messages)
            cost = reply.cost if key else _dollars(self.row, candidate, read, reply.output_tokens)
            reply = replace(reply, input_tokens=read, cost=cost, estimated=True)
        self.calls.append(_Call(step, key, reply := within(reply, cap)))
        text = reply.recorded_text if asks else reply.text
        written = message_from_json({"role": "assistant", "content": text, "tool_calls": reply.tool_calls})
        about = {"finish_reason": "stop" if reply.finished else "length"}
        return AIMessage(
            **{**vars(written), "usage_metadata": usage_metadata(reply.usage), "response_metadata": about}
        )


class RecordedModel(BaseChatModel):
    """Plays a row's replies. A call that was not recorded gets an empty one, so a selector falls back."""

    tapes: Any
    """A list with the tape that is being played. Capped copies of this model share it."""
    max_tokens: int | None = None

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
        message = self.tapes[0].play(messages, run_manager and run_manager.metadata, self.max_tokens)
        return ChatResult(generations=[ChatGeneration(message=message)])


class Player:
    """A policy on the recorded replies of `rows`, one row at a time, under the limits of `conditions`."""

    def __init__(self, policy: PolicySpec, rows: Sequence[Collected], conditions: Conditions) -> None:
        self._policy, self._recorded, self._tapes = policy, styles_to_offer(rows), list[_Tape]()
        if policy.style and policy.style not in self._recorded:
            raise unknown("recorded style", policy.style, self._recorded)
        # Only a budget, a router's cap or the user cuts a recorded reply short.
        model = RecordedModel(tapes=self._tapes, max_tokens=conditions.max_output_tokens or 2**31)
        names = recorded_candidates(rows)
        ladder = [Candidate(model, name=name) for name in (names[:1] if _are_styles(rows) else names)]
        styles = [
            each for each in as_one_call(self._recorded, conditions.known_styles).values() if each != NONE
        ]
        self._is_styled = bool(styles)
        self._settings = policy.settings(ladder, styles or None, conditions.budget)

    def can_play(self, row: Collected) -> bool:
        return not self._policy.candidate or self._key(row) is not None

    def play(self, row: Collected, key: str | None = None) -> Result:
        """`key` names a recorded reply to play, whatever the policy."""
        policy, kind, options = self._policy, row.kind, {}
        if key := key or self._key(row):
            reply = row.responses[key]
            style = reply.style if reply.style in self._recorded else None
            candidate = reply.candidate if reply.candidate in self._settings.ladder.by_name else None
            policy = replace(policy, style=style, candidate=candidate, confidence=reply.asked_confidence)
            kind = reply.kind or kind
        if key or (policy.style and kind == "open"):
            options["kind"] = kind  # as it was recorded, and with no selector call
        request = policy.request(row.question, **options)
        # The replies have their tools' calls and their JSON already.
        request = replace(request, tools=(), settings={})
        self._tapes[:] = [tape := _Tape(row, key)]
        reasoning: Reasoning
        try:
            turn = loop.run(self._settings, request, {"callbacks": []}, style_bare=self._is_styled)
            reasoning = drive(turn).response_metadata["reasoning"]
        except NoReplyError as error:
            reasoning = error.reasoning
        # Usage is what the recording took, and not what playing it back did.
        played = [call for call in tape.calls if call.step == "reason"]
        reasoning["usage"] = reduce(add_usage, (call.reply.usage for call in tape.calls), NO_USAGE)
        for attempt, call in zip(reasoning["attempts"], played, strict=True):
            attempt["usage"] = call.reply.usage
        return _graded(row, policy, reasoning, played)

    def _key(self, row: Collected) -> str | None:
        candidate, style = self._policy.candidate, self._policy.style
        return candidate and row.key_of(f"{candidate}/{style}" if style else candidate)


class Oracle(Player):
    """Knows which replies are right, and plays the cheapest of them: the shortest, if there are no prices."""

    def play(self, row: Collected, key: str | None = None) -> Result:
        replies = row.responses
        if _are_styles([row]):
            return super().play(row, row.label(among=self._recorded))
        if all(each.cost is not None for each in replies.values()):
            key = min(replies, key=lambda each: (not replies[each].correct, replies[each].cost))
        return super().play(row, key or row.label())


class Baseline:
    """The recorded `cot` reply, charged for the question and a 40-token prompt, as without this package."""

    def can_play(self, row: Collected) -> bool:
        return True

    def play(self, row: Collected) -> Result:
        reply, question = row.responses["cot"], row.question
        read = BASELINE_PROMPT_TOKENS + count_tokens("\n".join([question.text, *lettered(question.choices)]))
        cost = _dollars(row, "cot", read, reply.output_tokens)
        plain = replace(reply, calls=1, input_tokens=read, cost=cost, estimated=True, reasoning=None)
        return results_of([replace(row, responses={BASELINE: replace(plain, score=_score(row, "cot"))})])[0]


def _are_styles(rows: Sequence[Collected]) -> bool:
    return all(key == each.style for row in rows for key, each in row.responses.items())


def _dollars(row: Collected, name: str, input_tokens: int, output_tokens: int) -> float | None:
    """The cost of these tokens, at the rate of a recorded reply."""
    reply = row.responses[row.key_of(name) or next(iter(row.responses))]
    recorded = priced_tokens(reply.input_tokens or input_tokens, reply.output_tokens) or 1
    return reply.cost and reply.cost * priced_tokens(input_tokens, output_tokens) / recorded


def _score(row: Collected, key: str) -> float:
    """With no gold answer, a score is agreement with the reference, and the reference itself has 1."""
    return 1 if key == row.reference else row.responses[key].score or 0


def _graded(row: Collected, policy: PolicySpec, reasoning: Reasoning, played: Sequence[_Call]) -> Result:
    """A recorded grade is believed, as long as that reply was played whole and is the turn's reply."""
    source = answering_attempt(reasoning)
    call = next(
        (call for each, call in zip(reasoning["attempts"], played, strict=True) if each is source), None
    )
    is_reply = reasoning["answer"] is not None or len(played) == 1
    is_whole = call and call.key and call.reply.output_tokens == row.responses[call.key].output_tokens
    key = call.key if call and is_reply and is_whole else None
    is_believed = key and (
        row.responses[key].grade or not row.question.gold or reasoning["style"] == NONE.name
    )
    score = _score(row, key) if key and is_believed else row.question.is_right(final_answer(reasoning))
    result = new_result(row.dataset, row.question, policy.name, policy.effort, reasoning, score >= 0.5)
    if key and (grade := row.responses[key].grade):
        result["grade"] = grade
    if 0 < score < 1:
        result["score"] = score
    if reference := row.reference_reply:
        result["reference"], result["gold"] = reference, reference["answer"] or ""
    return result
