"""Run a policy through the real graph on recorded replies, with no model."""

from collections.abc import Sequence
from dataclasses import replace

from langgraph_metathinker.budget import Budget, Usage
from langgraph_metathinker.evaluation.collected import Collected, Response, recorded_styles
from langgraph_metathinker.evaluation.policies import Policy
from langgraph_metathinker.evaluation.recorded_model import PLAYBACK, Playback, RecordedModel
from langgraph_metathinker.evaluation.results import BASELINE, Result, graded
from langgraph_metathinker.evaluation.tokens import count_tokens
from langgraph_metathinker.problem import lettered
from langgraph_metathinker.results import Attempt, Reasoning
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import unknown

BASELINE_PROMPT_TOKENS = 40


def replay(rows: Sequence[Collected], policy: Policy) -> list[Result]:
    """One result a row, as in a run file.

    Example:
        rows = read_collected(Path("styles.jsonl"))
        replay(rows, Policy("cot", style="cot"))
        replay(rows, Policy("router", Router(Path("router.json")), "high"))
    """
    player = Player(policy, recorded_styles(rows))
    return [player.play(row) for row in rows]


class Player:
    """A policy's graph, with the recorded styles on offer. `own` has the prompts of the user's styles."""

    def __init__(
        self,
        policy: Policy,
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
    """The recorded `cot` reply, charged for the question and a 40-token prompt: life without this package."""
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
