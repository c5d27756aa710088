"""OpenAI's two APIs, and the servers that copy its chat completions: vLLM, llama.cpp, Ollama, OpenRouter."""

import inspect
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel

from langgraph_metathinker.models.providers.arguments import ToolChoice, Unsupported, is_function
from langgraph_metathinker.models.providers.provider import (
    OTHER_HINTS,
    SAMPLING_FIELDS,
    THINKING_OFF,
    Changes,
    Provider,
    with_effort,
)
from langgraph_metathinker.models.providers.self_hosted import check_nothing_dropped

_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-\d|o\d|chatgpt)")

# Servers of open models name them by a tag, a repository or a file.
_OPEN_MODEL = re.compile(r"[:/]|\.gguf$")

_OPEN_FAMILY = re.compile(
    r"llama|qwen|gemma|phi-?\d|stral|mixtral|smol|granite|olmo|deepseek-r1|falcon|gpt-oss|\.gguf$"
)

_TEMPLATE_SWITCHES = ("chat_template_kwargs", "enable_thinking")

_NOT_WHILE_THINKING = (*SAMPLING_FIELDS, "logprobs", "top_logprobs", "logit_bias")

# These have no profile in LangChain. They always think, and take "low".
_EARLY_REASONER = re.compile(r"o[34]|gpt-5(-mini|-nano)?(-\d{4}-|$)")

# On chat completions, these refuse tools together with a thinking level.
_TOOLS_NEED_RESPONSES = re.compile(r"gpt-(5\.[4-9]|[6-9])")

# ChatOpenAI moves to the Responses API by itself for these models, and when it is given these settings.
_RESPONSES_MODEL = re.compile(r"gpt-5(\.\d)?-pro|gpt-5\.6-sol|.*codex")
_RESPONSES_SETTINGS = (
    *("context_management", "include", "previous_response_id"),
    *("reasoning", "text", "truncation"),
)

# Arguments that ChatOpenAI reads or renames before its SDK sees them.
_READ_BY_LANGCHAIN = (
    *("max_tokens", "max_completion_tokens", "reasoning_effort", "response_format"),
    *("verbosity", "stream_usage", "output_version"),
)

# Settings of the model's own that the Responses API would raise on.
_CHAT_ONLY = ("seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs")

# Hosted services, which may refuse the extra arguments that a server of the user's own needs.
_HOSTED = (
    *("anthropic.com", "azure.com", "cerebras.ai", "deepseek.com", "fireworks.ai", "googleapis.com"),
    *("groq.com", "mistral.ai", "openai.com", "openrouter.ai", "perplexity.ai", "api.x.ai"),
    *("huggingface.co", "together.ai", "together.xyz"),
)
_OPENAI_HOSTS = ("openai.com", "openai.azure.com")
_OLLAMA_PORT = 11434

# These refuse a message that has a field of another provider's.
_STRICT_HOSTS = ("azure.com", "cerebras.ai", "groq.com", "mistral.ai", "openai.com")


