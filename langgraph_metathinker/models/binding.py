"""Give any provider's model its tools, as an agent or an OpenAI client asks for them."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableBinding

from langgraph_metathinker.models.history import without_thinking
from langgraph_metathinker.models.providers import provider_of, reconfigured, with_bound
from langgraph_metathinker.models.providers.anthropic import Anthropic
from langgraph_metathinker.models.providers.openai import OpenAI
from langgraph_metathinker.models.providers.self_hosted import Ollama
from langgraph_metathinker.models.replies import Reply


class Unsupported(ValueError):
    """The model cannot honour the parameter that this names."""


def bind_tools(
    model: Any,
    tools: Sequence[Mapping[str, Any]],
    choice: str,
    parallel: bool,
    response_format: Mapping[str, Any] | None,
) -> Any:
    """An unwrapped model with tools, from arguments in OpenAI's form.

    Args:
        model: A chat model.
        tools: Function tools.
        choice: "auto", "none", "required" or a function's name.
        parallel: Whether a reply may hold several calls.
        response_format: The format of a reply that calls no tool.
    """
    provider = provider_of(model, {})
    arguments: dict[str, Any] = {}
    if not parallel:
        if not isinstance(provider, OpenAI | Anthropic):
            raise Unsupported("parallel_tool_calls")
        arguments |= {} if choice == "none" else {"parallel_tool_calls": False}
    if response_format and isinstance(provider, OpenAI) and not provider._uses_responses:
        # As an argument, it would make OpenAI's SDK parse the reply and refuse any tool that is not strict.
        arguments["extra_body"] = provider.passed_on.get("extra_body", {}) | {
            "response_format": response_format
        }
    elif response_format:
        arguments["response_format"] = response_format

    if choice == "none" and isinstance(provider, Ollama):  # its client ignores `tool_choice`
        tools = []
    elif choice == "none":
        arguments["tool_choice"] = {"type": "none"} if isinstance(provider, Anthropic) else "none"
    elif choice != "auto":
        if isinstance(provider, Ollama):
            raise Unsupported("tool_choice")
        arguments["tool_choice"] = "any" if choice == "required" else choice
        model = reconfigured(model, without_thinking)  # Claude cannot be forced to call while it thinks
    try:
        return model.bind_tools(tools, **arguments)
    except (NotImplementedError, AttributeError):
        raise Unsupported("tools") from None


def for_agent(model: Any) -> Any:
    """A model that `create_agent` can give tools to, even if it has retries or bound arguments."""
    return model if isinstance(model, BaseChatModel) else _Wrapped(bound=model)


class _Wrapped(RunnableBinding[Any, Any]):
    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return with_bound(self.bound, lambda inner: inner.bind_tools(*args, **kwargs))


def cut_off_reply(error: Exception) -> AIMessage | None:
    """The reply behind an error that was raised only because a structured response was cut off."""
    if isinstance(error, StructuredOutputValidationError):
        return None if Reply.of(error.ai_message).finished else error.ai_message
    if type(error).__name__ != "LengthFinishReasonError":  # from OpenAI's SDK
        return None
    message = AIMessage("", response_metadata={"finish_reason": "length"})
    if usage := error.completion.usage:  # type: ignore[attr-defined]
        message.usage_metadata = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        }
    return message
