"""A chat model that plays one question's recorded replies back."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker.calls.replies import TOKENS_PER_MESSAGE
from langgraph_metathinker.evaluation.collected import Response
from langgraph_metathinker.evaluation.tokens import count_tokens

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
