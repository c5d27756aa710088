"""A chat model that runs in this process."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import NonNegativeFloat, PositiveInt, PrivateAttr

from langgraph_metathinker.models.local.conversion import QUANTIZATIONS, is_convertible
from langgraph_metathinker.models.local.llama_cpp import LlamaCpp
from langgraph_metathinker.models.local.mistral import MistralRs
from langgraph_metathinker.models.local.runtime import Delta, Request, Runtime
from langgraph_metathinker.models.local.tool_calls import (
    Tool,
    as_text_messages,
    plain_length,
    read_calls,
    reply_schema,
)
from langgraph_metathinker.models.local.weights import chat_template, fingerprint, model_folder

_loaded: WeakValueDictionary[tuple[object, ...], Runtime] = WeakValueDictionary()
_loading = threading.Lock()

# It has no closing tag, because SmolLM3's template takes "/think" for a switch and cuts it out.
THINK = "Reason inside <think> tags before you reply."


class LocalChatModel(BaseChatModel):
    """A text model from a folder or from Hugging Face, run on this machine.

    Creating one loads the weights. Copies, and other instances of the same model, share them.

    Args:
        model: A folder or a Hugging Face id.
        max_tokens: The most tokens that one call writes, thinking included.
        temperature: 0 always takes the likeliest token.
        quantization: "Q8_0", "Q4_0" or another mistral.rs type such as "Q4K". `None` keeps full precision.
        reasoning_effort: "none" turns thinking off. "low", "medium" and "high" all turn it on, as a local
            model has no degrees of it. By default a model thinks if it can.
        context_tokens: The longest prompt and reply together that llama.cpp sets memory aside for.
    """

    model: str
    max_tokens: PositiveInt = 1024
    temperature: NonNegativeFloat = 0
    quantization: str | None = "Q8_0"
    reasoning_effort: Literal["none", "low", "medium", "high"] | None = None
    context_tokens: PositiveInt = 16_384

    _runtime: Runtime = PrivateAttr()
    _can_think: bool = PrivateAttr()
    _has_think_tags: bool = PrivateAttr()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Not in a pydantic hook, which would bury a one-line error in a validation report.
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ImportError(
                'A local model needs the "local" extra: run `pip install ".[local]"` in the checkout.'
            )
        folder = model_folder(self.model)
        template = chat_template(folder)
        self._can_think, self._has_think_tags = "enable_thinking" in template, "<think>" in template
        self._thinks(self.reasoning_effort)
        self.profile = {
            "tool_calling": True,
            "reasoning_output": self._can_think,
            "reasoning_effort_levels": self._levels,
            **(self.profile or {}),
        }
        key = (fingerprint(folder), self.quantization, self.context_tokens)
        with _loading:
            self._runtime = _loaded[key] = _loaded.get(key) or self._load(folder)

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | dict[str, Any] | bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """This model, able to call tools.

        Args:
            tools: Tools, functions, classes or schemas, as for any LangChain model.
            tool_choice: "auto" (the default), "none", "any" or a tool's name. The last two force one call,
                whose arguments then fit the tool's schema.
            **kwargs: Settings for each call, such as `max_tokens`, or a `response_format` in OpenAI's form.
        """
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        if isinstance(tool_choice, dict):
            tool_choice = tool_choice.get("function", tool_choice)["name"]
        if tool_choice == "none":
            functions = []
        elif isinstance(tool_choice, str) and tool_choice not in ("auto", "any", "required"):
            functions = [function for function in functions if function["name"] == tool_choice]
            if not functions:
                raise ValueError(f"tool_choice names {tool_choice!r}, which is not among the tools.")
        forced = bool(functions and tool_choice and tool_choice != "auto")
        offered = [{"type": "function", "function": function} for function in functions]
        return self.bind(tools=offered, tool_choice="required" if forced else "auto", **kwargs)

    def _load(self, folder: Path) -> Runtime:
        try:
            if self.quantization in QUANTIZATIONS and find_spec("xllamacpp") and is_convertible(folder):
                # With no room for a converted copy, as on a read-only disk, mistral.rs can still run it.
                with suppress(OSError):
                    return LlamaCpp(folder, self.quantization, self.context_tokens)
            return MistralRs(folder, self.quantization)
        except ImportError:
            raise
        except Exception as error:  # each library has its own exception for a file that it cannot read
            reason = " ".join(str(error).split())
            raise ValueError(
                f"The local runtime cannot load {self.model!r} ({reason}): "
                "name a text model that mistral.rs supports."
            ) from error

    @property
    def _levels(self) -> list[str]:
        return ["none", "low", "medium", "high"] if self._can_think else ["none"]

    def _thinks(self, level: str | None) -> bool:
        if level is not None and level not in self._levels:
            raise ValueError(
                f"{self.model!r} has no thinking level {level!r}: use {', '.join(self._levels)}."
            )
        return self._can_think and level != "none"

    @property
    def _llm_type(self) -> str:
        return "local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        # LangChain's cache keys on these.
        return self.model_dump(
            include={"model", "max_tokens", "temperature", "quantization", "reasoning_effort"}
        )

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
        tools = [convert_to_openai_tool(tool)["function"] for tool in kwargs.get("tools") or ()]
        forced = kwargs.get("tool_choice") == "required"
        schema = None if forced else _schema_in(kwargs.get("response_format"))
        held_to = reply_schema(tools, schema) if forced or schema else None
        # A reply is held to its schema from the first token, which leaves no place to think.
        thinking = self._thinks(kwargs.get("reasoning_effort", self.reasoning_effort)) and not held_to
        turns = as_text_messages(messages, tools, schema)
        request = Request(
            messages=told_to_think(turns) if thinking and self._has_think_tags else turns,
            max_tokens=kwargs.get("max_tokens", self.max_tokens),
            temperature=kwargs.get("temperature", self.temperature),
            stop=stop or None,
            thinking=thinking,
            json_schema=held_to,
        )
        for message in _as_chunks(self._runtime.stream(request), tools, self.model):
            if kwargs.get("parallel_tool_calls") is False:
                del message.tool_call_chunks[1:], message.tool_calls[1:]
            yield ChatGenerationChunk(message=message)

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
            # A cancelled task's traceback would keep the stream, and so the model, going.
            # `close()` is no option: the thread may still be inside it.
            del chunks


def _schema_in(response_format: dict[str, Any] | None) -> dict[str, Any] | None:
    if not response_format or response_format["type"] == "text":
        return None
    schema: dict[str, Any] = response_format.get("json_schema", {}).get("schema") or {"type": "object"}
    return schema


def told_to_think(turns: list[dict[str, str]]) -> list[dict[str, str]]:
    """A system message replaces the template's own request to think, and SmolLM3 then often does not."""
    if not turns or turns[0]["role"] != "system":
        return turns
    return [{"role": "system", "content": f"{turns[0]['content']}\n\n{THINK}"}, *turns[1:]]


