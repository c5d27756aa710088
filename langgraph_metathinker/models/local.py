"""A chat model that runs in this process, on mistral.rs."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import NonNegativeFloat, PositiveInt, PrivateAttr

from langgraph_metathinker.models.mistral import start_engine, stream_reply


class LocalChatModel(BaseChatModel):
    """A text model from a folder or from Hugging Face.

    Creating one loads the weights; its copies (`model_copy`) share them.
    """

    model: str
    """A folder or a Hugging Face id."""
    max_tokens: PositiveInt = 1024
    temperature: NonNegativeFloat = 0
    quantization: str | None = "Q8_0"
    """A mistral.rs type such as "Q4K", applied while loading. `None` keeps full precision."""

    _engine: Any = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Not in a pydantic hook, which would bury a one-line error in a validation report.
        self._engine = start_engine(self.model, self.quantization)

    @property
    def _llm_type(self) -> str:
        return "mistralrs"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        # LangChain's cache keys on these.
        return self.model_dump(include={"model", "max_tokens", "temperature", "quantization"})

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        chunks = []
        for chunk in self._stream(messages, stop, **kwargs):
            if run_manager:
                run_manager.on_llm_new_token(chunk.text, chunk=chunk)
            chunks.append(chunk)
        return generate_from_stream(iter(chunks))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        chunks = []
        async for chunk in self._astream(messages, stop, **kwargs):
            if run_manager:
                await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
            chunks.append(chunk)
        return generate_from_stream(iter(chunks))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        import mistralrs

        request = mistralrs.ChatCompletionRequest(
            messages=[_as_plain_text(message) for message in messages],
            model="default",
            max_tokens=kwargs.get("max_tokens", self.max_tokens),
            temperature=kwargs.get("temperature", self.temperature),
            stop_seqs=stop or None,
            stream=True,
        )
        for piece in stream_reply(self._engine, request):
            yield self._as_chunk(piece)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        chunks = self._stream(messages, stop, **kwargs)
        try:
            while chunk := await asyncio.to_thread(next, chunks, None):
                yield chunk
        finally:
            # A cancelled task's traceback would keep the stream, and so the engine, going.
            # `close()` is no option: the thread may still be inside it.
            del chunks

    def _as_chunk(self, piece: Any) -> ChatGenerationChunk:
        choice = piece.choices[0]
        message = AIMessageChunk(content=choice.delta.content or "")
        if reason := choice.finish_reason:
            message.chunk_position = "last"
            message.response_metadata = {
                "model_name": self.model,
                "finish_reason": reason,
                "normalized_finish_reason": reason,
            }
        if usage := piece.usage:
            message.usage_metadata = {
                "input_tokens": usage.prompt_tokens,
                "output_tokens": usage.completion_tokens,
                "total_tokens": usage.total_tokens,
            }
        return ChatGenerationChunk(message=message)


def _as_plain_text(message: BaseMessage) -> dict[str, str]:
    if any(block["type"] in {"image", "audio", "video", "file"} for block in message.content_blocks):
        raise ValueError("A local model reads only text: leave the attachment out, or name a hosted model.")
    return {"role": convert_to_openai_messages([message])[0]["role"], "content": str(message.text)}
