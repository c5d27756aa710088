"""Put an app's request to any provider's model: as it was written, or as near as the model allows."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableBinding

from langgraph_metathinker.candidates import LEVELS
from langgraph_metathinker.chat_format import tool_to_json
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Provider, provider_of, providers_of, with_bound, with_each
from langgraph_metathinker.models.providers.arguments import ToolChoice, is_function
from langgraph_metathinker.models.providers.arguments import Unsupported as Unsupported
from langgraph_metathinker.models.providers.openai import OpenAI
from langgraph_metathinker.models.providers.provider import SAMPLING_FIELDS, SWITCHES, level_in
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.wrappers import rewrapped, unwrapped
from langgraph_metathinker.request import Request

_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls", "strict")

# The candidate and the caller decide these.
_NOT_SETTINGS = ("model", "messages", "tools", "stream", "stream_options", "structured_output")


def bind_request(model: Any, request: Request) -> ChatModel:
    """The model with the request's tools, schema and settings. It returns a message, and parses nothing.

    The provider gets what the app's own call to this model would have sent. A setting that it would refuse
    is translated, or else dropped.

    Raises:
        Unsupported: The reply would not be what was asked for.
    """
    bound: ChatModel = rewrapped(model, lambda inner, own: _bind(provider_of(inner, own), request))
    return bound


def adapt_settings(
    model: Any, settings: Mapping[str, Any], tools: Sequence[Any] = (), response_format: Any = None
) -> tuple[ChatModel, dict[str, Any]]:
    """For an agent, which binds the tools and the format itself: the model, and the settings left to bind."""
    left = {key: settings[key] for key in (*_TOOL_SETTINGS, "response_format") if key in settings}
    given = _given({key: value for key, value in settings.items() if key not in left})
    first = providers_of(model)[0]
    if first.always_calls_in_parallel:
        left.pop("parallel_tool_calls", None)
    adapted = with_each(model, lambda provider: _with_settings(provider, given, tools))
    if not first.holds_to(response_format):
        return _Wrapped(bound=adapted), left
    # Other middleware checks the model's class, so a plain model stays plain.
    if isinstance(adapted, RunnableBinding) and not adapted.config:
        return for_agent(adapted.bound), {**adapted.kwargs, **left}
    return for_agent(adapted), left


def own_settings(model: Any) -> dict[str, Any]:
    """The sampling settings and the cap that the user set on a model, under OpenAI's names."""
    provider = providers_of(model)[0]
    was_set = getattr(provider.model, "model_fields_set", ())
    chosen = {key: value for key, value in provider.fields.items() if key in was_set}
    chosen |= provider.passed_on.get("options", {}) | dict(provider.bound)
    settings = {key: chosen.get(key) for key in (*SAMPLING_FIELDS, "seed")}
    settings |= {"stop": chosen.get("stop") or chosen.get("stop_sequences"), "max_tokens": provider.own_cap}
    return _given(settings)


def _bind(provider: Provider, request: Request) -> Any:
    settings = _given(request.settings)
    tools = [tool_to_json(tool) if is_function(tool) else tool for tool in request.tools]  # no flat ones
    for_tools = {key: settings.pop(key) for key in _TOOL_SETTINGS if key in settings}
    structured = dict(request.settings.get("structured_output") or {})
    structured.pop("include_raw", None)
    as_tool = [structured["schema"]] if structured.get("method") == "function_calling" else []
    if "tools" in structured and not isinstance(provider, OpenAI):  # only its method takes tools
        tools, settings["response_format"], structured = structured["tools"], structured["schema"], {}
    provider = _with_settings(provider, settings, tools or as_tool or structured.get("tools") or ())
    if tools:
        provider = _with_tools(provider, tools, for_tools)
    if structured:
        try:
            provider = provider.given(provider.structured(structured))
        except (NotImplementedError, AttributeError):
            raise Unsupported("response_format", provider.name, "it has no structured output") from None
    return provider.finished()


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None and key not in _NOT_SETTINGS}
    if stop := given.pop("stop_sequences", None) or given.get("stop"):
        given["stop"] = [stop] if isinstance(stop, str) else stop
    return given


def _with_settings(provider: Provider, settings: Mapping[str, Any], tools: Sequence[Any]) -> Provider:
    others = _without_switches(settings)
    if "extra_body" in others and provider.level:
        others["extra_body"] = _without_switches(others["extra_body"])
    provider = _with_level(provider.prepared(), {key: settings[key] for key in SWITCHES if key in settings})
    offered = {"tools": tools} if tools else {}
    if tools:
        provider = provider.changed(provider.given(offered).allow_tools())
    return provider.with_settings(provider.given(offered).translate(others)) if others else provider


def _without_switches(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in SWITCHES}


def _with_level(provider: Provider, switches: dict[str, Any]) -> Provider:
    """A request's thinking level holds unless the model has its own, or cannot think."""
    if not switches or provider.level or (levels := provider.safe_levels) == ["none"]:
        return provider
    level = level_in(switches)
    if provider.takes_switches(switches) and level in (None, "on", *levels):
        return provider.given(provider.translate(switches))
    if not level:
        return provider
    wanted = LEVELS.index(level if level in LEVELS else "medium")
    return provider.changed(
        provider.set_level(min(levels, key=lambda each: abs(LEVELS.index(each) - wanted)))
    )


def _with_tools(provider: Provider, tools: list[Any], given: dict[str, Any]) -> Provider:
    written = given.get("tool_choice")
    if isinstance(written, Mapping) and "disable_parallel_tool_use" in written:  # Claude's spelling
        given = {"parallel_tool_calls": not written["disable_parallel_tool_use"]} | given
    choice = ToolChoice.read(written)
    if choice.mode == "required":
        provider = provider.changed(provider.allow_forced_choice())
    if "response_format" in provider.bound:
        given = given | {"response_format": provider.bound["response_format"]}
    arguments = provider.given({"tools": tools}).tool_arguments(tools, choice, given)
    is_refused = provider.always_calls_in_parallel and arguments.pop("parallel_tool_calls", True) is False
    if is_refused and not choice.forced_name and choice.mode != "none":
        raise Unsupported("parallel_tool_calls", provider.name, "it may always make several calls at once")
    try:
        model, bound = unwrapped(provider.model.bind_tools(arguments.pop("tools"), **arguments))[0]
    except (NotImplementedError, AttributeError):
        raise Unsupported("tools", provider.name, "it cannot call tools") from None
    except KeyError:
        raise Unsupported("tools", provider.name, "one of them is another provider's kind of tool") from None
    return provider_of(model, {**provider.bound, **bound})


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
