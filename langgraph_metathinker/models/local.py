"""A chat model that runs in this process, on mistral.rs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import PrivateAttr


class LocalChatModel(BaseChatModel):
    model: str
    max_tokens: int = 512
    temperature: float = 0
    _runner: Any = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        import mistralrs
        from huggingface_hub import snapshot_download

        os.environ.setdefault("RUST_LOG", "off")
        folder = self.model
        if not Path(folder).is_dir():
            folder = snapshot_download(
                folder, allow_patterns=["*.safetensors", "*.json"], ignore_patterns="*/*"
            )
        self._runner = mistralrs.Runner(mistralrs.Which.Plain(folder), in_situ_quant="Q8_0")

    @property
    def _llm_type(self) -> str:
        return "local"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        import mistralrs

        request = mistralrs.ChatCompletionRequest(
            messages=convert_to_openai_messages(messages),
            model="default",
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            stop_seqs=stop,
            stream=True,
        )
        for chunk in self._runner.send_chat_completion_request(request):
            choice = chunk.choices[0]
            message = AIMessageChunk(choice.delta.content or "")
            if usage := chunk.usage:
                message.response_metadata = {"finish_reason": choice.finish_reason}
                message.usage_metadata = {
                    "input_tokens": usage.prompt_tokens,
                    "output_tokens": usage.completion_tokens,
                    "total_tokens": usage.total_tokens,
                }
            yield ChatGenerationChunk(message=message)
