"""`response_format`: one more call that restates the reply in the user's schema."""

import json
from typing import Any

from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langgraph_metathinker.answers.fields import read_json_object
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.llm import Call, Caller, Reply
from langgraph_metathinker.problem import Problem

MAX_FORMAT_TOKENS = 4096


class Formatter:
    """Takes what `create_agent` takes: a schema, or a strategy around one."""

    def __init__(self, response_format: Any) -> None:
        if isinstance(response_format, AutoStrategy):
            response_format = response_format.schema
        self.native = response_format if isinstance(response_format, ProviderStrategy) else None
        if self.native:
            self.specs = [self.native.schema_spec]
        else:
            is_strategy = isinstance(response_format, ToolStrategy)
            self.specs = (response_format if is_strategy else ToolStrategy(response_format)).schema_specs
        self.tools = {spec.name: OutputToolBinding.from_schema_spec(spec) for spec in self.specs}

    def run(self, caller: Caller, problem: Problem, reply: AIMessage, style: str) -> Routine[Any]:
        """The structured response, or None with the cause left on the caller."""
        schemas = " or ".join(json.dumps(spec.json_schema) for spec in self.specs)
        messages = [
            SystemMessage(
                f"Restate the solution as JSON that fits this schema, and change nothing: {schemas}"
            ),
            HumanMessage(f"Question: {problem.text}\n\nSolution: {reply.text}"),
        ]
        restated = yield from caller.ask(Call("format", messages, MAX_FORMAT_TOKENS, style, bind=self._bind))
        try:
            return self._parse(restated) if restated else None
        except ValueError as error:
            caller.stopped, caller.fault = caller.stopped or "error", error
            return None

    def _bind(self, model: Any) -> Any:
        if self.native:
            return model.bind(**self.native.to_model_kwargs())
        try:
            return model.bind_tools([binding.tool for binding in self.tools.values()], tool_choice="any")
        except (NotImplementedError, AttributeError):  # without tools, the schema in the prompt has to do
            return model

    def _parse(self, reply: Reply) -> Any:
        for call in reply.message.tool_calls:
            if call["name"] in self.tools:
                return self.tools[call["name"]].parse(call["args"])
        failure = ValueError("The model's structured response was not a JSON object.")
        if reply.finished and (written := read_json_object(reply.text)) is not None:
            for binding in self.tools.values():
                try:
                    return binding.parse(written)
                except ValueError as error:
                    failure = error
        raise failure
