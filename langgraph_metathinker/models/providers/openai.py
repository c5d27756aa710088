"""OpenAI's two APIs, and the servers that copy its chat completions: vLLM, llama.cpp, Ollama, OpenRouter."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.models.providers.provider import SAMPLING_FIELDS, Changes, Provider, with_effort
from langgraph_metathinker.models.providers.self_hosted import check_nothing_dropped

_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-\d|o\d|chatgpt)")

# Servers of open models name them by a tag, a repository or a file.
_OPEN_MODEL = re.compile(r"[:/]|\.gguf$")

# These have no profile in LangChain. They always think, and take "low".
_EARLY_REASONER = re.compile(r"o[34]|gpt-5(-mini|-nano)?(-\d{4}-|$)")

# On chat completions, these refuse tools together with a thinking level.
_TOOLS_NEED_RESPONSES = ("gpt-5.4", "gpt-5.5", "gpt-5.6")

# Hosted services, which may refuse the extra arguments that a server of the user's own needs.
_HOSTED = (
    *("anthropic.com", "azure.com", "cerebras.ai", "deepseek.com", "fireworks.ai", "googleapis.com"),
    *("groq.com", "mistral.ai", "openai.com", "openrouter.ai", "perplexity.ai", "api.x.ai"),
)
_OLLAMA_PORT = 11434


class OpenAI(Provider):
    """ChatOpenAI and its subclasses."""

    sends_finish_reason = True

    @property
    def _url(self) -> Any:
        return getattr(self.fields.get("root_async_client"), "base_url", None)

    @property
    def _is_own_server(self) -> bool:
        is_openai_model = _OPENAI_MODEL.match(self.name)
        return self._url is not None and not (is_openai_model or self._url.host.endswith(_HOSTED))

    @property
    def _is_reasoner(self) -> bool:
        """One of OpenAI's own reasoning models, which refuse most sampling settings."""
        return bool(_OPENAI_MODEL.match(self.name) and self.default_level)

    @property
    def _uses_responses(self) -> bool:
        return bool(self.model._use_responses_api(self.settings["model_kwargs"] | dict(self.bound)))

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
            body["thinking"] = (
                {"type": "disabled"} if level == "none" else body["thinking"] | {"type": "enabled"}
            )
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

    def set_cap(self, cap: int) -> Changes:
        changes = super().set_cap(cap)
        # With a custom base URL, ChatOpenAI leaves this unset and a streamed reply has no counts.
        if self.fields.get("stream_usage", False) is None:
            changes["stream_usage"] = True
        # ChatOpenAI sends only `max_completion_tokens`, which Ollama and llama-cpp-python ignore.
        may_ignore = self._is_own_server and (_OPEN_MODEL.search(self.name) or self._url.port == _OLLAMA_PORT)
        if may_ignore and not self._uses_responses:
            changes["extra_body"] = {"max_tokens": cap} | changes.get("extra_body", {})
        return changes

    def set_sampling(self, sampling: Mapping[str, Any]) -> Changes:
        refused: set[str] = set()
        if self._uses_responses:
            refused |= {"seed", "stop", "frequency_penalty", "presence_penalty"}
        if self._is_reasoner:
            refused |= {"stop", *(() if (self.level or self.default_level) == "none" else SAMPLING_FIELDS)}
        return {key: value for key, value in super().set_sampling(sampling).items() if key not in refused}

    def allow_tools(self) -> Changes:
        is_refused = self.name.startswith(_TOOLS_NEED_RESPONSES) and self.level not in (None, "none")
        return {"use_responses_api": True} if is_refused and self.fields["use_responses_api"] is None else {}

    def check_reply(self, prompt: Sequence[BaseMessage], reply: AIMessage) -> None:
        if reply.response_metadata.get("system_fingerprint") == "fp_ollama":
            check_nothing_dropped(prompt, reply)


class OpenRouter(Provider):
    """ChatOpenRouter, which takes a level only inside its `reasoning` dict."""

    def set_level(self, level: str) -> Changes:
        return {"reasoning": with_effort(self.settings.get("reasoning") or {}, level)}
