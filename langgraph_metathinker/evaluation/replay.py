"""Run a policy through the real graph on recorded replies, with no model."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker.budget import Budget, Usage
from langgraph_metathinker.evaluation.collected import Collected, Response, recorded_styles
from langgraph_metathinker.evaluation.policies import PolicySpec
from langgraph_metathinker.evaluation.results import BASELINE, Result, graded
from langgraph_metathinker.llm.replies import TOKENS_PER_MESSAGE
from langgraph_metathinker.llm.tokens import count_tokens
from langgraph_metathinker.problem import lettered
from langgraph_metathinker.results import Attempt, Reasoning
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import unknown

# What a selector's three lines, or a new style's definition, would have cost.
_UNRECORDED_TOKENS = {"select": 20, "synthesize": 120}


@dataclass
class Playback:
    responses: Mapping[str, Response]
    played: list[Response] = field(default_factory=list)


PLAYBACK: ContextVar[Playback] = ContextVar("playback")


class RecordedModel(BaseChatModel):
    """A call that was not recorded gets an empty reply, so a selector falls back."""

    max_tokens: int = 2**31
    """Only a budget or the user cuts a recorded reply short."""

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
        playback, metadata = PLAYBACK.get(), run_manager.metadata if run_manager else {}
        step = metadata["metathinker_step"]
        recorded = playback.responses.get(metadata["metathinker_style"]) if step == "reason" else None
        response = recorded or Response("", None, False, _UNRECORDED_TOKENS.get(step, 0), estimated=True)
        playback.played.append(response)

        read = response.input_tokens or sum(count_tokens(each.text) + TOKENS_PER_MESSAGE for each in messages)
        text, written, finished = response.text, response.output_tokens, response.finished
        if written > self.max_tokens:
            text, written, finished = text[: len(text) * self.max_tokens // written], self.max_tokens, False
        message = AIMessage(
            text,
            usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            response_metadata={"finish_reason": "stop" if finished else "length"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


BASELINE_PROMPT_TOKENS = 40


def replay(rows: Sequence[Collected], policy: PolicySpec) -> list[Result]:
    """One result a row, as in a run file.

    Example:
        rows = read_collected(Path("styles.jsonl"))
        replay(rows, PolicySpec("cot", style="cot"))
        replay(rows, PolicySpec("router", Router(Path("router.json")), "high"))
    """
    player = Player(policy, recorded_styles(rows))
    return [player.play(row) for row in rows]


class Player:
    """A policy's graph, with the recorded styles on offer. `own` has the prompts of the user's styles."""

    def __init__(
        self,
        policy: PolicySpec,
        recorded: Sequence[str],
        own: Sequence[Style] = (),
        budget: Budget | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        if policy.style and policy.style not in recorded:
            raise unknown("recorded style", policy.style, recorded)
        known = BUILT_IN | {style.name: style for style in own}
        model = RecordedModel(max_tokens=max_output_tokens) if max_output_tokens else RecordedModel()
        self._policy = policy
        self._graph = policy.graph(
            model, [_as_one_call(name, known.get(name)) for name in recorded], budget or Budget()
        )

    def play(self, row: Collected, style: str | None = None) -> Result:
        """`style` overrules the policy, as the oracle does."""
        policy = replace(self._policy, style=style) if style else self._policy
        playback = Playback(row.responses)
        token = PLAYBACK.set(playback)
        try:
            reasoning: Reasoning = self._graph.invoke(policy.request(row.question))["reasoning"]
        finally:
            PLAYBACK.reset(token)
        reasoning["usage"] = _as_recorded(reasoning["usage"], playback.played)
        for attempt in reasoning["attempts"]:
            if response := row.responses.get(attempt["style"]):
                attempt["usage"] = _as_recorded(attempt["usage"], [response])
        return graded(row.dataset, row.question, policy.name, policy.effort, reasoning)


def baseline(row: Collected) -> Result:
    """The recorded `cot` reply, charged for the question and a 40-token prompt, as without this package."""
    response, question = row.responses["cot"], row.question
    usage = Usage(
        calls=1,
        input_tokens=BASELINE_PROMPT_TOKENS
        + count_tokens("\n".join([question.text, *lettered(question.choices)])),
        output_tokens=response.output_tokens,
        seconds=response.seconds,
        estimated=True,
    )
    why = "Plain chain of thought."
    attempt = Attempt(
        style="cot",
        rationale=why,
        answer=response.answer,
        outcome="no_answer" if response.answer is None else "unchecked",
        usage=usage,
        text=response.text,
    )
    reasoning = Reasoning(
        answer=response.answer,
        status="no_answer" if response.answer is None else "unchecked",
        stopped=None,
        error=None,
        kind=row.kind,
        style="cot",
        rationale=why,
        confidence=None,
        usage=usage,
        attempts=[attempt],
    )
    return graded(row.dataset, question, BASELINE, "low", reasoning)


def _as_one_call(name: str, style: Style | None) -> Style:
    """Only a search's outcome is recorded, so it plays back as one reply at the whole search's cost."""
    if style is None:
        return Style(name=name, description="a recorded style", instructions="")
    return style.model_copy(update={"search": None}) if style.search else style


def _as_recorded(usage: Usage, played: Sequence[Response]) -> Usage:
    """The calls and seconds that the recording took, not those of playing it back."""
    return {
        **usage,
        "calls": usage["calls"] + sum(response.calls - 1 for response in played),
        "seconds": round(sum(response.seconds for response in played), 6),
        "estimated": usage["estimated"] or any(each.estimated or not each.input_tokens for each in played),
    }
