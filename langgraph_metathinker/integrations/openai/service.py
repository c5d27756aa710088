"""Run a client's request through the loop, as the model that it names."""

from dataclasses import replace

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.graph.loop import run
from langgraph_metathinker.graph.respond import labels
from langgraph_metathinker.integrations.openai.completion import Completion
from langgraph_metathinker.integrations.server.errors import NO_RETRY, Fault, invalid
from langgraph_metathinker.integrations.server.metrics import count_request, counting_faults
from langgraph_metathinker.integrations.server.redaction import public_reasoning
from langgraph_metathinker.jobs import adrive
from langgraph_metathinker.models.ladder import split_level
from langgraph_metathinker.models.relay import OnChunk, label_run
from langgraph_metathinker.models.wrappers import model_name
from langgraph_metathinker.problem import MAX_QUESTION_CHARACTERS
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.settings import Settings

OUR_MODEL = "metathinker"

_EFFORTS = {
    **dict.fromkeys(("none", "minimal", "low"), "low"),
    "medium": "medium",
    **dict.fromkeys(("high", "xhigh", "max"), "high"),
}


class Service:
    def __init__(self, settings: Settings, show_details: bool) -> None:
        self.settings, self.show_details = settings, show_details
        candidates = settings.ladder.by_name
        self.models = list(dict.fromkeys([OUR_MODEL, *candidates]))
        # Where two candidates share a name, the later one here gets it.
        ranked = [*candidates.values(), candidates[settings.baseline]]
        self._named = {name: each.name for each in ranked for name in _other_names(each)}
        self._named |= {name: name for name in candidates} | {OUR_MODEL: settings.baseline}

    def candidate_for(self, model: str) -> str | None:
        """The candidate that must answer, or None if the policy chooses, as it does for the baseline."""
        if model not in self._named:
            message = f"The model {model!r:.80} does not exist. This server has: {', '.join(self.models)}."
            raise Fault(404, "model_not_found", message, "model")
        return None if self._named[model] == self.settings.baseline else self._named[model]

    def shows_thinking(self, request: Request) -> bool:
        """DeepSeek and others refuse a tool loop unless the client sends their thinking back."""
        return self.show_details or bool(request.tools)

    async def complete(
        self, model: str, request: Request, id: str, on_chunk: OnChunk | None = None
    ) -> Completion:
        request, is_question = self._as_model(model, request), model == OUR_MODEL and request.is_bare
        if is_question and len(request.messages[-1].text) > MAX_QUESTION_CHARACTERS:
            raise invalid("messages", f"A question may have {MAX_QUESTION_CHARACTERS:,} characters.")

        async def answer(_: object, config: RunnableConfig) -> AIMessage:
            steps = run(
                self.settings, request, config, style_bare=model == OUR_MODEL, on_chunk=on_chunk, id=id
            )
            message = await adrive(steps)
            label_run(config, labels(message.response_metadata["reasoning"]))
            return message

        traced = RunnableLambda(answer, name=self.settings.name)  # so that a request's calls are one trace
        with counting_faults(self.settings):
            message = await traced.ainvoke({"messages": request.messages})
            reasoning = message.response_metadata["reasoning"]
            count_request(self.settings, reasoning)
            if message.response_metadata.get("written_by") == "code":
                message = _instead_of_our_sentence(message, reasoning, is_question)
        shown = reasoning if self.show_details else public_reasoning(reasoning)
        return Completion.of(message, shown, self.shows_thinking(request))

    def _as_model(self, model: str, request: Request) -> Request:
        settings = dict(request.settings)
        level = settings.pop("reasoning_effort", None)
        if model == OUR_MODEL and level:  # our own model has no thinking level, so this is our effort
            return replace(request, options={"effort": _EFFORTS[level]}, settings=settings)
        candidate = self.candidate_for(f"{model}@{level}" if f"{model}@{level}" in self._named else model)
        return replace(request, options={"candidate": candidate}) if candidate else request


def _other_names(candidate: Candidate) -> set[str]:
    """What a client that called the provider itself, or through a gateway, has for this candidate."""
    names = {candidate.name, split_level(candidate.name)[0]}
    spellings = ((name, name.split(":", 1)[-1], name.replace(":", "/", 1)) for name in names)
    return {model_name(candidate.model)}.union(*spellings)


def _instead_of_our_sentence(message: AIMessage, reasoning: Reasoning, is_question: bool) -> AIMessage:
    """The loop has said why there is no answer. An app would take that sentence for the model's reply."""
    last, status = reasoning["attempts"][-1], reasoning["status"]
    if status == "unsolvable" or (is_question and (status == "refuted" or "tree" in last)):
        return message
    if status == "refuted":
        raise Fault(502, "reply_refuted", "The server's checkers refuted every reply.", headers=NO_RETRY)
    refusal, finish_reason = last.get("refusal"), last.get("finish_reason")
    if not (refusal or finish_reason):
        raise Fault(502, "provider_error", "No model gave a reply.")
    metadata = {"finish_reason": finish_reason or "stop"}
    return AIMessage("", additional_kwargs={"refusal": refusal}, response_metadata=metadata)