class OpenAI(Provider):
    """ChatOpenAI and its subclasses."""

    sends_finish_reason = True

    def __init__(self, model: Any, bound: Mapping[str, Any]) -> None:
        super().__init__(model, bound)
        url = getattr(self.fields.get("root_async_client"), "base_url", None)
        self.seller, self.url, self._host = "openai", url and str(url), getattr(url, "host", "")
        self.is_regional = self._host.endswith(".api.openai.com")
        self._is_openai_model = bool(_OPENAI_MODEL.match(self.name)) or self._host.endswith(_OPENAI_HOSTS)
        self._is_own_server = bool(url) and not (self._is_openai_model or self._host.endswith(_HOSTED))
        self._is_ollama = self._is_own_server and getattr(url, "port", None) == _OLLAMA_PORT

    @property
    def is_self_hosted(self) -> bool:
        """An unknown server may be a proxy, so the model's name has to show that its weights are open."""
        return self._is_ollama or bool(self._is_own_server and _OPEN_FAMILY.search(self.name.lower()))

    @property
    def _is_reasoner(self) -> bool:
        """One of OpenAI's own reasoning models, which refuse most sampling settings."""
        return bool(_OPENAI_MODEL.match(self.name) and self.default_level)

    @property
    def _has_responses(self) -> bool:
        """Many servers have only chat completions, so a request alone does not move them to Responses."""
        return self._is_openai_model or self.uses_responses

    @property
    def _reads_cache_markers(self) -> bool:
        """Gateways pass `cache_control` on to the models that have it."""
        return "claude" in self.name or self._host.endswith("openrouter.ai")

    @cached_property
    def uses_responses(self) -> bool:
        """Whether a call goes to the Responses API. ChatOpenAI has no public way to ask."""
        if isinstance(chosen := self.fields.get("use_responses_api"), bool):
            return chosen
        settings = self.passed_on.get("model_kwargs", {}) | self.settings
        tools = settings.get("tools") or ()
        return bool(
            _RESPONSES_MODEL.match(self.name)
            or (tools and self.name.startswith("gpt-6"))
            or any(isinstance(tool, dict) and _is_built_in(tool) for tool in tools)
            or any(settings.get(key) is not None for key in _RESPONSES_SETTINGS)
            or settings.get("use_previous_response_id")
            or settings.get("output_version") == "responses/v1"
        )

    def prepared(self) -> Self:
        provider = super().prepared()
        # With a custom base URL, ChatOpenAI leaves this unset and a streamed reply has no counts.
        if self.fields.get("stream_usage", False) is None:
            provider = provider.changed({"stream_usage": True})
        if self._is_openai_model or self._host.endswith(_STRICT_HOSTS):
            return provider
        from langgraph_metathinker.models.providers.compatible import keeping_extras

        model = keeping_extras(provider.model)
        return provider if model is provider.model else type(self)(model, provider.bound)

    def without_retries(self) -> Self:
        changes: Changes = {"max_retries": 0}
        for root, chat in (("root_client", "client"), ("root_async_client", "async_client")):
            if hasattr(self.fields.get(root), "with_options"):
                changes[root] = self.fields[root].with_options(max_retries=0)
                changes[chat] = changes[root].chat.completions
        return self.changed(changes)

    @property
    def default_level(self) -> str | None:
        if "none" in (self.profile.get("reasoning_effort_levels") or ()) and not self.name.endswith("-pro"):
            return str(self.profile.get("reasoning_effort_default") or "none")
        return "medium" if _EARLY_REASONER.match(self.name) else super().default_level

    def set_level(self, level: str) -> Changes:
        body = dict(self.passed_on.get("extra_body", {}))
        body.pop("reasoning_effort", None)
        if isinstance(body.get("reasoning"), dict):  # OpenRouter's form
            return {"extra_body": body | {"reasoning": with_effort(body["reasoning"], level)}}
        if isinstance(body.get("thinking"), dict):  # DeepSeek's switch, and Anthropic's behind a gateway
            body["thinking"] = THINKING_OFF if level == "none" else body["thinking"] | {"type": "enabled"}
        if "enable_thinking" in body:
            body["enable_thinking"] = level != "none"
        # vLLM and llama.cpp pass this to the chat template. Ollama ignores it and reads the level.
        if self._is_own_server or "chat_template_kwargs" in body:
            template = body.get("chat_template_kwargs", {})
            body["chat_template_kwargs"] = template | {"enable_thinking": level != "none"}
        # The Responses API raises if it gets both `reasoning` and `reasoning_effort`.
        changes = {"reasoning_effort": None, "extra_body": body or None} | super().set_level(level)
        if self._is_reasoner and level != "none":
            changes |= {"temperature": None, "top_p": None}
        return changes

    def set_lowest_level(self) -> Changes:
        if self.levels:
            return super().set_lowest_level()
        if (self.level or self.default_level) in (None, "none", "minimal"):
            return {}
        if self._is_own_server and _OPEN_MODEL.search(self.name):
            return self.set_level("none")
        # The name may stand for any model, and "low" is the only level that all of them take.
        body = self.passed_on.get("extra_body", {})
        if "chat_template_kwargs" not in body:
            changes = self.set_level("low")
            (changes["extra_body"] or {}).pop("chat_template_kwargs", None)
            return changes
        effort = "low" if self.settings["reasoning_effort"] else None
        return self.set_level("none") | {"reasoning_effort": effort}

    def takes_switches(self, switches: Mapping[str, Any]) -> bool:
        if "reasoning" in switches or self.settings.get("reasoning"):
            return self._has_responses and len(switches) == 1 and isinstance(switches.get("reasoning"), dict)
        own = {"reasoning_effort", *(["thinking"] if re.search("claude|deepseek", self.name) else ())}
        return switches.keys() <= own.union(() if self._is_openai_model else _TEMPLATE_SWITCHES)

    def set_cap(self, cap: int) -> Changes:
        changes = super().set_cap(cap)
        if self._needs_max_tokens:
            changes["extra_body"] = {"max_tokens": cap} | changes.get("extra_body", {})
        return changes

    @property
    def _needs_max_tokens(self) -> bool:
        """DeepSeek, Ollama and llama-cpp-python ignore ChatOpenAI's `max_completion_tokens`."""
        may_ignore = self._is_ollama or (self._is_own_server and _OPEN_MODEL.search(self.name))
        return bool(may_ignore or self.name.startswith("deepseek-")) and not self.uses_responses

    def cap_argument(self, given: str) -> str:
        return "max_completion_tokens" if self._is_reasoner or "completion" in given else "max_tokens"

    def takes(self, name: str) -> bool:
        if self._is_reasoner and (name == "stop" or (self.thinks and name in _NOT_WHILE_THINKING)):
            return False
        if name in _sdk_arguments(self.uses_responses) or name in _READ_BY_LANGCHAIN:
            return True
        if name == "cache_control":
            return self._reads_cache_markers
        is_foreign = name in OTHER_HINTS or (name == "top_k" and self._is_openai_model)
        return not (is_foreign or name in _sdk_arguments(not self.uses_responses))

    def translate(self, settings: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(settings.get("context_management", []), list):  # Claude's, of the same name
            settings = {key: value for key, value in settings.items() if key != "context_management"}
        moving = {key: settings[key] for key in _RESPONSES_SETTINGS if key in settings}
        view = self.given(moving) if self._has_responses else self
        arguments = Provider.translate(view, settings)
        if view.uses_responses and settings.get("logprobs") and not (self._is_reasoner and self.thinks):
            arguments["include"] = [*arguments.get("include", ()), "message.output_text.logprobs"]
        # The SDK refuses an argument that it does not know, and LangChain takes `metadata` for its own.
        known = _sdk_arguments(view.uses_responses).union(_READ_BY_LANGCHAIN) - {"metadata"}
        body = {key: arguments.pop(key) for key in list(arguments) if key not in known and key[:3] != "ls_"}
        body |= arguments.get("extra_body", {})
        cap = arguments.get("max_tokens") or arguments.get("max_completion_tokens")
        body |= {"max_tokens": cap} if cap and view._needs_max_tokens else {}
        return arguments | ({"extra_body": self.passed_on.get("extra_body", {}) | body} if body else {})

    def allow_tools(self) -> Changes:
        is_free = self.fields["use_responses_api"] is None and not self.uses_responses
        must_move = is_free and self.thinks and _TOOLS_NEED_RESPONSES.match(self.name)
        if not (must_move or self.uses_responses):
            return {}
        unset = {key: None for key in _CHAT_ONLY if self.settings.get(key) is not None}
        return unset | ({"use_responses_api": True} if must_move else {})

    def allow_forced_choice(self) -> Changes:
        if self._host.endswith("deepseek.com") and self.name != "deepseek-chat" and self.level != "none":
            body = self.passed_on.get("extra_body", {})  # it takes a forced choice only with thinking off
            return {"extra_body": body | {"thinking": THINKING_OFF}, "reasoning_effort": None}
        return super().allow_forced_choice()

    def tool_arguments(self, tools: list[Any], choice: ToolChoice, given: dict[str, Any]) -> dict[str, Any]:
        arguments = given | {"tools": [self.own_tool(tool) for tool in tools]}
        written = given.get("tool_choice")
        kind = written.get("type") if isinstance(written, dict) else None
        if choice.names and (kind == "allowed_tools" or not choice.forced_name):
            named = [{"type": "function", **self._under("function", {"name": each})} for each in choice.names]
            allowed = self._under("allowed_tools", {"mode": choice.mode, "tools": named})
            arguments["tool_choice"] = {"type": "allowed_tools", **allowed}
        elif choice.mode and (kind in (None, "function", "tool") or not choice.names):
            arguments["tool_choice"] = choice.forced_name or choice.mode
        # `bind_tools` rewrites a format, and needs its title. That is right only for a LangChain app's call.
        response_format = given.get("response_format")
        is_wire_form = "strict" not in given and all(map(is_function, tools))
        if isinstance(response_format, dict) and (is_wire_form or not _has_title(response_format)):
            del arguments["response_format"]
        return arguments

    def _under(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        """The chat API nests an object's fields under its type, and Responses does not."""
        return fields if self.uses_responses else {kind: fields}

    def own_tool(self, tool: Any) -> Any:
        if self._is_openai_model and isinstance(tool, dict) and re.search(r"_\d{8}$", str(tool.get("type"))):
            raise Unsupported("tools", self.name, f"only Claude has {tool['type']!r}")
        return tool if self._reads_cache_markers else super().own_tool(tool)

    def finished(self) -> Any:
        """Given a format as an argument, the SDK parses the reply, and raises if that is cut off or wrong."""
        own = dict(self.passed_on.get("model_kwargs", {}))
        if not (given := self.bound.get("response_format") or own.get("response_format")):
            return self.runnable()
        changes: Changes = {"model_kwargs": own} if own.pop("response_format", None) else {}
        provider, response_format = self.changed(changes | {"response_format": None}), _wire_format(given)
        if not self.uses_responses:
            body = self.passed_on.get("extra_body", {}) | {"response_format": response_format}
            return provider.given({"extra_body": body}).runnable()
        is_text = response_format["type"] == "text"
        return provider.given({} if is_text else {"response_format": response_format}).runnable()

    def acceptable(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return list(messages) if self._reads_cache_markers else super().acceptable(messages)

    def check_reply(self, prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
        if reply.response_metadata.get("system_fingerprint") == "fp_ollama":
            check_nothing_dropped(prompt, reply)


class OpenRouter(Provider):
    """ChatOpenRouter, which takes a level only inside its `reasoning` dict."""

    def set_level(self, level: str) -> Changes:
        return {"reasoning": with_effort(self.settings.get("reasoning") or {}, level)}


@cache
def _sdk_arguments(responses: bool) -> frozenset[str]:
    if responses:  # importing either API's types takes a good part of a second
        from openai.resources.responses import Responses

        return frozenset(inspect.signature(Responses.create).parameters)
    from openai.resources.chat import Completions

    return frozenset(inspect.signature(Completions.create).parameters)


def _is_built_in(tool: Mapping[str, Any]) -> bool:
    return tool.get("type") not in (None, "function", "object")


def _has_title(response_format: Mapping[str, Any]) -> bool:
    return "title" in response_format.get("json_schema", {}).get("schema", response_format)


def _wire_format(given: Any) -> dict[str, Any]:
    """A `response_format` as ChatOpenAI and the SDK would write it."""
    if isinstance(given, type) and issubclass(given, BaseModel):
        return _class_format(given)
    if isinstance(given, dict) and given.get("type") in ("text", "json_object", "json_schema"):
        return given
    if not (isinstance(given, dict) and "name" in given and "schema" in given):
        given = convert_to_openai_function(
            {"title": "response", **given} if isinstance(given, dict) else given
        )
        given["schema"] = given.pop("parameters")
    return {"type": "json_schema", "json_schema": given}


@lru_cache(maxsize=256)
def _class_format(schema: type[BaseModel]) -> dict[str, Any]:
    from openai import pydantic_function_tool

    strict_schema = pydantic_function_tool(schema)["function"]["parameters"]
    described = {"schema": strict_schema, "name": schema.__name__, "strict": True}
    return {"type": "json_schema", "json_schema": described}