def _as_chunks(deltas: Iterator[Delta], tools: Sequence[Tool], model_name: str) -> Iterator[AIMessageChunk]:
    """Keeps thinking and tool calls out of the text, and puts the counts on the last chunk."""
    reply, shown, reasoning_tokens = "", 0, 0
    for delta in deltas:
        # A chat template's blank lines after the thinking block are no part of the reply.
        reply = (reply + delta.text).lstrip("\n")
        message = AIMessageChunk(content="")
        if delta.thinking:
            message.additional_kwargs["reasoning_content"] = delta.thinking
            reasoning_tokens = delta.output_tokens
        if delta.finish_reason:
            text, calls = read_calls(reply, tools) if tools else (reply, [])
            reason = "tool_calls" if calls and delta.finish_reason == "stop" else delta.finish_reason
            yield AIMessageChunk(
                content=text[shown:],
                additional_kwargs=message.additional_kwargs,
                tool_call_chunks=calls,
                chunk_position="last",
                response_metadata={
                    "model_name": model_name,
                    "model_provider": "local",
                    "finish_reason": reason,
                    "normalized_finish_reason": reason,
                },
                usage_metadata={
                    "input_tokens": delta.input_tokens,
                    "output_tokens": delta.output_tokens,
                    "total_tokens": delta.input_tokens + delta.output_tokens,
                    "output_token_details": {"reasoning": reasoning_tokens},
                },
            )
        else:
            message.content = reply[shown : plain_length(reply) if tools else None]
            shown += len(message.content)
            # Empty chunks are passed on too, so that a cancelled call stops while its prompt is being read.
            yield message
